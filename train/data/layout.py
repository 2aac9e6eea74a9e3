"""Decide which columns of a source hold the question, the options, the gold answer and the responses."""

import logging
import re
from typing import Any

from train.data.cells import Number, filled, listed
from train.data.choices import holds_options
from train.data.names import CHAT_PARTS, CHATS, OPTION_COLUMN, USUAL, WRONG_OPTION_COLUMN
from train.errors import RunError
from train.store.files import Row

NONE = ["none"]  # in data.columns: read no such column
Layout = dict[str, list[str]]  # a field -> its columns

_LETTER = re.compile(r"\(?[A-Za-z](?:[).:].*)?")

log = logging.getLogger(__name__)


def columns_of(rows: list[Row]) -> dict[str, list[Any]]:
    """Every column, with those of its cells that are filled."""
    columns: dict[str, list[Any]] = {}
    for row in rows:
        for name, value in row.items():
            columns.setdefault(name, []).extend([value] if filled(value) else [])
    return columns


def find_layout(source: str, columns: dict[str, list[Any]], chosen: Layout, fields: list[str]) -> Layout:
    """The `chosen` columns, and the usual ones for the other `fields`. A field that has none maps to []."""
    used = {name: values for name, values in columns.items() if values}
    layout = {field: [] if names == NONE else names for field, names in chosen.items() if field in fields}
    question = layout.setdefault("question", _usual("question", used))
    # What belongs to a nested question sits beside it or inside it.
    homes = ["", *(f"{home}." for name in question for home in (name, name.rpartition(".")[0]))]
    beside = {name: values for name, values in used.items() if name[: name.rfind(".") + 1] in homes}
    options = {name: values for name, values in beside.items() if any(map(holds_options, values))}
    choices = layout.get("choices", _usual("choices", options) or _option_columns(options))
    answer = layout.setdefault("answer", _answer(used, bool(choices)))
    layout.setdefault("choices", choices if _offer_the_golds(choices, answer, used) else [])
    for field in fields:
        # A column that was chosen for one field, or a reasoning nested in some other object, is not guessed.
        free = {name: values for name, values in used.items() if not any(name in names for names in layout.values())}
        near = {name: values for name, values in free.items() if name in beside or name.partition(".")[0] in CHATS}
        replies = {name: values for name, values in free.items() if name != "choices" or name not in options}
        layout.setdefault(field, _usual(field, replies if field == "response" else near))
    if not layout["choices"] and "choices" not in chosen:
        _check_no_positions(source, used, layout)
    if "context" not in chosen and not all(_is_prose(value) for name in layout["context"] for value in used[name]):
        name = layout["context"].pop()
        log.warning("%s: ignored %s, which is not text; to show a part of it, set data.columns.context", source, name)
    if layout.get("response") == [] and _only_solutions(used, layout):
        log.info("%s has no responses, so its solutions stand in for them", source)
        layout["response"] = ["solution"]
    return {field: layout[field] for field in fields}


def missing(source: str, field: str, wanted: list[str] | None, columns: dict[str, list[Any]]) -> RunError:
    """The error for a field that no column supplies."""
    if any(name.count("_") > 5 and "." not in name[:-1] for name in columns):
        return RunError(f"{source} has no {field} column, and seems to have no header; add a line of column names")
    lacks = f"no column {','.join(wanted)}" if wanted else f"no {field} column"
    empty = [name for name in USUAL[field] if name in columns]
    lacks += f" ({empty[0]} is empty, or holds something else)" if empty else ""
    shown = sorted(columns, key=lambda name: name.count("."))[:40]  # a nested mapping may have a key for each token
    return RunError(f"{source} has {lacks}; set data.columns.{field} to one of: {', '.join(shown)}")


def described(layout: Layout, columns: dict[str, list[Any]]) -> str:
    """Which columns are read, and which are not."""
    read = [name for names in layout.values() for name in names]
    unread = {name for name, values in columns.items() if values and not any(_overlap(name, other) for other in read)}
    ignored = [name for name in columns if name in unread and name.rpartition(".")[0] not in unread]
    uses = ", ".join(f"{field} from {'+'.join(names)}" for field, names in layout.items() if names)
    return f"{uses}; ignored {', '.join(ignored) or 'no column'}"


def _overlap(name: str, other: str) -> bool:
    return f"{name}.".startswith(f"{other}.") or other.startswith(f"{name}.")


def _usual(field: str, columns: dict[str, list[Any]], usual: list[str] | None = None) -> list[str]:
    """A column of a usual name or a chat's turn; failing that, a nested column of such a name."""
    first, *rest = usual or USUAL[field]
    if part := CHAT_PARTS.get(field):
        turns = [f"{chat}.{part}" for chat in CHATS]
        # `messages` outranks every column but the one named for the field; ShareGPT's `conversations` outranks none.
        ahead = 1 if field == "question" else 0
        rest = [*rest[:ahead], *turns[:3], *rest[ahead:], *turns[3:]]
    for names in map(str.split, [first, *rest]):
        if all(name in columns for name in names):
            return names
    nested = ([name] for leaf in [first, *rest] for name in columns if name.endswith(f".{leaf}"))
    return next(nested, [])


def _answer(columns: dict[str, list[Any]], has_choices: bool) -> list[str]:
    # In an evaluation's dump, `correct` and `label` say whether the response was right.
    flags = {"true", "false"} if has_choices else {"true", "false", "0", "1", "correct", "incorrect"}
    golds = {
        name: values
        for name, values in columns.items()
        if name.rpartition(".")[2] not in ("correct", "label") or not {str(value).lower() for value in values} <= flags
    }
    return _usual("answer", golds, sorted(USUAL["answer"], key=lambda name: has_choices and name == "solution"))


def _option_columns(columns: dict[str, list[Any]]) -> list[str]:
    """A run such as `A, B, C` or `option_1, option_2`, or else the wrong answers that go with a right one."""
    runs: dict[tuple[str, bool], dict[int, str]] = {}
    for name in columns:
        if (match := OPTION_COLUMN.fullmatch(name)) and (match["stem"] or match["label"].isalpha()):
            numbered = match["label"].isdigit()
            position = int(match["label"]) if numbered else ord(match["label"]) - ord("a") + 1
            runs.setdefault((match["stem"], numbered), {})[position] = name
    for run in runs.values():
        first = end = 0 if 0 in run else 1
        while end in run:
            end += 1
        if end - first > 1:
            return [run[position] for position in range(first, end)]
    wrong = sorted(filter(WRONG_OPTION_COLUMN.fullmatch, columns))
    return wrong if len(wrong) > 1 or "".join(wrong).endswith("s") else []


def _offer_the_golds(choices: list[str], answer: list[str], columns: dict[str, list[Any]]) -> bool:
    """Columns `a` and `b` may be operands, and `answer_1` a model's attempt. Options are what the golds point to."""
    match = OPTION_COLUMN.fullmatch(choices[0]) if choices else None
    if not (match and match["stem"] in ("", "answer", "ans") and answer):
        return True
    golds = [str(value).strip() for value in columns.get(answer[0], [])]
    values = {str(value).strip() for name in choices for value in columns[name]}
    named = [gold in values or gold in map(str, range(len(choices) + 1)) for gold in golds]
    by_letter = 2 * sum(bool(_LETTER.fullmatch(gold)) for gold in golds) > len(golds)
    by_value = len(choices) > 2 and choices[0][-1] == "a" and 10 * sum(named) >= 9 * len(golds)
    return by_letter or by_value


def _check_no_positions(source: str, columns: dict[str, list[Any]], layout: Layout) -> None:
    """Options under an unknown name, with golds that count into them, would pass for sums with small answers."""
    golds = {str(value) for name in layout["answer"] for value in columns[name]}
    for name, values in columns.items():
        are_lists = all(isinstance(value, list) and len(value) > 1 and _is_prose(value) for value in values)
        if (
            are_lists
            and name not in USUAL["response"] + ["finish_reasons"] + layout.get("response", []) + layout["context"]
        ):
            sizes = set(map(len, values))
            if len(sizes) == 1 < len(golds) and golds <= set(map(str, range(max(sizes) + 1))):
                mend = f"set data.columns.choices={name} if they are, or else data.columns.choices=none"
                raise RunError(f"{source}: the answers may be positions in the column {name}; {mend}")


def _is_prose(value: Any) -> bool:
    return all(isinstance(item, str) and not isinstance(item, Number) for item in listed(value))


def _only_solutions(columns: dict[str, list[Any]], layout: Layout) -> bool:
    """As in ST-ICL's exemplars: `solution` is worked, and no other column could be the response."""
    read = [name for field, names in layout.items() if field != "answer" for name in names]
    wordy = [
        name
        for name, values in columns.items()
        if name not in read and 2 * sum(str(value).count(" ") > 3 for value in values) > len(values)
    ]
    return wordy == ["solution"]
