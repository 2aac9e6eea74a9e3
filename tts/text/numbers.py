"""The grammar of numbers, in the digits of any script. Perturbation, links and grading all read it."""

import math
import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

_SEPARATORS = (r",\\!", r"\{,\}", r"\\,", ",")
# Too ambiguous to perturb by: in a step, "3 100" is as often two numbers.
_SPACED_SEPARATORS = (r",\\![ ]", r"\\[ ;]", r"[ \u00a0\u2009\u202f]")
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
# A thousand before another letter is the prefix of a unit: 5千克 is five kilograms.
MYRIADS = r"(?:[十百千]?[万萬亿億만억]{1,2}|[百千](?!\w))"


def _numeral(separators: tuple[str, ...]) -> str:
    groups = "|".join(rf"(?:{separator}\d{{3}})+" for separator in separators)
    return rf"(?:[^\D0]\d{{0,2}}(?:{groups})(?!\d)|\d++|(?<![A-Za-z\d_.)\]}}])(?=\.\d))(?:\.\d++)?"


NUMERAL = _numeral(_SEPARATORS)  # 7, 1,250.50, .5. Stored scores depend on exactly what it matches.
_DECIMAL = _numeral(_SEPARATORS + _SPACED_SEPARATORS)
_FRACTION = r"(?:\\[dtc]?frac\s?(?:\{\d++\}|\d)\s?(?:\{\d++\}|\d)|\d++/\d++(?!\.\d))"
_POWER = r"10\s?\^\s?(?:\{\s?[-+]?\d{1,3}\s?\}|\([-+]?\d{1,3}\)|[-+]?\d{1,3}(?!\d))"
_TIMES = r"\s?(?:\\times|\\cdot|[x*×·])\s?"
_FORMS = {  # longest first
    "mixed": rf"\d++(?:[ ]and[ ]|[ ]|(?=\\)){_FRACTION}",
    "fraction": _FRACTION,
    "power": rf"(?:{_DECIMAL}{_TIMES})?{_POWER}",
    "scaled": rf"{_DECIMAL}[ ](?i:{'|'.join(_SCALES)})\b",
    "myriads": rf"(?:{_DECIMAL}[ ]?{MYRIADS}){{1,3}}(?:\d{{4}}(?!\d))?",
    "decimal": rf"{_DECIMAL}(?:\.?[eE][-+]?\d{{1,3}}(?!\d))?",
}
NUMBER = f"(?:{'|'.join(_FORMS.values())})"  # without its sign
_SIGNED = re.compile(rf"([-+]?)\s?(?:{'|'.join(f'(?P<{name}>{form})' for name, form in _FORMS.items())})")
_LONGEST = 1000  # characters


def split_numeral(numeral: str) -> tuple[str, str, str]:
    """The digits before the point, the thousands separator, and the point with what follows it."""
    whole, point, decimals = numeral.partition(".")
    separator = re.search(r"\D+", whole)
    return re.sub(r"\D", "", whole), separator[0] if separator else "", point + decimals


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


def in_digits_of(model: str, text: str) -> str:
    """`text` with its ASCII digits in the script of the digit `model`."""
    zero = ord(model) - int(model)
    return text.translate({ord("0") + digit: zero + digit for digit in range(10)})


def _scale(signs: str) -> int:
    # Unicode gives no value for the Korean spellings.
    return math.prod(int(unicodedata.numeric(sign)) for sign in signs.replace("만", "万").replace("억", "亿"))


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
    if form == "myriads":
        groups = re.findall(rf"({_DECIMAL})[ ]?({MYRIADS})?", text)
        return sum((Fraction(numeral_value(numeral)) * _scale(signs) for numeral, signs in groups), Fraction())
    if form == "power":
        factor, _, exponent = text.partition("^")
        numeral = re.sub(rf"(?:{_TIMES})?10\s?\Z", "", factor) or "1"
    else:
        numeral, _, exponent = text.lower().partition("e")
    return Fraction(numeral_value(numeral)) * Fraction(10) ** int(exponent.strip("{}() ") or 0)
