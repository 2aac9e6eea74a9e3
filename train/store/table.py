"""A stage that works problem by problem: a table that grows, in a folder named by the conditions of its rows.

Each row has a `key`. Workers write new rows to files of their own in `parts/`, and the command folds those into
`rows.jsonl`.
"""

import logging
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from train.errors import RunError
from train.store.files import ROWS, Row, digest, json_line, locked, read_jsonl, write_jsonl
from train.store.stage import MANIFEST, open_stage, write_manifest

PARTS = "parts"

Find = Callable[[Mapping[str, Row], Row], Row | None]  # the stored row that answers an item, if there is one

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Table:
    """The rows that were asked of a table, in the order of asking."""

    folder: Path
    rows: list[Row]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def identity(self) -> Row:
        """How a later stage names these rows among its inputs."""
        return {"table": self.name, "rows": digest([row["key"] for row in self.rows])}


def by_key(stored: Mapping[str, Row], item: Row) -> Row | None:
    """The row with the item's key."""
    return stored.get(item["key"])


def grown(
    folder: Path, inputs: Row, items: Sequence[Row], compute: Callable[[list[Row]], None], find: Find = by_key
) -> Table:
    """A row for each item. `compute` is given the items that have none yet, and calls `add_rows`."""
    with locked(folder.parent, folder.name):
        stored = fold(folder, inputs)
        if todo := missing(stored, items, find):
            log.info("%s: %d of %d rows to compute", folder.name, len(todo), len(items))
            (folder / PARTS).mkdir(parents=True, exist_ok=True)
            compute(todo)
            stored = fold(folder, inputs, items, find)
            _remove_finished_parts(folder, stored)
        else:
            log.info("%s: reused", folder.name)
    rows = [row for item in items if (row := find(stored, item))]
    if len(rows) < len(items):
        raise RunError(f"{folder.name}: the workers left {len(items) - len(rows)} rows undone; is `out` shared?")
    return Table(folder, rows)


def missing(stored: Mapping[str, Row], items: Sequence[Row], find: Find) -> list[Row]:
    """The distinct items that no row answers, each with the `earlier` row under its key, which it may continue."""
    todo = {item["key"]: item for item in items if find(stored, item) is None}
    return [item | {"earlier": stored.get(key)} for key, item in todo.items()]


def add_rows(folder: Path, rows: Iterable[Row]) -> None:
    """Store each row as it comes, in a new file, so that nothing follows a torn line."""
    (folder / PARTS).mkdir(parents=True, exist_ok=True)
    with (folder / PARTS / f"rows-{uuid.uuid4().hex}.jsonl").open("w", encoding="utf-8") as file:
        for row in rows:
            file.write(json_line(row))
            file.flush()


def read_table(folder: Path) -> dict[str, Row]:
    """Every row by its key, with those that are not yet folded in."""
    if (folder / MANIFEST).exists():
        open_stage(folder)
    files = [*folder.glob(ROWS), *folder.glob(f"{PARTS}/rows-*.jsonl")]
    return {row["key"]: row for file in files for row in read_jsonl(file)}


def fold(folder: Path, inputs: Row, items: Sequence[Row] = (), find: Find = by_key) -> dict[str, Row]:
    """Move the workers' rows into the table, those of `items` first, and return it. The caller holds its lock."""
    stored, parts = read_table(folder), list(folder.glob(f"{PARTS}/rows-*.jsonl"))
    if parts and stored:
        stored = {row["key"]: row for item in items if (row := find(stored, item))} | stored
        write_manifest(folder, inputs, {}, [])  # two files cannot change at once, so the rows go unchecked meanwhile
        write_jsonl(folder / ROWS, stored.values())
        write_manifest(folder, inputs, {"n": len(stored)}, [folder / ROWS])
    for file in parts:
        file.unlink()
    return stored


def _remove_finished_parts(folder: Path, stored: Mapping[str, Row]) -> None:
    """What an interrupted command had begun for other rows stays, so that it can go on."""
    for file in (folder / PARTS).glob("*.jsonl"):
        if all(row["key"] in stored for row in read_jsonl(file)):
            file.unlink()
    if not any((folder / PARTS).iterdir()):
        (folder / PARTS).rmdir()
