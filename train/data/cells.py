"""A row as named cells, and a cell as text."""

import ast
import json
from dataclasses import dataclass
from typing import Any

from train.data.names import plain
from train.store.files import Row


class Number(str):
    """A JSON number as it was written, so that none of its digits is rounded."""


@dataclass(frozen=True)
class Unreadable:
    """In place of a cell whose fault matters only if its column is used."""

    cause: str


def named_cells(row: Row, exact: frozenset[str], prefix: str = "") -> Row:
    """The cells by their plain names, nested ones also as `outer.inner`. Of two spellings, one in `exact` wins."""
    cells: Row = {}
    spelled: dict[str, str] = {}
    for key, value in row.items():
        spelling = f"{prefix}{key}"
        name = plain(spelling)
        if spelled.get(name) in exact:
            continue
        if spelling not in exact and filled(cells.get(name)) and cells[name] != value:
            if not filled(value):
                continue
            both = f"{spelled.get(name, name)!r} and {spelling!r}"
            value = Unreadable(f"the columns {both} differ; remove one, or name one exactly in data.columns")
        cells[name], spelled[name] = value, spelling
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
    if isinstance(value, Unreadable):
        raise ValueError(value.cause)
    if not filled(value):
        return ""
    if isinstance(value, dict):
        raise ValueError(f"column {column} holds several fields; choose one, as in {column}.{next(iter(value))}")
    if isinstance(value, list | bytes):
        raise ValueError(f"column {column} holds a {type(value).__name__}, not one text or number")
    written = str(value)
    written.encode()  # a lone surrogate would otherwise fail in the tokenizer, after the model has loaded
    return written.replace("\r\n", "\n")


def listed(value: Any) -> list[Any]:
    """The items of a list, or a single value as a list."""
    return value if isinstance(value, list) else [value]


def structure(value: Any) -> Any:
    """A list or mapping that was saved into a table's cell, as JSON or by pandas. Anything else is unchanged."""
    if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "{}"):
        for parse in (json.loads, ast.literal_eval):
            try:
                return parsed if isinstance(parsed := parse(value), list | dict) else value
            except (ValueError, SyntaxError, TypeError, RecursionError):
                continue
    return value
