"""Resolving the tool calls of one reply, by running or replaying them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile

from chatscript.conversation.toolcalls.binding import get_binding, hash_bound_data, hash_bound_scalars
from chatscript.conversation.toolcalls.tool_context import ToolContext, tool_context
from chatscript.conversation.toolcalls.toolbox import get_toolbox
from chatscript.core import events
from chatscript.core.messages import ACTUAL_TEXT, Call, Entry, Take
from chatscript.core.run import emit, get_run
from chatscript.replay.keys import compute_tool_key
from chatscript.replay.operation import Operation
from chatscript.replay.tool_results import ToolPolicy
from chatscript.replay.transcript.visits import add_binding, split_label
from chatscript.replay.turn_record import TurnRecord

type RunOnCaller = Callable[[Callable[[], Take]], Take]


class CallDispatcher:
    """Runs or replays `calls`, in order unless all of their tools may run concurrently."""

    def __init__(self, turn: TurnRecord, calls: Sequence[Call], run_on_caller: RunOnCaller | None) -> None:
        self._turn, self._calls, self._run_on_caller = turn, calls, run_on_caller
        self._toolbox = get_toolbox(turn.settings)
        run_tools = get_run().config.get_boolean_option("run_tools")
        self._runs_tools = turn.mode.may_request if run_tools is None else run_tools
        # Listing the tools of a source may start a server, which a replay does not need.
        self._tools = self._toolbox.functions
        if self._runs_tools and any(call.name not in self._tools for call in calls):
            self._tools = self._toolbox.list_available_tools(turn.list_messages())
        self._operations = [self._create_operation(index, call) for index, call in enumerate(calls)]
        self._entries: dict[int, Entry] = {}
        self._actual_texts: dict[int, str] = {}

    def iterate_results(self) -> Iterator[Entry]:
        """Yield each call's result. If one call raises, the results before it are yielded first."""
        indexes = range(len(self._calls))
        if len(indexes) > 1 and self._runs_tools and all(map(self._is_concurrent, self._calls)):
            from chatscript.core.threadpool import map_in_threads

            try:
                map_in_threads(self._resolve_call, indexes)
            finally:
                finished = dict(self._entries)
                yield from (finished[index] for index in takewhile(finished.__contains__, indexes))
        else:
            yield from map(self._resolve_call, indexes)

    def _is_concurrent(self, call: Call) -> bool:
        """Return whether `call` may run beside others. Calls that need confirmation keep their order."""
        tool = self._tools.get(call.name)
        return bool(tool and tool.concurrent and not tool.confirm)

    def _get_binding(self, call: Call) -> object:
        tool = self._toolbox.functions.get(call.name)
        return get_binding(tool.fn) if tool else None

    def _create_operation(self, index: int, call: Call) -> Operation:
        turn, tool, binding = self._turn, self._tools.get(call.name), self._get_binding(call)
        key, log, label = compute_tool_key(turn.name, turn.digest, index), turn.history.log, ""
        if turn.transcript and not log.from_chat:
            label = add_binding(turn.transcript.visits.create_label(log, key), hash_bound_scalars(binding))
        # A chat that retries an interrupted turn must not repeat the calls that have run.
        has_run = log.from_chat and any(entry.key == key for entry in turn.list_failed_entries())
        policy = ToolPolicy(
            call.name,
            always_runs=self._runs_tools and not (has_run or (tool and tool.replay)),
            binding=binding,
            normalize=tool and tool.normalize,
            on_change=partial(self._note_changed_result, call.name),
        )
        return Operation(
            turn.mode,
            turn.transcript,
            key,
            turn.get_step_label(index),
            execute=lambda _: self._run_call(index),
            explain_miss=lambda: f"this call of {call.name} has never run",
            policy=turn.get_policy(key),
            is_stale=partial(self._is_stale, call),
            is_quiet=True,
            resolver=policy.resolve,
            visit_label=label,
        )

    def _note_changed_result(self, tool_name: str, diff: str) -> None:
        self._turn.changed_result = self._turn.changed_result or (tool_name, diff)

    def _resolve_call(self, index: int) -> Entry:
        turn, operation, call = self._turn, self._operations[index], self._calls[index]
        take, replayed = turn.resolve(operation)
        if turn.transcript and (label := operation.visit_label) and turn.mode.may_request:
            order, binding_hash = split_label(label)
            # Values that the tool itself modifies, such as a counter, would differ in a replay.
            is_constant = not binding_hash or binding_hash == hash_bound_scalars(self._get_binding(call))
            turn.transcript.visits.record_visit(operation.key, label if is_constant else order, take.id)
        entry = Entry.from_take("tool", operation.key, take, answers=call)
        if (actual_text := self._actual_texts.get(index, take.text)) != take.text:  # equal once normalized
            entry = entry._replace(message=entry.message._replace(native={ACTUAL_TEXT: actual_text}))
        self._entries[index] = entry
        emit(events.ToolCallCompleted(operation.label, call, take._replace(text=actual_text), replayed))
        return entry

    def _get_code_hash(self, call: Call) -> str | None:
        """Return the hash of the tool's code. With replay=True, that of its bound data is appended."""
        if not (tool := self._toolbox.functions.get(call.name)):
            return None
        return self._toolbox.code_hashes[call.name] + (
            hash_bound_data(get_binding(tool.fn)) if tool.replay else ""
        )

    def _is_stale(self, call: Call, take: Take) -> bool:
        is_outdated = (tool := self._tools.get(call.name)) and tool.is_outdated
        if self._runs_tools and (take.finish != "stop" or (is_outdated and is_outdated(take.text))):
            return True
        return take.code not in (self._toolbox.code_hashes.get(call.name), self._get_code_hash(call))

    def _run_call(self, index: int) -> Take:
        from chatscript.conversation.toolcalls.execution import execute_call

        turn, call, tools = self._turn, self._calls[index], self._tools
        if call.name not in tools:
            tools = self._toolbox.list_available_tools(turn.list_messages())
        code_hash = self._get_code_hash(call)
        work = partial(execute_call, call, tools, turn.settings.get_credential("api_key"))
        is_chat = turn.history.log.from_chat
        context = ToolContext(turn.name, turn.settings, is_chat, turn.list_messages, turn.results.extend)
        run_on_caller = None if self._is_concurrent(call) else self._run_on_caller
        with tool_context.set(context):
            take = run_on_caller(work) if run_on_caller else work()
        if code_hash != self._get_code_hash(call):  # the tool modified its bound data; a replay would not
            code_hash = self._toolbox.code_hashes[call.name]
        self._actual_texts[index] = take.text
        return take._replace(code=code_hash)
