"""Removal of recordings: a plan is built and displayed, and then exactly that plan is executed."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from chatscript.core.messages import Json, Take
from chatscript.core.run import get_run
from chatscript.errors import ConfigError
from chatscript.replay import listing
from chatscript.replay.cache import Cache
from chatscript.replay.memory_rows import find_exchanges, format_mention
from chatscript.replay.paths import MEDIA_FILE_NAME, check_inside
from chatscript.replay.store import open_directory
from chatscript.replay.takes import TAKE_PREFIX
from chatscript.replay.transcript.index import get_transcript_label
from chatscript.replay.transcript.lines import iter_recorded_entries
from chatscript.replay.transcript.rendering import format_flow, quote_string
from chatscript.replay.transcript.versions import get_origins, get_take_references

_TEMPORARY_FILE_NAME = re.compile(r"\.[0-9a-f]{12}\.tmp")


@dataclass
class RemovalPlan:
    """What a removal deletes, and which other conversations it affects."""

    rows: dict[str, Json | None] = field(default_factory=dict)  # the cache's new rows; None deletes one
    files: list[Path] = field(default_factory=list)
    takes: list[Take] = field(default_factory=list)
    takes_by_label: Counter[str] = field(default_factory=Counter)
    edits: dict[tuple[str, str], Take] = field(default_factory=dict)  # manual ones, by label and take id
    shared_row_keys: list[str] = field(default_factory=list)  # the shared cache's rows to delete
    version_count: int = 0
    forks: set[str] = field(default_factory=set)  # removed too, since they hold copies of the messages
    parents: set[str] = field(default_factory=set)  # they keep the messages from before the fork
    recallers: set[str] = field(default_factory=set)  # conversations that keep what they recalled

    def drop_takes(self, label: str, takes: list[Take]) -> None:
        """Count `takes`, of the transcript `label`, as removed."""
        self.takes += takes
        self.takes_by_label[label] += len(takes)


def iter_rows(cache: Cache) -> Iterator[tuple[str, str, str, Json]]:
    """Yield the row key, type, transcript label and value of each row that belongs to a transcript."""
    for row_key in cache.keys(""):
        row_type, _, rest = row_key.partition("\n")
        if rest and (row := cache.get(row_key)):
            yield row_key, row_type, rest.partition("\n")[0], row


def load_shared_rows(label: str | None = None) -> dict[str, Json]:
    """Return the shared cache's take rows, if one is configured: all, or those of transcript `label`."""
    if not (url := get_run().config.shared_cache_url):
        return {}
    from chatscript.replay.redis_store import get_redis_store

    return get_redis_store(url).scan_rows(TAKE_PREFIX if label is None else f"{TAKE_PREFIX}{label}\n")


def _parse_takes(row: Json) -> list[Take]:
    return [Take.from_json(dict(take)) for take in row["takes"]]


def list_stored_takes() -> tuple[list[Take], int]:
    """Return every take in the directory's cache, and the number of versions."""
    takes, version_count = [], 0
    for _, row_type, _, row in iter_rows(open_directory().cache):
        takes += _parse_takes(row) if row_type == "take" else []
        version_count += row_type == "version"
    return takes, version_count


def list_shared_takes() -> list[Take]:
    """Return every take in the shared cache."""
    return [take for row in load_shared_rows().values() for take in _parse_takes(row)]


def plan_prune() -> RemovalPlan:
    """Plan the removal of the takes that no transcript shows, and of the versions that refer to them."""
    used_by_label, plan = _find_used_references(), RemovalPlan()
    for row_key, row_type, label, row in iter_rows(open_directory().cache):
        used_references = used_by_label.get(label, set())
        if row_type == "take":
            _prune_takes(plan, row_key, label, row, used_references)
        elif row_type == "version" and (
            label not in used_by_label or not get_take_references(row) <= used_references
        ):
            plan.rows[row_key] = None
            plan.version_count += 1
        elif row_type == "index" and label not in used_by_label:  # so that a restored file is imported
            plan.rows[row_key] = None
    for label in {label for label, _ in plan.edits}:  # an edit that is shown under any cache key is not lost
        for reference in used_by_label.get(label, ()):
            plan.edits.pop((label, reference.partition("/")[2]), None)
    return plan


def _find_used_references() -> dict[str, set[str]]:
    """Return the take references that each transcript shows, by label."""
    used_by_label = {}
    for stem, _ in listing.iter_transcript_files(
        get_run().config.directory, listing.NON_TRANSCRIPT_DIRECTORIES
    ):
        try:
            lines = open_directory().open_transcript(listing.infer_name(stem), stem).list_lines()
        except ConfigError as error:
            raise ConfigError(f"{error}\nUntil then, there is no telling which takes are unused.") from None
        used_by_label[get_transcript_label(stem)] = {
            entry.take_reference for entry in iter_recorded_entries(lines)
        }
    return used_by_label


def _prune_takes(plan: RemovalPlan, row_key: str, label: str, row: Json, used_references: set[str]) -> None:
    """Add to `plan` the removal of each take in `row` that is not among `used_references`."""
    takes, current, cache_key = _parse_takes(row), row["current"], row_key.rpartition("\n")[2]
    # Of the takes with one id, one is retained: the current one if it is among them.
    indexes_by_id = {take.id: i for i, take in enumerate(takes)} | {takes[current].id: current}
    retained_indexes = sorted(
        i for take_id, i in indexes_by_id.items() if f"{cache_key}/{take_id}" in used_references
    )
    if len(retained_indexes) < len(takes):
        plan.drop_takes(label, [take for i, take in enumerate(takes) if i not in retained_indexes])
        plan.edits |= {(label, take.id): take for take in takes if take.source == "edited"}
        new_row = {
            "current": retained_indexes.index(current) if current in retained_indexes else 0,
            "takes": [row["takes"][i] for i in retained_indexes],
        }
        plan.rows[row_key] = new_row if retained_indexes else None


def plan_forget(names: Collection[str]) -> RemovalPlan:
    """Plan the removal of `names` and their forks. A damaged or deleted transcript can be forgotten too."""
    root, plan = Path(get_run().config.directory), RemovalPlan()
    labels = {get_transcript_label(_find_stored_stem(name)) for name in names}
    forks = _find_forks(names)
    plan.forks = {name for label, name in forks.items() if label not in labels}
    labels |= forks.keys()
    names = {*names, *plan.forks}
    media_in_use: set[str] = set()  # by the transcripts that remain
    recallers: set[str] = set()
    mentions = [format_mention(name) for name in names]
    names_by_label: dict[str, str] = {}
    for row_key, row_type, label, row in iter_rows(open_directory().cache):
        if label in labels:
            plan.rows[row_key] = None
            plan.version_count += row_type == "version"
            plan.parents |= get_origins(row) - names if row_type == "version" else set()
            plan.drop_takes(label, _parse_takes(row) if row_type == "take" else [])
            continue
        media_in_use.update(MEDIA_FILE_NAME.findall(json.dumps(row)))
        if row_type == "take" and any(text in take["text"] for take in row["takes"] for text in mentions):
            recallers.add(label)
        if row_type == "index":
            names_by_label[label] = row["name"]
    for label in sorted(labels):
        for row_key, row in sorted(load_shared_rows(label).items()):
            plan.shared_row_keys.append(row_key)
            local_row = open_directory().cache.get(row_key) or {"takes": []}
            local_ids = {take.id for take in _parse_takes(local_row)}
            plan.drop_takes(label, [take for take in _parse_takes(row) if take.id not in local_ids])
    for stem, file in listing.iter_transcript_files(str(root), listing.NON_TRANSCRIPT_DIRECTORIES):
        if get_transcript_label(stem) in labels:
            plan.files.append(Path(file.path))
            continue
        text = _read_text(file)
        media_in_use.update(MEDIA_FILE_NAME.findall(text))
        if any(mention in text or quote_string(mention)[1:-1] in text for mention in mentions):
            recallers.add(get_transcript_label(stem))
    plan.recallers = {names_by_label.get(label, label) for label in recallers}
    plan.files = sorted([*plan.files, *_find_orphaned_files(root, media_in_use), *list_damaged_databases()])
    return plan


def _find_forks(names: Collection[str]) -> dict[str, str]:
    """Return the name, by label, of each conversation that holds a reply from one of `names`.

    A reply keeps its first origin, so this includes the forks of forks.
    """
    names_by_label: dict[str, str] = {}
    fork_labels: set[str] = set()
    for _, row_type, label, row in iter_rows(open_directory().cache):
        if row_type == "index":
            names_by_label[label] = row["name"]
        elif row_type == "version" and get_origins(row).intersection(names):
            fork_labels.add(label)
    for stem, file in listing.iter_transcript_files(
        get_run().config.directory, listing.NON_TRANSCRIPT_DIRECTORIES
    ):
        text = _read_text(file)
        if any(f"\n    from: {format_flow(name)}\n" in text for name in names):
            fork_labels.add(get_transcript_label(stem))
            names_by_label.setdefault(get_transcript_label(stem), listing.read_name(stem) or stem)
    return {label: names_by_label.get(label, label) for label in fork_labels}


def _read_text(file: os.DirEntry[str]) -> str:
    return Path(file.path).read_text("utf-8", "replace") if file.is_file() else ""


def _find_stored_stem(name: str) -> str:
    """Return the stem under which `name` has a file or rows. Raise `ConfigError` if there is none."""
    root = get_run().config.directory
    for stem in listing.list_candidate_stems(name) if os.path.isdir(root) else ():
        cache, label = open_directory().cache, get_transcript_label(stem)
        is_cached = any(row_key.split("\n")[1:2] == [label] for row_key in cache.keys(""))
        if is_cached or os.path.lexists(os.path.join(root, f"{stem}.yaml")) or load_shared_rows(label):
            return stem
    raise listing.create_unknown_name_error(name)


def _find_orphaned_files(root: Path, media_in_use: set[str]) -> Iterator[Path]:
    """Yield unused media files and the temporary files of killed writes. Neither names its owner."""
    for path in root.rglob("*"):
        top_directory = path.relative_to(root).parts[0]
        is_media = top_directory in ("media", ".cache") and MEDIA_FILE_NAME.fullmatch(path.name)
        is_unused = is_media and path.name not in media_in_use
        if is_unused or (top_directory != "outputs" and _TEMPORARY_FILE_NAME.fullmatch(path.name)):
            yield path


def list_damaged_databases() -> list[Path]:
    """Return the renamed corrupt databases. They cannot be edited reliably, so `forget` deletes them."""
    return sorted(Path(get_run().config.directory, ".cache").glob("damaged-*.db*"))


def execute_plan(
    plan: RemovalPlan,
    make_plan: Callable[[], RemovalPlan],
    erase_exchanges: Callable[[list[tuple[str, str]]], None],
) -> None:
    """Execute `plan`. Raise `ConfigError` if `make_plan` now returns a different one."""
    directory = open_directory()
    directory.cache.check_writable()
    with directory.cache.transaction():
        if make_plan() != plan:
            raise ConfigError("The directory changed meanwhile, so nothing was removed. Try again.")
        if plan.shared_row_keys:
            from chatscript.replay.redis_store import get_redis_store

            get_redis_store(get_run().config.shared_cache_url).delete_rows(plan.shared_row_keys)
        erase_exchanges(list(find_exchanges(plan.rows)))
        for row_key, row in plan.rows.items():
            if row is None:
                directory.cache.delete(row_key)
            else:
                directory.cache.set(row_key, row)
        for path in plan.files:
            _remove_file(path, directory.root)
    directory.transcripts.clear()
    directory.cache.compact()


def _remove_file(path: Path, root: str) -> None:
    """Delete `path`, and then its empty parent directories below `root`."""
    check_inside(root, str(path.parent / "any"))  # the file itself may be a link, which is just unlinked
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot remove {path}: {error.strerror}. Fix that, and try again.") from None
    with suppress(OSError):  # a directory's name reveals a part of the conversation's name
        for parent in path.relative_to(root).parents[:-1]:
            (root / parent).rmdir()
