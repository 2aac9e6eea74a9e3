"""The one grammar of numbers. Perturbation and links read its numerals; grading reads whole numbers built on them."""

import re
from decimal import Decimal
from fractions import Fraction

_SEPARATORS = (r",\\!", r"\{,\}", r"\\,", ",")
# Too ambiguous to perturb by: in a step, "3 100" is as often two numbers.
_SPACED_SEPARATORS = (r",\\![ ]", r"\\[ ;]", r"[ \u00a0\u2009\u202f]")
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}


def _numeral(separators: tuple[str, ...]) -> str:
    groups = "|".join(rf"(?:{separator}[0-9]{{3}})+" for separator in separators)
    return rf"(?:[1-9][0-9]{{0,2}}(?:{groups})(?![0-9])|[0-9]++|(?<![A-Za-z0-9_.)\]}}])(?=\.[0-9]))(?:\.[0-9]++)?"


NUMERAL = _numeral(_SEPARATORS)  # 7, 1,250.50, .5. Stored scores depend on exactly what it matches.
_DECIMAL = _numeral(_SEPARATORS + _SPACED_SEPARATORS)
_FRACTION = r"(?:\\[dtc]?frac\s?(?:\{[0-9]++\}|[0-9])\s?(?:\{[0-9]++\}|[0-9])|[0-9]++/[0-9]++(?!\.[0-9]))"
_POWER = r"10\s?\^\s?(?:\{\s?[-+]?[0-9]{1,3}\s?\}|\([-+]?[0-9]{1,3}\)|[-+]?[0-9]{1,3}(?![0-9]))"
_TIMES = r"\s?(?:\\times|\\cdot|[x*×·])\s?"
_FORMS = {  # longest first
    "mixed": rf"[0-9]++(?:[ ]and[ ]|[ ]|(?=\\)){_FRACTION}",
    "fraction": _FRACTION,
    "power": rf"(?:{_DECIMAL}{_TIMES})?{_POWER}",
    "scaled": rf"{_DECIMAL}[ ](?i:{'|'.join(_SCALES)})\b",
    "decimal": rf"{_DECIMAL}(?:\.?[eE][-+]?[0-9]{{1,3}}(?![0-9]))?",
}
NUMBER = f"(?:{'|'.join(_FORMS.values())})"  # without its sign
_SIGNED = re.compile(rf"([-+]?)\s?(?:{'|'.join(f'(?P<{name}>{form})' for name, form in _FORMS.items())})")
_LONGEST = 1000  # characters


def split_numeral(numeral: str) -> tuple[str, str, str]:
    """The digits before the point, the thousands separator, and the point with what follows it."""
    whole, point, decimals = numeral.partition(".")
    separator = re.search(r"[^0-9]+", whole)
    return re.sub(r"[^0-9]", "", whole), separator[0] if separator else "", point + decimals


def numeral_value(numeral: str) -> Decimal:
    """So that 1,000 and 1000.0 are equal. A Decimal, because int() refuses more than 4,300 digits."""
    digits, _, decimals = split_numeral(numeral)
    return Decimal(f"0{digits}{decimals}")


def number_value(text: str) -> Fraction | None:
    """The exact value of a text that is one number in any form, such as -3 1/4 or 4.5e33; else None."""
    number = _SIGNED.fullmatch(text) if len(text) <= _LONGEST else None
    if number is None:
        return None
    form = str(number.lastgroup)
    try:
        return (-1 if number[1] == "-" else 1) * _value(form, number[form])
    except ZeroDivisionError:
        return None


def _value(form: str, text: str) -> Fraction:
    if form == "mixed":
        whole, fraction = re.split(r" and | |(?=\\)", text, maxsplit=1)
        return int(whole) + _value("fraction", fraction)
    if form == "fraction":
        above, below = re.findall(r"(?<=\{)\d+|\d" if "frac" in text else r"\d+", text)
        return Fraction(int(above), int(below))
    if form == "scaled":
        numeral, _, scale = text.rpartition(" ")
        return Fraction(numeral_value(numeral)) * _SCALES[scale.lower()]
    if form == "power":
        factor, _, exponent = text.partition("^")
        numeral = re.sub(rf"(?:{_TIMES})?10\s?\Z", "", factor) or "1"
    else:
        numeral, _, exponent = text.lower().partition("e")
    return Fraction(numeral_value(numeral)) * Fraction(10) ** int(exponent.strip("{}() ") or 0)
