"""Decide whether a response gives the gold answer."""

import re
from enum import StrEnum
from typing import NamedTuple

from tts.grading.answers import Kind, find_answer, solution_answer
from tts.grading.notation import CONJUNCTION, as_words, named_number, normalized, without_unit
from tts.grading.symbolic import symbolically_equal
from tts.text.markers import GivenMarkers
from tts.text.numbers import number_value
from tts.text.responses import visible_text

GRADER_VERSION = 3  # raise it whenever a verdict can change: stored responses are then graded again
MAX_ANSWER_CHARS = 1000  # longer answers are compared as text only

_TRUTHS = {"yes": True, "true": True, "no": False, "false": False}
_IDLE_SPACE = re.compile(r"(?<!\d) | (?!\d)")  # 1 1/2 is not 11/2
_GOLD_CHOICE = re.compile(r"\(?([A-J])\)?|\(([a-j])\)")
_GOLD_WITH_TEXT = re.compile(r"\(?([A-J])(?:\) |\.|: ) ?(?![A-Z](?:\.|\Z))(.+)")
_LETTERS = re.compile(rf"(?i:options? |choices? )?\[?((?:\(?[A-J]\)?(?:[,;&]? ?{CONJUNCTION}? ?)){{2,10}})\]?")
_CHOICE = re.compile(
    r"(?i:(?:option|choice) |选项 ?)?"
    r"[(\[]? ?(?P<letter>[A-Ja-j])(?:(?: ?[)\].:]| [-–—]|[-–—](?=[a-z]{3})| (?=\()| ?选?项)(?P<rest>.*))?"
)
_ANOTHER_CHOICE = re.compile(r"[ ,/]*(?:and |or )?(?:\([A-J]\)|[A-J](?:[),]|\Z))")
_LABEL = re.compile(r"\A\\(?:text|textbf|mathrm)\{\([A-J]\) ?\} ?(?=\S)")  # of the choice whose value follows
_NAME = re.compile(r"[A-Z]{2}|(?=[^\W\d_]{3}|.* [^\W\d_]{3})[^\W\d_]+(?:[ '-][^\W\d_]+)*")  # two small letters multiply
_TIME = re.compile(r"(\d\d?)(?: ?: ?([0-5]\d)(?::([0-5]\d))?)? ?(?:([ap])\.? ?m\.?|o'clock)?", re.IGNORECASE)
_IN_BASE = re.compile(r"\(?(-?\d[\dA-F.]*)\)?(?: ?_ ?\{? ?\(?(\w+)\)? ?\}?| \(?base[ -](\w+)\)?)?")
_E_NOTATION = re.compile(r"(?<![\w.])(\d+\.?\d*)[eE]\+?(-?\d+)")
_MATRIX = re.compile(r"\\begin\{[pb]matrix\}(.*?)\\end\{[pb]matrix\}")
_EULER = re.compile(r"(?<![A-Za-z])e(?![A-Za-z])")


class Verdict(StrEnum):
    """What grading found. Only CORRECT counts as right."""

    CORRECT = "correct"
    WRONG = "wrong"
    NO_ANSWER = "no_answer"
    TIMEOUT = "timeout"


class Judgement(NamedTuple):
    """The answer that was read from a response, its verdict, and the rule that found it."""

    answer: str | None
    verdict: Verdict
    rule: str | None


def is_correct(response: str, gold: str | float, markers: GivenMarkers = None) -> bool:
    """Whether the final answer of `response` equals `gold`. Bounded in time, and safe in any thread.

    `markers` open and close the reasoning; give them only if they are of no known family or shape.
    """
    return judge(response, gold, markers).verdict is Verdict.CORRECT


def judge(response: str, gold: str | float, markers: GivenMarkers = None) -> Judgement:
    """The answer that is read from `response`, and its verdict."""
    wanted = gold_answer(gold)
    answer = find_answer(visible_text(response, markers), _kind(as_words(normalized(wanted))))
    if answer is None:
        return Judgement(None, Verdict.NO_ANSWER, None)
    return Judgement(answer.text, compare(answer.text, wanted), answer.rule)


def gold_answer(gold: str | float) -> str:
    """The bare answer in a gold cell, which may be a worked solution with a box, `####` or "the answer is"."""
    text = str(gold)
    return solution_answer(text) or re.sub(r"\A#+ (?=\S)", "", text.rpartition("####")[2].strip())


def compare(answer: str, gold: str) -> Verdict:
    """Compare two bare answers: as text, then by the first kind that both are of, and only then symbolically."""
    answer, gold = normalized(answer), normalized(gold)
    if _IDLE_SPACE.sub("", as_words(answer)) == _IDLE_SPACE.sub("", as_words(gold)):
        return Verdict.CORRECT
    if max(len(answer), len(gold)) > MAX_ANSWER_CHARS:
        return Verdict.WRONG
    if (option := _GOLD_WITH_TEXT.fullmatch(as_words(gold))) and not _letters(as_words(gold)):
        return Verdict.CORRECT if _same_choice(as_words(answer), option[1]) else compare(answer, option[2])
    if _is_bracketed_list(answer) and _parts(gold):
        answer = answer[1:-1].strip()
    # math-verify would read a name as a product, a time as a quotient and a list as a set, and would drop a base.
    for same in (_same_letters, _same_choice, _same_name, _same_time, _same_in_base, _same_reading, _same_list):
        if (equal := same(as_words(answer), as_words(gold))) is not None:
            return Verdict.CORRECT if equal else Verdict.WRONG
    answer, gold = without_unit(_LABEL.sub("", answer)), without_unit(gold)
    if (equal := _same_number(as_words(answer), as_words(gold))) is None:
        equal = symbolically_equal(*_with_powers_of_ten(_as_tuple(answer, gold), _as_tuple(gold, answer)))
    return Verdict.TIMEOUT if equal is None else Verdict.CORRECT if equal else Verdict.WRONG


def _kind(gold: str) -> Kind:
    if _GOLD_CHOICE.fullmatch(gold) or _GOLD_WITH_TEXT.fullmatch(gold) or _letters(gold):
        return "choice"
    return "yes_or_no" if gold.lower() in _TRUTHS else "other"


def _letters(answer: str) -> list[str]:
    """The letters of an answer that names several choices, or else none."""
    found = _LETTERS.fullmatch(re.sub("[\"']", "", answer))
    return re.findall("[A-J]", found[1]) if found else []


def _parts(answer: str) -> list[str]:
    """The items of a list with no brackets around it, or else none."""
    is_list = "," in answer and not re.search(r"\A[(\[]|[(\[][^)\]]*,", answer) and number_value(answer) is None
    return [part.strip() for part in re.split(", " if ", " in answer else ",", answer)] if is_list else []


def _is_bracketed_list(answer: str) -> bool:
    return re.fullmatch(r"\[[^\[\]]*,[^\[\]]*\]", answer) is not None


def _as_tuple(text: str, other: str) -> str:
    """math-verify never equates a vector with the tuple of its entries."""
    text = text.replace("\\langle", "(").replace("\\rangle", ")")
    vector = _MATRIX.search(text)
    if not vector or _MATRIX.search(other) or ("&" in vector[1] and "\\\\" in vector[1]):
        return text
    entries = filter(str.strip, re.split(r"&|\\\\", vector[1]))
    return text.replace(vector[0], f"({','.join(entries)})")


def _with_powers_of_ten(*texts: str) -> tuple[str, ...]:
    """math-verify takes the e of 4.5e33 for Euler's number. In 2e-1 it is, if the other answer has one too."""
    spelt = tuple(_E_NOTATION.sub(r"\1\\times 10^{\2}", text) for text in texts)
    return texts if any(map(_EULER.search, spelt)) else spelt


# Each of these gives None where the two answers are not of its kind.


def _same_letters(answer: str, gold: str) -> bool | None:
    given, wanted = _letters(answer), _letters(gold)
    if not given or not wanted:
        return None
    # Letters that are run together may be an ordering: BCA is not ABC.
    ordered = gold.isalpha() and (answer.isalpha() or wanted != sorted(wanted))
    return given == wanted if ordered else sorted(given) == sorted(wanted)


def _same_choice(answer: str, gold: str) -> bool | None:
    if not (wanted := _GOLD_CHOICE.fullmatch(gold)):
        return None
    choice = _CHOICE.fullmatch(answer)
    if choice is None or _ANOTHER_CHOICE.match(choice["rest"] or ""):
        return False
    return choice["letter"].upper() == (wanted[1] or wanted[2]).upper()


def _same_name(answer: str, gold: str) -> bool | None:
    if gold.lower() in _TRUTHS:
        return _TRUTHS.get(answer.lower()) == _TRUTHS[gold.lower()]
    if _NAME.fullmatch(gold) and _NAME.fullmatch(answer):
        return answer.casefold().removeprefix("the ") == gold.casefold().removeprefix("the ")
    return None


def _same_time(answer: str, gold: str) -> bool | None:
    first, second = _TIME.fullmatch(answer), _TIME.fullmatch(gold)
    if not first or not second or (answer + gold).isdigit():
        return None
    hours = []
    for time, other in ((first, second), (second, first)):
        # A time that does not say which half of the day it is in takes the other's.
        half = time[4] or (other[4] if 0 < int(time[1]) <= 12 else None)
        hours.append(int(time[1]) % 12 + 12 * (half.lower() == "p") if half else int(time[1]))
    return hours[0] == hours[1] and all(int(first[part] or 0) == int(second[part] or 0) for part in (2, 3))


def _same_in_base(answer: str, gold: str) -> bool | None:
    first, second = _IN_BASE.fullmatch(answer), _IN_BASE.fullmatch(gold)
    if not first or not second or not (bases := {found[2] or found[3] for found in (first, second)} - {None}):
        return None
    # The question names the base, so one side may leave it out.
    return len(bases) == 1 and first[1].lstrip("0") == second[1].lstrip("0")


def _same_reading(answer: str, gold: str) -> bool | None:
    """One side shows how to read the other: 12 that "Grade 12" is a number, and 2.5 that "2,5" is no list."""
    for written, plain in ((answer, gold), (gold, answer)):
        if plain.isdecimal() and (number := named_number(written)):
            return _same_number(number, plain)
        if re.fullmatch(r"-?\d+\.\d+", plain) and re.fullmatch(
            r"-?\d+,(?:\d\d?|\d{4,})|-?0,\d+", without_unit(written)
        ):
            return _same_number(without_unit(written).replace(",", "."), plain)
    return None


def _same_list(answer: str, gold: str) -> bool | None:
    """Each number of the gold must be given, as often as it is there. Brackets around the gold fix their order."""
    ordered = _is_bracketed_list(gold) and bool(_parts(answer))
    given, wanted = _parts(answer) or [answer], _parts(gold[1:-1].strip() if ordered else gold)
    if not wanted or any(number_value(part) is None for part in given + wanted):
        return None
    if not ordered:
        given, wanted = (sorted(parts, key=lambda part: number_value(part) or 0) for parts in (given, wanted))
    return len(given) == len(wanted) and all(map(_same_number, given, wanted))


def _same_number(answer: str, gold: str) -> bool | None:
    value, wanted = number_value(answer), number_value(gold)
    if value is None or wanted is None:
        return None
    if value.denominator == wanted.denominator == 1:
        return value == wanted
    if re.search("/|frac", answer + gold) and "." in answer + gold:  # 0.333333 is 1/3
        return round(value, 6) == round(wanted, 6) and abs(value - wanted) <= abs(wanted) / 1000
    # A gold such as 0.30000000000000004 went through a float.
    return abs(value - wanted) <= abs(wanted) / 10**12
