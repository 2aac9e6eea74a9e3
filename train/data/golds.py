"""The bare gold answer in a cell, which may hold a list or a worked solution."""

import re
import unicodedata
from typing import Any

from train.data.cells import listed, structure, text
from tts.grading.answers import last_box
from tts.grading.grade import gold_answer

MAX_GOLD_CHARS = 300

_ANNOUNCED = re.compile(r".*(?:\banswer(?: is\b:?|\**:)|<answer>)[\s*]*(.+?)(?:\.\s|\n|</answer>|\Z)", re.I | re.DOTALL)
_WORD = re.compile(r"\\[a-z]+\s*\{[^{}]*\}|\\[A-Za-z]+|([A-Za-z]{3,})")  # the group leaves out LaTeX
_SENTENCE_OR_SUM = re.compile(r"[a-z\d)$][.!?](?:\s+[A-Z]|\s*\Z)|\d ?[-+*/x×] ?\$?\d+ ?= ?\$?\d|=.*\n")
_NUMBER_AND_UNIT = re.compile(r"-?\$?\d[\d,.]*(?!.*(?:illion|thousand|hundred|squared|cubed|\bpi\b))(?: [A-Za-z]{2,})+")


def gold_text(value: Any, column: str) -> str:
    """The cell as text. A list is an answer in several parts, such as all the roots."""
    if isinstance(value, str) and value.startswith(("['", '["')):  # [2, 5] is an interval
        value = structure(value)
    parts = [text(part, column) for part in listed(value)]
    if len(set(parts)) < 2:
        return parts[0] if parts else ""
    if any(map(_words, parts)):
        raise ValueError(f"column {column} holds a list of texts, which may be alternatives or parts; keep one answer")
    return ", ".join(part.strip() for part in parts)


def bare_gold(cell: str, column: str) -> str:
    """What a box holds, or what follows `####` or "the answer is"; or else the cell, unless it is a solution."""
    gold, boxed = gold_answer(cell), last_box(cell) is not None
    if not boxed and (announced := _ANNOUNCED.match(gold)):
        gold = announced[1].strip(" *").removesuffix(".").strip(" *")
        gold = re.sub(r"\A\$+((?:\\.|[^$\\])+)\$+\Z", r"\1", gold)
        gold = gold.split()[0] if _NUMBER_AND_UNIT.fullmatch(gold) else gold
    if len(gold) > MAX_GOLD_CHARS or "\\boxed" in gold or (not boxed and _is_worked(gold)):
        raise ValueError(f'column {column} holds a text with no \\boxed{{}}, #### or "the answer is" in it')
    return gold


def one_spelling(gold: str) -> str:
    """A number without what exports add to it: full-width digits, spaces between thousands, and a `.0`."""
    if re.fullmatch(r"[－０-９．]+", gold):
        gold = unicodedata.normalize("NFKC", gold)
    if re.fullmatch(r"-?\d{1,3}(?:[\xa0\u202f]\d{3})+(?:\.\d+)?", gold):
        gold = "".join(gold.split())
    return re.sub(r"\A(-?\d+)\.0+\Z", r"\1", gold)


def _is_worked(gold: str) -> bool:
    """Prose about numbers, which no response's answer would equal."""
    return any(map(str.isdigit, gold)) and _words(gold) > (2 if _SENTENCE_OR_SUM.search(gold) else 7)


def _words(written: str) -> int:
    return sum(map(bool, _WORD.findall(written)))
