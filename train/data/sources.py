"""Read the rows of a benchmark, a Hub data set or a local file."""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from train.data.word_problems import short_problems, sums, word_problems
from train.errors import RunError
from train.runtime.identity import first_line
from train.runtime.store import Row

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


@dataclass(frozen=True)
class Source:
    name: str  # in messages
    label: str  # in results
    rows: list[tuple[str, Row]]  # each with its place, such as "line 3"
    preset: bool = False
    on_hub: bool = False  # so the user cannot mend a bad row
    separator: str | None = None  # of a table, whose numbers a spreadsheet may have written


def read_source(key: str, name: str, split: str) -> Source:
    """`key` is the setting that gave `name`; `split` is the one to take where `name` leaves it open."""
    if name in BUILT_IN:
        return Source(name, name, _numbered(BUILT_IN[name]()), preset=True)
    if name in BENCHMARKS:
        return Source(name, name, _hub_rows(key, BENCHMARKS[name][split == "test"], split), preset=True, on_hub=True)
    path = Path(name).expanduser()
    if path.is_file():
        return Source(name, path.stem, _file_rows(path), separator=_separator(path))
    if path.suffix.lower() in FILE_TYPES or path.is_dir() or name.count("/") != 1 or name.startswith(("/", ".")):
        known = ", ".join([*BENCHMARKS, *BUILT_IN])
        raise RunError(f"{key}={name}: there is no such file, and it is neither a Hub id nor one of {known}")
    return Source(name, name.partition("/")[2], _hub_rows(key, name, split), on_hub=True)


def _hub_rows(key: str, name: str, split: str) -> list[tuple[str, Row]]:
    """`name` is ID, ID:SPLIT or ID:CONFIG:SPLIT."""
    from datasets import load_dataset

    repository, *rest = name.split(":", 2)
    try:
        return _numbered(load_dataset(repository, *rest[:-1], split=rest[-1] if rest else split).to_list())
    except Exception as error:
        raise RunError(f"{key}: cannot load {name} from the Hub: {first_line(error)}") from error


def _file_rows(path: Path) -> list[tuple[str, Row]]:
    suffix = path.suffix.lower()
    if suffix not in FILE_TYPES:
        raise RunError(f"{path}: the name must end in one of {', '.join(FILE_TYPES)}")
    try:
        if suffix == ".parquet":
            import pyarrow.parquet

            return _numbered(pyarrow.parquet.read_table(path).to_pylist())
        if suffix in (".csv", ".tsv"):
            return _table_rows(path)
        return list(_json_rows(path))
    except UnicodeDecodeError as error:
        raise RunError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    except (ValueError, OSError, csv.Error) as error:
        raise RunError(f"cannot read {path}: {first_line(error)}") from error


def _separator(path: Path) -> str | None:
    if path.suffix.lower() not in (".csv", ".tsv"):
        return None
    with path.open("rb") as file:
        return ";" if b";" in file.readline() else ","


def _table_rows(path: Path) -> list[tuple[str, Row]]:
    import pandas as pd

    csv.field_size_limit(2**31 - 1)  # a long trace is one cell
    # As text, so that "025" and "NA" survive. With no header, a row with too many cells is an error, not an index.
    table = pd.read_csv(
        path, sep=None, engine="python", header=None, dtype=str, keep_default_na=False, encoding="utf-8-sig"
    )
    header, *cells = table.fillna("").to_numpy().tolist()
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise ValueError(f"two columns are named {repeated.pop()!r}")
    return _numbered([dict(zip(header, row, strict=True)) for row in cells], first=2)


def _json_rows(path: Path) -> Iterator[tuple[str, Row]]:
    # Not through Arrow, which needs one type for a column and rounds long numbers. Numbers stay as written.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
    text = path.read_text(encoding="utf-8-sig")
    rows: list[tuple[str, Any]] = []
    if text.lstrip().startswith("["):
        rows = _numbered(decode(text))
    else:
        for number, line in enumerate(text.split("\n"), start=1):
            try:
                rows += [(f"line {number}", decode(line))] if line.strip() else []
            except json.JSONDecodeError as error:
                expected = "expected one JSON object per line, or one array of them"
                raise ValueError(f"line {number}: {error.msg}; {expected}") from error
    for place, row in rows:
        if not isinstance(row, dict):
            raise ValueError(f"{place} is not a JSON object")
        yield place, row


def _numbered(rows: list[Any], first: int = 1) -> list[tuple[str, Any]]:
    return [(f"row {number}", row) for number, row in enumerate(rows, start=first)]
