"""Read the rows of a benchmark, a Hub data set, a saved data set or local files."""

import bz2
import glob
import gzip
import lzma
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from train.data.cells import Unusable
from train.data.json_rows import json_rows
from train.data.tables import table_rows
from train.data.word_problems import short_problems, sums, word_problems
from train.errors import RunError, first_line
from train.store.files import Row

Placed = list[tuple[str, Row | Unusable]]  # rows, each with its place, such as "line 3"

# name -> what it means as `data.train` and as `data.test`. Where they are equal, test problems are held out.
BENCHMARKS = {
    "gsm8k": ("openai/gsm8k:main:train", "openai/gsm8k:main:test"),
    "math": ("DigitalLearningGmbH/MATH-lighteval:train", "HuggingFaceH4/MATH-500:test"),
    "math500": ("HuggingFaceH4/MATH-500:test",) * 2,
    "amc": ("AI-MO/aimo-validation-amc:train",) * 2,
    "aime": ("AI-MO/aimo-validation-aime:train",) * 2,
    "commonsenseqa": ("tau/commonsense_qa:train", "tau/commonsense_qa:validation"),
}
BUILT_IN = {"word_problems": word_problems, "short_problems": short_problems, "sums": sums}
FILE_TYPES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_COMPRESSED: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@dataclass(frozen=True)
class Source:
    name: str  # in messages
    label: str  # in results
    rows: Placed
    preset: bool = False
    separator: str | None = None  # of a table, whose numbers a spreadsheet may have written


def read_source(key: str, name: str, split: str) -> Source:
    """`key` is the setting that gave `name`; `split` is the one to take where `name` leaves it open."""
    if name in BUILT_IN:
        return Source(name, name, _numbered(BUILT_IN[name]()), preset=True)
    if name in BENCHMARKS:
        return Source(name, name, _hub_rows(key, BENCHMARKS[name][split == "test"], split), preset=True)
    path = Path(name).expanduser()
    if path.is_file():
        rows, separator = _file_rows(path, split)
        return Source(name, _uncompressed(path).stem, rows, separator=separator)
    if path.is_dir():
        return Source(name, path.resolve().name, _saved_rows(key, path, split, insist=False))
    folder, _, named_split = str(path).rpartition(":")
    if folder and _is_saved(Path(folder)):
        return Source(name, path.name, _saved_rows(key, Path(folder), named_split, insist=True))
    if glob.escape(name) != name:
        return _matching_files(key, name, split)
    if _uncompressed(path).suffix.lower() in FILE_TYPES or name.count("/") != 1 or name.startswith(("/", ".", "~")):
        known = ", ".join([*BENCHMARKS, *BUILT_IN])
        raise RunError(f"{key}={name}: there is no such file, and it is neither a Hub id nor one of {known}")
    return Source(name, name.partition("/")[2], _hub_rows(key, name, split))


def _hub_rows(key: str, name: str, split: str) -> Placed:
    """`name` is ID, ID:SPLIT or ID:CONFIG:SPLIT."""
    from datasets import load_dataset

    repository, *rest = name.split(":", 2)
    try:
        return _numbered(load_dataset(repository, *rest[:-1], split=rest[-1] if rest else split).to_list())
    except Exception as error:
        raise RunError(f"{key}: cannot load {name} from the Hub: {first_line(error)}") from error


def _is_saved(folder: Path) -> bool:
    return (folder / "state.json").is_file() or (folder / "dataset_dict.json").is_file()


def _saved_rows(key: str, folder: Path, split: str, insist: bool) -> Placed:
    """A folder written by `save_to_disk`. Unless we `insist` on the split, its only split will do."""
    if not _is_saved(folder):
        raise RunError(
            f"{key}={folder}: save_to_disk did not write this folder; name its files, as in {folder}/*.jsonl"
        )
    from datasets import load_from_disk

    try:
        saved = load_from_disk(str(folder))
    except Exception as error:
        raise RunError(f"cannot read {folder}: {first_line(error)}") from error
    splits = saved if isinstance(saved, dict) else {"": saved}
    if split not in splits and (insist or len(splits) != 1):
        mend = " or ".join(f"{folder}:{name}".removesuffix(":") for name in splits)
        raise RunError(f"{key}: {folder} has no split {split}; write {mend}")
    return _numbered((splits[split] if split in splits else next(iter(splits.values()))).to_list())


def _matching_files(key: str, pattern: str, split: str) -> Source:
    """The files in the order of their names, labelled by what the names share or else by their folder."""
    matches = glob.glob(str(Path(pattern).expanduser()), recursive=True)  # noqa: PTH207 (Path.glob takes no absolute one)
    files = sorted(path for path in map(Path, matches) if path.is_file())
    if not files:
        raise RunError(f"{key}={pattern}: no file matches")
    rows, separators = [], set()
    for file in files:
        its_rows, separator = _file_rows(file, split)
        rows += [(f"{place} of {file}", row) for place, row in its_rows]
        separators.add(separator)
    shared = os.path.commonprefix([_uncompressed(file).stem for file in files])  # noqa: RUF071 (of names)
    label = shared if len(files) == 1 else shared.rstrip("0123456789").rstrip("-_. ")
    folder = Path(os.path.commonpath([file.resolve().parent for file in files])).name
    return Source(pattern, label or folder, rows, separator=";" if ";" in separators else max(separators, key=bool))


def _file_rows(path: Path, split: str) -> tuple[Placed, str | None]:
    """The rows, and the separator if the file is a table."""
    suffix = _uncompressed(path).suffix.lower()
    if suffix not in FILE_TYPES:
        mend = "; save the sheet as CSV UTF-8" if suffix in (".xlsx", ".xls", ".ods") else ""
        raise RunError(f"{path}: the name must end in one of {', '.join(FILE_TYPES)}{mend}")
    try:
        if suffix == ".parquet":
            import pyarrow.parquet

            return _numbered(pyarrow.parquet.read_table(path).to_pylist()), None
        is_table = suffix in (".csv", ".tsv")
        opener = _COMPRESSED.get(path.suffix.lower(), open)
        with opener(path, "rt", encoding="utf-8-sig", newline="" if is_table else None) as file:
            return table_rows(str(path), file.readlines()) if is_table else (json_rows(file.read(), split), None)
    except UnicodeDecodeError as error:
        raise RunError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (ValueError, OSError, EOFError, RecursionError, zlib.error, lzma.LZMAError) as error:
        raise RunError(f"cannot read {path}: {first_line(error)}") from error


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path


def _numbered(rows: list[Any]) -> list[tuple[str, Any]]:
    return [(f"row {number}", row) for number, row in enumerate(rows, start=1)]
