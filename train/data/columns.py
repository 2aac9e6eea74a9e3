"""Turn a source's rows, whatever their shape, into questions, gold answers and responses."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from train.data.cells import Number, filled, listed, named_cells, text
from train.data.chats import spoken, with_chats_opened
from train.data.choices import Choices, Reading, choices_of, reading_of, shows_letter
from train.data.golds import bare_gold, gold_text, one_spelling
from train.data.layout import NONE, Layout, columns_of, described, find_layout, missing
from train.data.names import plain
from train.data.responses import responses_of, status_columns
from train.data.sources import Source, read_source
from train.data.tables import check_decimal_mark, check_not_an_error, check_not_converted
from train.errors import RunError
from train.runtime.store import Row
from train.settings import Columns
from tts.answers import find_answer
from tts.grade import is_correct

_PROBLEM_FIELDS = ["question", "context", "choices", "answer", "group"]
_LETTER = re.compile(r"(?:\\text\w*\{)?\(?([A-Ja-j])\)?\}?")
_RARE = 0.05  # of a source's rows; a fault in more of them means a wrong column

Before = TypeVar("Before")
After = TypeVar("After")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Problem:
    cells: Row
    question: str
    gold: str  # as the file gives it
    choices: Choices | None


class RowReader:
    """Reads several sources under one `data.columns`, each of which must fit at least one of them."""

    def __init__(self, columns: Columns) -> None:
        self._spellings = frozenset(name for _, names in columns for name in names)
        self._chosen = {field: list(map(plain, names)) for field, names in columns if names}
        self._unmatched = {field for field, names in self._chosen.items() if names != NONE}
        self._seen: dict[str, None] = {}

    def read(self, source: Source, with_responses: bool = False, needs_gold: bool = True) -> list[Row]:
        """Rows of `question` and `gold`, and `group` where there is one. A gold that is not needed may be "".

        With responses there is a row for each, which also has `response` and `finished`; and `gold_text`, if the
        response gives the right option by its text and not by its letter.
        """
        kept = [(place, row) for place, row in source.rows if any(map(filled, row.values()))]
        if empty := len(source.rows) - len(kept):
            log.warning("%s: skipped %d empty rows", source.name, empty)
        if not kept:
            raise RunError(f"{source.name} has no rows")
        rows = [(place, with_chats_opened(named_cells(row, self._spellings))) for place, row in kept]
        layout = self._layout(source, columns_of([row for _, row in rows]), with_responses, needs_gold)
        # Solutions that stand in for responses are their own golds, which they need not state.
        needs_gold = needs_gold and layout["answer"] != layout.get("response")
        problems = _each(source, rows, lambda row: _problem(row, layout, source, needs_gold))
        reading = _reading(source, layout, [problem for _, problem in problems])
        read = _each(source, problems, lambda problem: _rows(problem, layout, source, reading, needs_gold))
        if self._chosen.get("choices") != NONE:
            _check_letters(source, [(place, rows[0]) for place, rows in read if rows])
        if without := sum(not rows for _, rows in read):
            log.warning("%s: skipped %d rows whose list of responses is empty", source.name, without)
        return [row for _, rows in read for row in rows]

    def check_all_matched(self) -> None:
        """Refuse a setting that named a column which no source had."""
        for field in sorted(self._unmatched):
            found = f"the columns are {', '.join(self._seen)}" if self._seen else "presets take no column settings"
            raise RunError(f"data.columns.{field}={','.join(self._chosen[field])}: no such column was read; {found}")

    def _layout(self, source: Source, columns: dict[str, list[Any]], with_responses: bool, needs_gold: bool) -> Layout:
        fields = _PROBLEM_FIELDS + ["response", "reasoning"] * with_responses
        chosen = {}
        if not source.preset:
            self._seen |= dict.fromkeys(columns)
            chosen = {field: n for field, n in self._chosen.items() if n == NONE or set(n) <= set(columns)}
        layout = find_layout(source.name, columns, chosen, fields)
        for field, names in layout.items():
            # A chat's turn also answers to the name of its field.
            is_turn = self._chosen.get(field) == [field] and "".join(names).endswith((".user", ".assistant", field))
            if field in chosen or is_turn:
                self._unmatched.discard(field)
            if not names and field in ("question", "response", "answer" if needs_gold else None):
                raise missing(source.name, field, self._chosen.get(field), columns)
        layout |= {"finished": status_columns(columns)} if with_responses else {}
        log.info("%s: %s", source.name, described(layout, columns))
        if earlier := columns.get(layout["question"][0].removesuffix("user") + "earlier_turns"):
            log.warning("%s: %d chats have earlier turns, which the model is not shown", source.name, len(earlier))
        return layout


def read_traces(key: str, name: str, needs_gold: bool = True) -> list[Row]:
    """A file of traces whose columns have the usual names."""
    reader = RowReader(Columns(question=(), answer=(), response=(), reasoning=()))
    return reader.read(read_source(key, name, "train"), with_responses=True, needs_gold=needs_gold)


def _each(
    source: Source, rows: list[tuple[str, Before]], convert: Callable[[Before], After]
) -> list[tuple[str, After]]:
    converted, faults = [], []
    for place, row in rows:
        try:
            converted.append((place, convert(row)))
        except ValueError as error:
            faults.append(f"{place}: {error}")
    # MATH has a few solutions with an empty box.
    if faults and not (source.on_hub and len(faults) <= _RARE * len(rows)):
        others = f" ({len(faults)} of {len(rows)} rows are unusable)" if len(faults) > 1 else ""
        raise RunError(f"{source.name}, {faults[0]}{others}")
    if faults:
        log.warning("%s: skipped %d unusable rows, such as %s", source.name, len(faults), faults[0])
    return converted


def _problem(row: Row, layout: Layout, source: Source, needs_gold: bool) -> _Problem:
    question = " ".join(text(spoken(row.get(name)), name).strip() for name in layout["question"]).strip()
    gold = " ".join(gold_text(row.get(name), name) for name in layout["answer"]).strip()
    for field, value in [("question", question), *[("answer", gold)] * needs_gold]:
        if not value:
            raise ValueError(f"the {field} (column {','.join(layout[field])}) is empty")
    check_not_an_error(question, "question")
    passages = [text(part, name).strip() for name in layout["context"] for part in listed(row.get(name))]
    for passage in passages:
        check_not_an_error(passage, "context")
    question = "\n\n".join([*(passage for passage in passages if passage not in question), question])
    choices = choices_of(question, gold, {name: row.get(name) for name in layout["choices"]})
    for option in choices.options if choices and source.separator else []:
        check_not_converted(option.text, question, "option")
    return _Problem(row, question, gold, choices)


def _reading(source: Source, layout: Layout, problems: list[_Problem]) -> Reading:
    golds = [(p.gold, p.choices.options) for p in problems if p.choices and p.gold and not p.choices.right]
    cells = [item for problem in problems for name in layout["answer"] for item in listed(problem.cells.get(name))]
    return reading_of(source.name, golds, are_numbers=all(isinstance(cell, Number | int) for cell in cells))


def _rows(problem: _Problem, layout: Layout, source: Source, reading: Reading, needs_gold: bool) -> list[Row]:
    choices, right = problem.choices, None
    if choices and problem.gold:
        right = choices.right or reading(problem.gold, choices.options)
        if right is None and needs_gold:
            raise ValueError(
                f"the answer {problem.gold[:40]!r} is not one of the options in {','.join(layout['choices'])}"
            )
    gold = right.label if right else "" if choices else _open_gold(problem, layout, source, needs_gold)
    row: Row = {"question": choices.question if choices else problem.question, "gold": gold}
    parts = [text(part, name).strip() for name in layout["group"] for part in listed(problem.cells.get(name))]
    if group := " ".join(filter(None, parts)):
        row["group"] = group
    if "response" not in layout:
        return [row]
    traces = [row | response for response in responses_of(problem.cells, layout)]
    for trace in traces if choices and right else []:
        given = find_answer(trace["response"])
        if given and _LETTER.fullmatch(given.text):
            if choices and choices.right:
                raise ValueError("its response picks a letter, but the order in which it saw the options is unknown")
        elif given and right and right.label.isalpha() and is_correct(trace["response"], right.text):
            trace["gold_text"] = right.text
    return traces


def _open_gold(problem: _Problem, layout: Layout, source: Source, needs_gold: bool) -> str:
    try:
        gold = bare_gold(problem.gold, ",".join(layout["answer"]))
        if not gold:
            raise ValueError(f"the answer (column {','.join(layout['answer'])}) is empty")
    except ValueError:
        if needs_gold:
            raise
        return ""
    check_not_an_error(gold, "answer")
    if source.separator:
        check_not_converted(gold, problem.question, "answer")
        check_decimal_mark(gold, source.separator)
    return one_spelling(gold)


def _check_letters(source: Source, rows: list[tuple[str, Row]]) -> None:
    """A model that is not shown the choices scores at chance, which looks like a result."""
    letters = [(place, row, match[1]) for place, row in rows if (match := _LETTER.fullmatch(row["gold"]))]
    if len(letters) < max(len(rows), 2):
        letters = [entry for entry in letters if entry[2].isupper()]  # among other answers, e and i are numbers
    blind = [(place, letter) for place, row, letter in letters if not shows_letter(row["question"], letter)]
    if not blind:
        return
    fault = f"{source.name}, {blind[0][0]}: the answer is the letter {blind[0][1]}, but the question shows no choices"
    if len(blind) > _RARE * len(rows):
        raise RunError(f"{fault}; set data.columns.choices to their column, or to none if the letter is the answer")
    log.warning("%s (%d such rows)", fault, len(blind))
