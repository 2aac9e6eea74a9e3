"""Row-by-row work, shared among processes and resumable with any number of them."""

import heapq
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from train.config.settings import Settings
from train.runtime import launch
from train.runtime.worker import Job
from train.store.files import Row, read_jsonl, write_jsonl
from train.store.table import PARTS, add_rows


def share_out(
    work: Callable[[Job], None], folder: Path, settings: Settings, items: Sequence[Row], arguments: Row
) -> None:
    """In the command: have workers turn each item into a row of the table in `folder`."""
    # Decided here, once: ranks that each looked at the finished rows could disagree about what is left.
    write_jsonl(folder / PARTS / "todo.jsonl", items)
    launch.run_worker(work, "replicas", folder, settings, arguments)


def own_items(job: Job) -> list[Row]:
    """In a worker: its share of what is left, longest first."""
    items = read_jsonl(job.folder / PARTS / "todo.jsonl")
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


def record(job: Job, rows: Iterable[Row], total: int) -> None:
    """In a worker: store each row as it comes, and show their progress."""
    add_rows(job.folder, progress(job, total, rows))


def progress(job: Job, total: int | None, items: Iterable[Any] | None = None, **options: Any) -> "tqdm[Any]":
    """A progress bar named for the stage, which only the first rank shows."""
    name = job.folder.name.partition("-")[0] + (f" (rank 0 of {job.world_size})" if job.world_size > 1 else "")
    # Rows finish in bursts, so the estimate uses the overall mean. A log file gets few updates.
    interval = 0.5 if sys.stderr.isatty() else 30
    return tqdm(items, desc=name, total=total, disable=job.rank > 0, smoothing=0, mininterval=interval, **options)
