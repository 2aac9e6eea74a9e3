"""The bare gold answer in a cell, which may hold a list or a worked solution."""

import re
from typing import Any

from train.data.cells import structure, text
from tts.grading.answers import last_box
from tts.grading.grade import gold_answer
from tts.grading.notation import folded
from tts.text.numbers import number_value

MAX_GOLD_CHARS = 300

# The group holds a word that is not LaTeX, or three letters of a script that has no spaces.
_WORD = re.compile(r"\\[a-z]+\s*(?:\{[^{}]*\})+|\\[A-Za-z]+|([A-Za-z]{3,}|[^\W\d\x00-\u024f]{3})")
_WORKING = re.compile(r"[a-z\d)$][.!?]\s+[A-Z]|\d ?[-+*/x×] ?\$?\d+ ?= ?\$?\d|=[^\\\n]*\n|[。।].")


def gold_text(value: Any, column: str) -> str:
    """The cell as text. A list is an answer in several parts, such as all the roots."""
    if isinstance(value, str) and value.startswith(("['", '["')):  # [2, 5] is an interval
        value = structure(value)
    if not isinstance(value, list) or len(value) < 2:
        return text(value, column)
    if [type(part) is str for part in value] == [True, False]:
        values = [number_value(str(part)) for part in value]
        if None in values or values[0] == values[1]:
            return text(value[0], column)  # one answer, as text and as its value
    parts = [text(part, column).strip() for part in value]
    has_words = any(map(_words, parts))
    if len(set(parts)) == 1 and (has_words or column.endswith("answers")):
        return parts[0]  # as each of several people gave it
    if has_words:
        raise ValueError(f"column {column} holds a list of texts, which may be alternatives or parts; keep one answer")
    return ", ".join(parts)


def bare_gold(cell: str, column: str) -> str:
    """What a box holds, or what follows `####` or "the answer is"; or else the cell, unless it is a solution."""
    if cell.isascii() and cell.isdigit() and len(cell) <= MAX_GOLD_CHARS:
        return cell
    gold = gold_answer(cell)
    if not gold:
        raise ValueError(f"the answer (column {column}) is empty")
    if len(gold) > MAX_GOLD_CHARS or "\\boxed" in gold or (_is_worked(gold) and not last_box(cell)):
        raise ValueError(f'column {column} holds a text with no \\boxed{{}}, #### or "the answer is" in it')
    return gold


def one_spelling(gold: str) -> str:
    """A number without what exports add to it: full-width digits, spaces between thousands, and a `.0`."""
    if gold.isascii() and "." not in gold:
        return gold
    if re.fullmatch(r"[－０-９．]+|-?\d{1,3}(?:[\xa0\u202f]\d{3})+(?:\.\d+)?", gold):
        gold = "".join(folded(gold).split())
    return re.sub(r"\A(-?\d+)\.0+\Z", r"\1", gold)


def _is_worked(gold: str) -> bool:
    """Prose about numbers, which no response's answer would equal. A formula may be followed by its conditions."""
    if not any(map(str.isdigit, gold)) or (words := _words(gold)) <= 2:
        return False
    return bool(_WORKING.search(gold)) or (
        not re.match(r"[$\\]|\w(?:\(\w\))? ?=", gold) and (words > 7 or gold[-1] in ".。")
    )


def _words(written: str) -> int:
    return sum(map(bool, _WORD.findall(written)))
