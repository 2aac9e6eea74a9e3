"""Which numbers a text mentions, and whether it states an answer."""

import re
from decimal import Decimal

import regex

from tts.text.numbers import NUMERAL, numeral_value
from tts.text.perturb import find_numbers

_LAYOUT = re.compile(r"\\(?:left|right|displaystyle|text|mathrm)\b|\\[!,;]|[\s${}]|(?<=\\)[dt](?=frac)")
_NUMERALS = re.compile(rf"[-+]?{NUMERAL}(?:,{NUMERAL})*+")


def numbers_in(text: str) -> set[Decimal]:
    """The values of the quantities in `text`."""
    return {numeral_value(number[0]) for number in find_numbers(text)}


def states_answer(text: str, answer: str) -> bool:
    """Whether `text` holds the answer. It errs towards yes: an operand that equals the answer counts."""
    answer = answer.strip()
    if _NUMERALS.fullmatch(answer):
        return numbers_in(answer) <= numbers_in(text)
    if answer.isalpha():
        # Only letters of its own kind continue a word: 选C holds the word C, and Chinese has no spaces to go by.
        inside = r"[\p{Cased}\d_]" if answer.lower() != answer.upper() else r"\p{Word_Break=ALetter}"
        return regex.search(rf"(?<!{inside}){answer}(?!{inside})", text) is not None
    return _LAYOUT.sub("", answer) in _LAYOUT.sub("", text)


def spellings(text: str, answer: str) -> list[str]:
    """The answer, and the other ways in which `text` writes that number, such as 54.00 or 54\\%."""
    value = numbers_in(answer) if _NUMERALS.fullmatch(answer) and answer[0].isdigit() else None
    equal = (number for number in find_numbers(text) if {numeral_value(number[0])} == value)
    written = (number[0] + "\\%" * text.startswith("%", number.end()) for number in equal)
    return list(dict.fromkeys([answer, *written]))
