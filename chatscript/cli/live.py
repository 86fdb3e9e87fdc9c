"""The redrawn region of the terminal: a streamed reply, rendered as Markdown, and progress bars."""

from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.filesize import decimal
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.segment import Segment, Segments
from rich.spinner import Spinner
from rich.table import Column
from rich.text import Text

from chatscript.cli.markdown import build_lossless_renderable, parse_markdown
from chatscript.core import events
from chatscript.core.text import escape_controls

REASONING_ROWS = 5


class LiveView:
    """Runs rich's `Live` display while a reply is pending or a progress bar is unfinished."""

    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream, markup=False, emoji=False, highlight=False)
        self._live: Live | None = None
        self._is_paused = False
        self._chunks: list[str] | None = None
        self._reasoning_chunks: list[str] = []
        self._spinner = Spinner("line" if self._console.options.ascii_only else "dots", style="yellow")
        self._tasks: dict[str, TaskID] = {}
        self._bars = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
            BarColumn(20),
            TextColumn("{task.fields[amount]}", markup=False),
            TimeRemainingColumn(table_column=Column(no_wrap=True)),
            console=self._console,
        )

    @property
    def is_active(self) -> bool:
        return self._live is not None

    def start_reply(self) -> None:
        self._chunks, self._reasoning_chunks = [], []
        self._start_or_stop_live()

    def add_text(self, text: str) -> None:
        if self._chunks is not None:
            self._chunks.append(text)

    def add_reasoning(self, text: str) -> None:
        self._reasoning_chunks.append(text)

    def stop_reply(self) -> None:
        self._chunks = None
        self._start_or_stop_live()

    def update_progress(self, event: events.Progress, suffix: str = "") -> None:
        if event.label not in self._tasks:
            self._tasks[event.label] = self._bars.add_task(escape_controls(event.label), amount="")
        format_amount = decimal if event.unit == "bytes" else "{:,}".format
        amount = f"{format_amount(event.done)} of {format_amount(event.total)}" + (suffix and f", {suffix}")
        self._bars.update(self._tasks[event.label], completed=event.done, total=event.total, amount=amount)
        if event.done >= event.total:
            self._bars.remove_task(self._tasks.pop(event.label))
        self._start_or_stop_live()

    def set_paused(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        self._start_or_stop_live()

    def close(self) -> None:
        self._tasks.clear()
        self.stop_reply()

    def render_reply(self, text: str) -> str:
        with self._console.capture() as capture:
            self._console.print(build_lossless_renderable(self._escape_text(text), self._console))
        return capture.get()

    def print_above(self, text: str) -> None:
        self._console.print(Text.from_ansi(text), end="", soft_wrap=True)

    def _escape_text(self, text: str) -> str:
        """Escape `text` as the stream will, so that measured widths match the output."""
        encoding = self._console.encoding
        return escape_controls(text).encode(encoding, "backslashreplace").decode(encoding)

    def _start_or_stop_live(self) -> None:
        is_needed = (self._chunks is not None or self._tasks) and not self._is_paused
        if is_needed and not self._live:
            self._live = Live(
                console=self._console,
                get_renderable=self._render_frame,
                refresh_per_second=12,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
            self._console.show_cursor()  # otherwise a killed or suspended run leaves it hidden
        elif self._live and not is_needed:
            self._live.stop()
            self._live = None

    def _render_frame(self) -> RenderableType:
        parts: list[RenderableType] = [self._bars] if self._tasks else []
        if chunks := self._chunks:
            parts.append(self._render_tail(self._escape_text("".join(chunks))))
        elif chunks is not None and not parts:
            parts += [self._render_reasoning(), self._spinner] if self._reasoning_chunks else [self._spinner]
        return Group(*parts)

    def _render_reasoning(self) -> Text:
        """Return the last rows of the reasoning so far, dimmed."""
        text = Text(
            self._escape_text("".join(self._reasoning_chunks)[-REASONING_ROWS * self._console.width :])
        )
        rows = text.wrap(self._console, self._console.width)[-REASONING_ROWS:]
        return Text("\n", style="dim").join(rows)

    def _render_tail(self, text: str) -> Segments:
        """Render as much of the end of `text` as fits the screen: rows that scroll away cannot be redrawn."""
        height = max(1, self._console.height - 3)
        text_lines = text.split("\n")
        hidden, visible = text_lines[:-height], text_lines[-height:]
        fences = [text_line for text_line in hidden if text_line.lstrip().startswith("```")]
        source = "\n".join((fences[-1:] if len(fences) % 2 else []) + visible)[
            -height * self._console.width :
        ]
        rows = self._console.render_lines(parse_markdown(source), pad=False)[-height:]
        return Segments(segment for row in rows for segment in (*row, Segment.line()))
