import os
from collections.abc import Callable
from pathlib import Path

import click

from chatscript.cli import options
from chatscript.cli.terminal import confirm_removal, format_count, shorten_path
from chatscript.core import cost_format
from chatscript.core.messages import Take
from chatscript.core.run import get_run
from chatscript.core.tally import Tally
from chatscript.core.text import escape_controls, truncate_line
from chatscript.errors import ConfigError
from chatscript.memory import catalog
from chatscript.replay import cleanup, listing
from chatscript.replay.cleanup import RemovalPlan
from chatscript.replay.store import open_directory

MAX_LISTED_TRANSCRIPTS = 20


@click.group("cache")
def command() -> None:
    """See what is stored, prune it, or forget a conversation."""


@command.command()
@options.directory_option
def info() -> None:
    """Show what is stored, and what it cost."""
    root = _require_directory()
    try:
        unused = _describe_takes(cleanup.plan_prune().takes)
    except ConfigError as error:
        unused = f"unknown. {error}"
    takes, versions = cleanup.list_stored_takes()
    stems = [stem for stem, _ in listing.iter_transcript_files(root, listing.NON_TRANSCRIPT_DIRECTORIES)]
    call_count = sum(stem.startswith("calls/") for stem in stems)
    conversations = format_count(len(stems) - call_count, "conversation")
    cache_size, media_size = _format_size(Path(root, ".cache")), _format_size(Path(root, "media"))
    fields = {
        "Folder": shorten_path(root),
        "Transcripts": f"{conversations}, {format_count(call_count, 'other recording')}",
        "Versions": f"{versions:,}",
        "Stored": _describe_takes(takes),
        "Unused": unused,
        "On disk": f"{cache_size} of cache, {media_size} of media",
    }
    if url := get_run().config.shared_cache_url:
        from chatscript.replay.redis_store import get_redis_store

        shared = cleanup.list_shared_takes()
        fields["Shared"] = f"{_describe_takes(shared)}, at {get_redis_store(url).address}"
    _print_lines(*(f"{name:12} {value}" for name, value in fields.items()))


@command.command()
@options.yes_option
@options.directory_option
def prune(yes: bool) -> None:
    """Remove the takes that no transcript uses.

    The earlier versions that refer to them go too, so going back to those would ask again.
    """
    _require_directory()
    plan = cleanup.plan_prune()
    if get_run().config.shared_cache_url:
        _print_lines("Only this folder's copies are pruned, since other machines may use any shared take.")
    if plan.rows:
        notes = [
            f"  an edit by hand in {label}: {truncate_line(take.text)}"
            for (label, _), take in plan.edits.items()
        ]
        _confirm_and_remove(plan, cleanup.plan_prune, yes, *notes)
    else:
        open_directory().cache.compact()
        _print_lines("Nothing to prune: every take is in a transcript.")


@command.command()
@options.reference_argument("names", metavar="NAME...", nargs=-1, required=True)
@options.yes_option
@options.directory_option
def forget(names: tuple[str, ...], yes: bool) -> None:
    """Remove every trace of a conversation and its forks, as after pasting a secret."""
    plan = cleanup.plan_forget(names)
    exclusions = [
        f"{name}, which shares history through a fork: forget it too" for name in sorted(plan.parents)
    ]
    exclusions += [f"{name}, which has recalled some of it: forget it too" for name in sorted(plan.recallers)]
    if any(index.backend == "qdrant" for index in catalog.list_indexes()):
        exclusions.append("its passages in Qdrant, until the next search there")
    if get_run().config.shared_cache_url:
        exclusions.append(
            "other machines' folders, which would share it again, and the shared cache's own files"
        )
    exclusions += [
        f"{shorten_path(os.path.join(get_run().config.directory, 'outputs'))}/, your scripts and git history",
        "text that a script copied into another conversation, and whatever the server keeps",
    ]
    notes = [f"  all of {name}, a fork that holds copies of the messages" for name in sorted(plan.forks)]
    notes += ["Not covered:", *(f"  {exclusion}" for exclusion in exclusions)]
    _confirm_and_remove(plan, lambda: cleanup.plan_forget(names), yes, *notes)


def _confirm_and_remove(
    plan: RemovalPlan, make_plan: Callable[[], RemovalPlan], yes: bool, *notes: str
) -> None:
    """Print `plan` and `notes`, ask for confirmation unless `yes`, and apply the plan."""
    take_counts = [
        f"  {format_count(count, 'take')} of {label}" for label, count in (+plan.takes_by_label).most_common()
    ]
    if len(take_counts) > MAX_LISTED_TRANSCRIPTS:
        take_counts[MAX_LISTED_TRANSCRIPTS:] = [
            f"  and takes of {len(take_counts) - MAX_LISTED_TRANSCRIPTS:,} more transcripts"
        ]
    files = [f"  {shorten_path(str(path))}" for path in plan.files]
    _print_lines(
        f"To remove: {format_count(plan.version_count, 'version')} and {_describe_takes(plan.takes)}",
        *take_counts,
        *files,
        *notes,
    )
    confirm_removal(yes)
    cleanup.execute_plan(plan, make_plan, catalog.delete_exchanges)
    _print_lines("Removed.")


def _require_directory() -> str:
    if not os.path.isdir(root := get_run().config.directory):
        raise ConfigError(f"There is no directory {root}. Choose another with --dir.")
    return root


def _describe_takes(takes: list[Take]) -> str:
    tally = Tally(takes)
    return format_count(len(takes), "take") + (
        f", which cost {cost_format.format_tally(tally)}" if tally.take_count else ""
    )


def _format_size(directory: Path) -> str:
    return f"{sum(path.lstat().st_size for path in directory.rglob('*')) / 1e6:,.1f} MB"


def _print_lines(*text_lines: str) -> None:
    print(escape_controls("\n".join(text_lines)), flush=True)
