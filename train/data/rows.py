"""Read each row under its source's layout, and name the line of one that cannot be read."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from train.data.cells import Number, listed, text
from train.data.chats import spoken
from train.data.choices import Choices, Reading, choices_of, reading_of, shows_letter
from train.data.golds import bare_gold, gold_text, one_spelling
from train.data.layout import Layout
from train.data.responses import responses_of
from train.data.sources import Source
from train.data.tables import (
    check_not_an_error,
    check_not_converted,
    check_not_negative,
    check_number_format,
    is_meant,
    is_missing,
    may_hide_negatives,
)
from train.errors import RunError
from train.store.files import Row
from tts.grading.answers import find_answer
from tts.grading.grade import is_correct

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


def converted(
    source: Source, rows: list[tuple[str, Row]], layout: Layout, needs_gold: bool, expects_choices: bool
) -> list[Row]:
    """A problem for each row, or a trace for each response. `expects_choices` holds for golds that are letters."""
    # Solutions that stand in for responses are their own golds, which they need not state.
    needs_gold = needs_gold and layout["answer"] != layout.get("response")
    problems = _each(source, rows, lambda row: _problem(row, layout, source, needs_gold))
    reading = _reading(source, layout, [problem for _, problem in problems])
    read = _each(source, problems, lambda problem: _rows(problem, layout, source, reading, needs_gold))
    if source.separator and may_hide_negatives([problem.gold for _, problem in problems]):
        unexplained = [(place, p.gold) for place, p in problems if not (p.choices or is_meant(p.gold, p.question))]
        _each(source, unexplained, check_not_negative)
    if expects_choices:
        _check_letters(source, [(place, rows[0]) for place, rows in read if rows])
    if without := sum(not rows for _, rows in read):
        log.warning("%s: skipped %d rows whose list of responses is empty", source.name, without)
    return [row for _, rows in read for row in rows]


def _each(
    source: Source, rows: list[tuple[str, Before]], convert: Callable[[Before], After]
) -> list[tuple[str, After]]:
    results, faults = [], []
    for place, row in rows:
        try:
            results.append((place, convert(row)))
        except ValueError as error:
            faults.append(f"{place}: {error}")
    # MATH has a few solutions with an empty box.
    if faults and not (source.on_hub and len(faults) <= _RARE * len(rows)):
        others = f" ({len(faults)} of {len(rows)} rows are unusable)" if len(faults) > 1 else ""
        raise RunError(f"{source.name}, {faults[0]}{others}")
    if faults:
        log.warning("%s: skipped %d unusable rows, such as %s", source.name, len(faults), faults[0])
    return results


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
    question = "\n\n".join([*(part for part in passages if part not in question and not is_missing(part)), question])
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
    # A spreadsheet rewrites whole cells, never what a box or a solution holds.
    if gold == problem.gold and not is_meant(gold, problem.question):
        check_not_an_error(gold, "answer")
        if source.separator:
            check_not_converted(gold, problem.question, "answer")
    if source.separator:
        check_number_format(gold, source.separator)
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
