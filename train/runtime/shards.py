"""Row-by-row work, shared among processes and resumable with any number of them."""

import heapq
import shutil
import sys
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from train.config.settings import Settings
from train.errors import RunError
from train.runtime import launch
from train.runtime.worker import Job
from train.store.files import ROWS, Row, json_line, read_jsonl, write_jsonl


def map_rows(
    work: Callable[[Job], None], folder: Path, settings: Settings, items: Sequence[Row], arguments: Row | None = None
) -> list[Row]:
    """In the command: have `work` turn each item into a row. Returns them in order, and stores them."""
    parts = folder / "parts"
    parts.mkdir(exist_ok=True)

    def finished() -> dict[int, Row]:
        files = [*folder.glob(ROWS), *parts.glob("rows-*.jsonl")]
        return {row["id"]: row for file in files for row in read_jsonl(file)}

    done = finished()
    if todo := [{**item, "id": index} for index, item in enumerate(items) if index not in done]:
        # Decided here, once: ranks that each looked at the finished rows could disagree about what is left.
        write_jsonl(parts / "todo.jsonl", todo)
        launch.run_worker(work, "replicas", folder, settings, arguments or {})
        done = finished()
    if len(done) < len(items):
        raise RunError(f"{folder.name}: the workers left {len(items) - len(done)} rows undone; is `out` shared?")
    rows = [done[index] for index in range(len(items))]
    write_jsonl(folder / ROWS, rows)
    shutil.rmtree(parts)
    return rows


def own_items(job: Job) -> list[Row]:
    """In a worker: its share of what is left, longest first."""
    items = read_jsonl(job.folder / "parts" / "todo.jsonl")
    lengths = [len(item["question"]) + len(item.get("response", "")) for item in items]
    return [items[index] for index in balance(lengths, job.world_size)[job.rank]]


def balance(lengths: Sequence[int], count: int) -> list[list[int]]:
    """Deal indices, longest first, each to the share that has the least so far."""
    shares: list[list[int]] = [[] for _ in range(count)]
    loads = [(0, share) for share in range(count)]
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        load, share = loads[0]
        shares[share].append(index)
        heapq.heapreplace(loads, (load + lengths[index], share))
    return shares


def record(job: Job, rows: Iterable[Row], total: int | None) -> None:
    """In a worker: store each row as it comes, in a new file, so that nothing follows a torn line.

    With a `total`, it shows their progress.
    """
    with (job.folder / "parts" / f"rows-{uuid.uuid4().hex}.jsonl").open("w", encoding="utf-8") as file:
        for row in progress(job, total, rows) if total else rows:
            file.write(json_line(row))
            file.flush()


def progress(job: Job, total: int | None, items: Iterable[Any] | None = None, **options: Any) -> "tqdm[Any]":
    name = job.folder.name.partition("-")[0] + (f" (rank 0 of {job.world_size})" if job.world_size > 1 else "")
    # Rows finish in bursts, so the estimate uses the overall mean. A log file gets few updates.
    interval = 0.5 if sys.stderr.isatty() else 30
    return tqdm(items, desc=name, total=total, disable=job.rank > 0, smoothing=0, mininterval=interval, **options)
