"""Decide whether a response gives the gold answer."""

import re
from enum import StrEnum
from fractions import Fraction

from tts.answers import last_box
from tts.markers import GivenMarkers
from tts.responses import final_answer
from tts.symbolic import symbolically_equal

MAX_ANSWER_CHARS = 1000  # longer answers are compared as text only

_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_DECORATION = re.compile(r"\\?[$%]|[€£°]|\^\{?\\circ\}?|\\(?:left|right)(?![a-z])|\\displaystyle|(?<!\\)\\[!,; ]")
_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\s*\{([^{}]*)\}")
_WITH_UNIT = re.compile(r"([-+]?[\d.,]+)\s+([A-Za-z]{2,}(?:[ /][A-Za-z]+){0,3})(?:\^\{?[23]\}?)?")
_NOT_A_UNIT = re.compile(r"\b(?:pi|or|and|to|sqrt|squared|cubed|hundred|thousand|[mb]illion|[ap]m|xy|ab)\b", re.I)
_IDLE_SPACE = re.compile(r"(?<!\d) | (?!\d)")  # 1 1/2 is not 11/2
_HALF_OF_DAY = re.compile(r"\d ?([ap])\.?m\b", re.I)
_CHOICE = re.compile(r"\(?([A-J])(?:[).:](?:\s.*)?)?", re.DOTALL)


class Verdict(StrEnum):
    CORRECT = "correct"
    WRONG = "wrong"
    NO_ANSWER = "no_answer"
    TIMEOUT = "timeout"


def is_correct(response: str, gold: str | float, markers: GivenMarkers = None) -> bool:
    """Whether the final answer of `response` equals `gold`. Bounded in time, and safe in any thread."""
    return grade(response, gold, markers) is Verdict.CORRECT


def grade(response: str, gold: str | float, markers: GivenMarkers = None) -> Verdict:
    answer = final_answer(response, markers)
    return Verdict.NO_ANSWER if answer is None else compare(answer, gold_answer(gold))


def gold_answer(gold: str | float) -> str:
    """The bare answer in a gold cell, which may be a worked solution that ends in `####` or a box."""
    text = str(gold)
    if box := last_box(text):
        return box.text
    return text.rpartition("####")[2].strip()


def compare(answer: str, gold: str) -> Verdict:
    """Compare two bare answers: as text, then as numbers, and only then symbolically."""
    answer, gold = _undecorated(answer), _undecorated(gold)
    equal: bool | None
    if _IDLE_SPACE.sub("", _words(answer)) == _IDLE_SPACE.sub("", _words(gold)):
        equal = True
    elif {half.lower() for text in (answer, gold) for half in _HALF_OF_DAY.findall(_words(text))} == {"a", "p"}:
        equal = False  # math-verify takes both for units
    elif gold.lower() in ("yes", "no", "true", "false"):
        equal = _words(answer).lower() == gold.lower()
    elif max(len(answer), len(gold)) > MAX_ANSWER_CHARS:
        equal = False
    elif re.fullmatch(r"\(?[A-J]\)?", _words(gold)):
        choice = _CHOICE.fullmatch(_words(answer))
        equal = choice is not None and choice[1] == _words(gold).strip("()")
    elif (value := _number(answer)) is not None and (gold_value := _number(gold)) is not None:
        # A gold such as 0.30000000000000004 went through a float; whole numbers must match exactly.
        whole = value.denominator == gold_value.denominator == 1
        equal = abs(value - gold_value) <= (0 if whole else abs(gold_value) / 10**12)
    else:
        equal = symbolically_equal(answer, gold)
    return Verdict.TIMEOUT if equal is None else Verdict.CORRECT if equal else Verdict.WRONG


def _undecorated(answer: str) -> str:
    # Also works around math-verify, which cannot parse `50\%` under the ANTLR version that Hydra pins.
    return _DECORATION.sub("", answer.replace("{,}", ",").replace("−", "-")).strip().removesuffix(".")


def _words(answer: str) -> str:
    return " ".join(_TEXT.sub(r" \1", answer).split())


def _number(answer: str) -> Fraction | None:
    text = _words(answer)
    if (with_unit := _WITH_UNIT.fullmatch(text)) and not _NOT_A_UNIT.search(with_unit[2]):
        text = with_unit[1]
    if _GROUPED_NUMBER.fullmatch(text):
        text = text.replace(",", "")
    return Fraction(text) if _PLAIN_NUMBER.fullmatch(text) else None
