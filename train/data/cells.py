"""A row as named cells, and a cell as text."""

import ast
import json
import re
from functools import lru_cache
from typing import Any

from train.store.files import Row

MAX_CELL_CHARS = 2_000_000  # about half a million tokens, which take gigabytes just to count


class Number(str):
    """A JSON number as it was written, so that none of its digits is rounded."""


class Unusable(ValueError):
    """Why a row is left out. It also stands in for a cell whose fault matters only if its column is read."""

    def __init__(self, reason: str, detail: str = "", is_fault: bool = True) -> None:
        super().__init__(detail or reason)
        self.reason = reason  # a short label to count such rows by
        self.is_fault = is_fault  # whether many such rows would mean that the source is misread


@lru_cache(maxsize=4096)
def plain(name: object) -> str:
    """One spelling for `Final Answer`, `final-answer` and `final_answer`."""
    return re.sub(r"[\s-]+", "_", str(name).strip(" \t\r\n\xa0\ufeff\u200b").lower())


def named_cells(row: Row, exact: frozenset[str], prefix: str = "") -> Row:
    """The cells by their plain names, nested ones also as `outer.inner`. Of two spellings, one in `exact` wins."""
    cells: Row = {}
    for key, value in row.items():
        spelling = f"{prefix}{key}"
        name = plain(spelling)
        if name in cells and spelling not in exact:
            first = next(f"{prefix}{other}" for other in (*row, key) if plain(f"{prefix}{other}") == name)
            if first in exact or not filled(value):
                continue
            if filled(cells[name]) and cells[name] != value:
                mend = "remove one, or name one exactly in data.columns"
                value = Unusable("unreadable cell", f"the columns {first!r} and {spelling!r} differ; {mend}")
        cells[name] = value
        if isinstance(value, dict):
            cells |= named_cells(value, exact, f"{spelling}.")
    return cells


def filled(value: Any) -> bool:
    """Whether a cell holds anything."""
    if isinstance(value, str):
        return bool(value) and not value.isspace()
    return value is not None and value == value and value not in ([], {})  # NaN differs from itself


def text(value: Any, column: str) -> str:
    """The one text or number in a cell."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if not isinstance(value, str):
        if isinstance(value, Unusable):
            raise value
        if not filled(value):
            return ""
        if isinstance(value, dict):
            raise ValueError(f"column {column} holds several fields; choose one, as in {column}.{next(iter(value))}")
        if isinstance(value, list | bytes):
            raise ValueError(f"column {column} holds a {type(value).__name__}, not one text or number")
    written = str(value)
    if len(written) > MAX_CELL_CHARS:
        raise Unusable("too long", f"column {column} holds {len(written):,} characters, over {MAX_CELL_CHARS:,}")
    written.encode()  # a lone surrogate would otherwise fail in the tokenizer, after the model has loaded
    return written.replace("\r\n", "\n")


def listed(value: Any) -> list[Any]:
    """The items of a list, or a single value as a list."""
    return value if isinstance(value, list) else [value]


def structure(value: Any) -> Any:
    """A list or mapping that was saved into a table's cell, as JSON or by pandas. Anything else is unchanged."""
    if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "{}") and len(value) <= MAX_CELL_CHARS:
        for parse in (json.loads, ast.literal_eval):
            try:
                return parsed if isinstance(parsed := parse(value), list | dict) else value
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return value


def as_json(value: Any) -> Any:
    """A cell as JSON can hold it: a date becomes text, and bytes and NaN become None."""
    if isinstance(value, Number) and len(value) < 1000:
        return int(value) if value.lstrip("-").isdigit() else float(value)
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    if isinstance(value, bytes) or value != value:
        return None
    return value if value is None or isinstance(value, int | float) else str(value)
