"""Read the rows of a JSON or JSON Lines file, each with its line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from train.data.cells import Number, Unusable, plain
from train.data.layouts import FAMILIAR, USUAL
from train.store.files import Row

# Not through Arrow, which needs one type for a column and rounds long numbers.
_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None)
_NOT_SPACE = re.compile(r"[^\s\ufeff]")  # files joined by `cat` keep their byte-order marks
_USUAL_KEYS = ("data", "rows", "examples")


def json_rows(text: str, split: str) -> list[tuple[str, Row | Unusable]]:
    """Objects one after another, in an array, or under a key. Of several keys, `split` is taken."""
    values = list(_values(text, 0))
    if len(values) == 1:
        start, whole = values[0]
        if isinstance(whole, list):
            values = list(_values(text, start + 1, closing="]"))
        elif isinstance(whole, dict) and (key := _key_of_rows(whole, split)):
            members = list(_values(text, start + 1, closing="}"))
            starts = {name: start for (_, name), (start, _) in zip(members[::2], members[1::2], strict=True)}
            values = list(_values(text, starts[key] + 1, closing="]"))
        elif isinstance(whole, dict) and (by_column := _transposed(whole)):
            values = [(start, row) for row in by_column]
        elif isinstance(whole, dict) and _is_keyed_by_id(whole):
            values = list(_values(text, start + 1, closing="}"))[1::2]
    rows, line, counted = [], 1, 0
    for start, row in values:
        line, counted = line + text.count("\n", counted, start), start
        rows.append((f"line {line}", row))
    if len({place for place, _ in rows}) < len(rows):
        rows = [(f"{place}, row {number}", row) for number, (place, row) in enumerate(rows, start=1)]
    no_object = Unusable("malformed", "it is not a JSON object")
    return [(place, row if isinstance(row, dict | Unusable) else no_object) for place, row in rows]


def _values(text: str, position: int, closing: str | None = None) -> Iterator[tuple[int, Any]]:
    """Each value with its offset: to the end of the text, or inside a container that is known to be well formed."""
    whole = torn = 0
    while (first := _NOT_SPACE.search(text, position)) and first[0] != closing:
        start = first.start()
        if closing and text[start] in ",:":
            position = start + 1
            continue
        try:
            value, position = _DECODER.raw_decode(text, start)
            whole += 1
        except json.JSONDecodeError as error:
            fault = f"{error.msg}; expected one JSON object per line, or one array of them"
            position, torn = text.find("\n{", start) + 1 or len(text), torn + 1
            # In JSON Lines, a torn line costs only itself.
            if text[start] == "[" or text.count("\n", start, position) > 2 or torn > whole + 100:
                line = text.count("\n", 0, start) + 1 if whole or torn > 1 else error.lineno
                raise ValueError(f"line {line}: {fault}") from error
            value = Unusable("malformed", fault)
        yield start, value


def _key_of_rows(whole: Row, split: str) -> str | None:
    keys = [key for key, value in whole.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    with_questions = [key for key in keys if set(map(plain, whole[key][0])) & set(USUAL["question"])]
    if len(FAMILIAR & set(map(plain, whole))) > (1 if with_questions else 0):
        return None  # a file of one row
    keys = with_questions or keys
    chosen = keys if len(keys) == 1 else [key for key in (split, *_USUAL_KEYS) if key in keys]
    if keys and not chosen:
        raise ValueError(f"it has rows under each of {', '.join(keys)}; keep one, or name one {split}")
    return chosen[0] if chosen else None


def _transposed(whole: Row) -> list[Row]:
    """Columns as lists, or as pandas saves them by default."""
    columns = [dict(enumerate(column)) if isinstance(column, list) else column for column in whole.values()]
    aligned = all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns)
    if not (aligned and len(columns) > 1 and set(map(plain, whole)) & set(USUAL["question"])):
        return []
    if any(isinstance(cell, dict) and "role" in cell for column in columns for cell in column.values()):
        return []  # one row of chats
    return [{name: column[index] for name, column in zip(whole, columns, strict=True)} for index in columns[0]]


def _is_keyed_by_id(whole: Row) -> bool:
    return all(isinstance(row, dict) for row in whole.values()) and not FAMILIAR & set(map(plain, whole))
