"""Perturb a step by moving each of its numbers a little."""

import random
import re
from collections.abc import Iterator
from decimal import Context, Decimal

from tts.text.numbers import NUMERAL, in_digits_of, split_numeral

OFFSETS = (-3, -2, -1, 1, 2, 3)

_NUMBER = re.compile(
    r"""(?P<label>
            ^[ \t\#*>_-]*+(?:\d{1,3}[.)]|\(\d{1,3}\))(?=[*_]*[ \t]+(?![-+/=]|\*\s)\S)
          | \b[Ss]teps?[ ]\d{1,3}\b(?![.,]\d)
          | \b(?:Case|Part|Method|Approach|Option|Solution|Example|Equation)[ ]\d{1,3}(?=[*_]*:)
        )
      | """
    + NUMERAL,
    re.VERBOSE | re.MULTILINE,
)


def perturb(step: str, rng: random.Random) -> str:
    """`step` with an offset added to every number, or "" (the step is dropped) when it has none."""
    pieces, end = [], 0
    for number in find_numbers(step):
        pieces += [step[end : number.start()], _shift(number, rng)]
        end = number.end()
    return "".join([*pieces, step[end:]]) if pieces else ""


def needs_distortion(step: str) -> bool:
    """Whether the step has words but no number, so that only a rewriting can perturb it short of dropping it."""
    return any(char.isalpha() for char in step) and next(find_numbers(step), None) is None


def find_numbers(text: str) -> Iterator[re.Match[str]]:
    """The quantities in `text`. Labels such as "Step 3" and list markers are none."""
    return (found for found in _NUMBER.finditer(text) if not found["label"])


def _shift(number: re.Match[str], rng: random.Random) -> str:
    digits, separator, decimals = split_numeral(number[0])
    digits = digits or in_digits_of(decimals[1], "0")
    # Decimal, because int() refuses more than 4,300 digits.
    value = Decimal(digits)
    offset = rng.choice([offset for offset in OFFSETS if value >= -offset])
    moved = Context(prec=len(digits) + 1, Emax=len(digits) + 1).add(value, offset)
    whole = f"{moved:,f}".replace(",", separator) if separator else f"{moved:f}"
    return in_digits_of(digits[0], whole.zfill(0 if int(digits[0]) else len(digits))) + decimals
