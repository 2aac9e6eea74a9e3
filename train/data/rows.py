"""Read one row under its source's layout, as a problem or as a trace for each of its responses."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from train.data import tables
from train.data.cells import Number, Unusable, filled, listed, structure, text
from train.data.chats import EARLIER_TURNS, NEEDS_PICTURE, TOOL_CALLS, generations, spoken, thought
from train.data.choices import (
    LETTER,
    Choices,
    Option,
    choices_of,
    option_with_value,
    options_in,
    reading_of,
    shows_letter,
)
from train.data.golds import bare_gold, gold_text, one_spelling
from train.data.layouts import Layout
from train.data.sources import Source
from train.store.files import Row
from tts.grading.answers import find_answer
from tts.grading.grade import is_correct
from tts.text.markers import find_markers
from tts.text.responses import join_response, visible_text

NO_GOLD = "no usable answer"
# A column -> the values that say that the response was cut off.
CUT_OFF = {
    **dict.fromkeys(("finished", "is_reasoning_complete"), ("false", "0")),
    **dict.fromkeys(("finish_reason", "finish_reasons", "stop_reason"), ("length", "max_tokens")),
}
_PICTURE = re.compile(r"<(?:image|img)(?:[ _]?\d*>| src=)|!\[[^\]\n]{0,80}\]\([^)\s]*[./]")
_TOOL_CALL = re.compile(r"<tool_(?:call|response)>|<\|call\|>|\[TOOL_CALLS\]|<｜tool▁call")


class RowReader:
    """Some cells can be read only in the light of their whole column, so it is given all the `rows` first."""

    def __init__(
        self, source: Source, layout: Layout, rows: list[Row], needs_gold: bool, letters_are_choices: bool
    ) -> None:
        self._source, self._layout, self._needs_gold = source, layout, needs_gold
        self._letters_are_choices = letters_are_choices
        self._gold_column = ",".join(layout["answer"])
        cells = [item for row in rows for name in layout["answer"] for item in listed(row.get(name))]
        golds = [str(cell).strip() for cell in cells if filled(cell)]
        self._all_letters = len(golds) > 1 and all(map(LETTER.fullmatch, golds))
        self._may_hide_negatives = bool(source.separator) and tables.may_hide_negatives(golds)
        offered = []
        for row in rows if layout["choices"] else []:
            with suppress(ValueError):  # raised again when the row is read
                _, gold, choices = self._asked(row)
                offered += [(gold, choices.options)] if gold and choices and not choices.right else []
        self._reading = reading_of(source.name, offered, all(isinstance(cell, Number | int) for cell in cells))
        picks = (self._reading(gold, options) for gold, options in offered)
        self._several_right = any(pick and pick.is_several for pick in picks)

    def read(self, row: Row) -> list[Row]:
        """The fields of the row's problem, or of its traces. A ValueError says why it has none."""
        question, cell, choices = self._asked(row)
        try:
            gold, right = self._gold(question, cell, choices)
        except ValueError as error:
            if self._needs_gold:
                raise Unusable(getattr(error, "reason", NO_GOLD), str(error)) from error
            gold, right = "", None
        group = " ".join(self._texts(row, "group")) or None
        problem: Row = {
            "question": choices.asked(self._several_right) if choices else question,
            "gold": gold,
            "group": group,
        }
        if "response" not in self._layout:
            return [problem]
        traces = [problem | response for response in self._responses(row)]
        if not traces:
            raise Unusable("no response", is_fault=False)
        if gold and (right or options_in(question)):
            return [trace | _gold_as_answered(trace["response"], gold, right, choices) for trace in traces]
        return traces

    def _texts(self, row: Row, field: str) -> list[str]:
        parts = [text(part, name).strip() for name in self._layout[field] for part in listed(row.get(name))]
        return [part for part in parts if part]

    def _asked(self, row: Row) -> tuple[str, str, Choices | None]:
        """The question with its context, the gold as the file gives it, and the options."""
        layout = self._layout
        question = " ".join([text(spoken(row.get(name)), name).strip() for name in layout["question"]]).strip()
        if not question:
            raise Unusable("no question", f"the question (column {','.join(layout['question'])}) is empty")
        tables.check_not_an_error(question, "question")
        if filled(structure(row.get("history"))) and isinstance(structure(row["history"]), list):
            raise Unusable(EARLIER_TURNS, is_fault=False)
        for passage in reversed(self._texts(row, "context")):
            tables.check_not_an_error(passage, "context")
            question = question if passage in question or tables.is_missing(passage) else f"{passage}\n\n{question}"
        if _PICTURE.search(question) or any(_shows_picture(row.get(name)) for name in layout["picture"]):
            raise Unusable(NEEDS_PICTURE, "the question needs a picture, and only text can be read")
        try:
            gold = " ".join([gold_text(row.get(name), name) for name in layout["answer"]]).strip()
        except ValueError as error:
            if self._needs_gold:
                raise Unusable(getattr(error, "reason", NO_GOLD), str(error)) from error
            gold = ""
        if not layout["choices"]:
            return question, gold, None
        choices = choices_of(question, gold, {name: row.get(name) for name in layout["choices"]})
        for option in choices.options if choices and self._source.separator else []:
            tables.check_not_converted(option.text, question, "option")
        return question, gold, choices

    def _gold(self, question: str, cell: str, choices: Choices | None) -> tuple[str, Option | None]:
        if choices and cell:
            if right := choices.right or self._reading(cell, choices.options):
                return right.label, right
            raise ValueError(
                f"the answer {cell[:40]!r} is not one of the options in {','.join(self._layout['choices'])}"
            )
        gold = bare_gold(cell, self._gold_column)
        if gold == cell:  # a spreadsheet rewrites whole cells, never what a box or a solution holds
            tables.check_gold(gold, question, self._source.separator, self._may_hide_negatives)
        if self._source.separator:
            tables.check_number_format(gold, self._source.separator)
        gold = one_spelling(gold)
        if not self._letters_are_choices:
            return gold, None
        if letter := LETTER.fullmatch(gold):
            # A model that is not shown the choices scores at chance. Among other answers, e and i are numbers.
            if (letter[1].isupper() or self._all_letters) and not shows_letter(question, letter[1]):
                mend = "set data.columns.choices to their column, or data.columns.choices=none if it is the answer"
                raise ValueError(f"the answer is the letter {letter[1]}, but the question shows no such choice; {mend}")
            return gold, next((option for option in options_in(question) if option.label == gold), None)
        if not self._source.preset and (right := option_with_value(gold, options_in(question))):
            return f"{right.label}. {gold}", right  # the grader takes either part
        return gold, None

    def _responses(self, row: Row) -> Iterator[Row]:
        layout = self._layout
        names = [*layout["response"], *layout["reasoning"], *layout["finished"]]
        cells = {name: generations(structure(row.get(name)) if name[-1] == "s" else row.get(name)) for name in names}
        count = max(len(cells[name]) for name in layout["response"])
        for name, values in cells.items():
            if count and len(values) not in (0, 1, count):
                raise ValueError(f"it has {count} responses, but {len(values)} entries in column {name}")
        for index in range(count):
            own = {name: values[index % len(values)] if values else None for name, values in cells.items()}
            message = own[layout["response"][0]]
            response = "\n".join(text(spoken(own[name]), name) for name in layout["response"])
            tables.check_not_an_error(response, "response")
            if _TOOL_CALL.search(response) or filled(structure(row.get("tool_calls"))):
                raise Unusable(TOOL_CALLS, is_fault=False)
            reasoning = "\n".join(text(own[name], name) for name in layout["reasoning"]).strip()
            reasoning = reasoning or text(thought(message), layout["response"][0]).strip()
            if reasoning and not find_markers(response) and reasoning not in response:
                response = _with_reasoning(reasoning, response)
            status = own | message if isinstance(message, dict) else own
            is_cut = any(str(status.get(name)).strip().lower() in values for name, values in CUT_OFF.items())
            yield {"response": response, "finished": filled(response) and not is_cut}


def _with_reasoning(reasoning: str, final: str) -> str:
    """Reasoning with no final part stays open, since it was cut off."""
    if markers := find_markers(reasoning):
        reasoning = reasoning.removeprefix(markers.open).removesuffix(markers.close)
    joined = join_response(reasoning, final)
    return joined if filled(final) else joined.rpartition("</think>")[0]


def _gold_as_answered(response: str, gold: str, right: Option | None, choices: Choices | None) -> Row:
    """The gold of a trace whose question shows options, which the response may name by letter or by text."""
    given = find_answer(visible_text(response), "choice")
    if given and LETTER.fullmatch(given.text):
        if choices and choices.right:
            raise ValueError("its response picks a letter, but the order in which it saw the options is unknown")
        if right is None and not re.match(r"\W*[A-J](?![a-z])", gold, re.IGNORECASE):
            raise Unusable(NO_GOLD, f"its response picks a letter, but the answer {gold[:40]!r} is none of the options")
    elif given and right and right.label.isalpha() and not right.is_several and is_correct(response, right.text):
        return {"gold": right.label, "gold_text": right.text}
    return {"gold": right.label} if right else {}


def _shows_picture(cell: Any) -> bool:
    return filled(cell) and not (
        isinstance(cell, str | int) and str(cell).lower() in ("false", "0", "none", "nan", "[]")
    )
