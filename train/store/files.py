"""Files under `out`: locks, and writes that neither a kill nor a power cut can leave half done."""

import hashlib
import json
import logging
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from train.errors import RunError

FORMAT = 3  # of everything stored under `out`
ROWS = "rows.jsonl"

Row = dict[str, Any]

before_waiting: list[Callable[[], object]] = []  # each lets go of something that a lock's holder may be waiting for

log = logging.getLogger(__name__)


@contextmanager
def locked(out: Path, name: str) -> Iterator[None]:
    """The operating system drops the lock when its process dies, so it never goes stale."""
    (out / ".locks").mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / ".locks" / name)
    try:
        lock.acquire(timeout=2)
    except Timeout:
        log.info("%s: waiting for another run that is working on it", name)
        for release in before_waiting:
            release()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file that takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}-{path.name}")
    try:
        yield temporary
        sync(temporary)
        temporary.replace(path)
        sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: Path, record: Row, indent: int | None = 1) -> None:
    write_text(path, json.dumps({"format": FORMAT, **record}, indent=indent) + "\n")


def read_json(path: Path) -> Row:
    try:
        record: Row = json.loads(path.read_bytes())
        stored = int(record.pop("format"))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RunError(f"{path} is empty or damaged; restore it, or delete it to have it made again") from error
    if stored > FORMAT:
        raise RunError(f"{path} has format {stored}, and this ttsprune reads up to {FORMAT}; upgrade ttsprune")
    return record


def json_line(row: Row) -> str:
    return json.dumps(row, ensure_ascii=False) + "\n"


def write_jsonl(path: Path, rows: Iterable[Row]) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.writelines(map(json_line, rows))


def read_jsonl(path: Path, limit: int | None = None) -> list[Row]:
    """The whole lines of a file of ours. A last line without its newline was torn by a kill."""
    with path.open("rb") as file:
        try:
            return [json.loads(line) for line in islice(file, limit) if line.endswith(b"\n")]
        except ValueError as error:
            raise RunError(f"{path} is damaged; restore it, or delete its folder to have it made again") from error
