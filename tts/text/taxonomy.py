"""The step types of the paper's appendix A, as keyword rules. The first rule that matches decides.

The paper counts any digit as a calculation. Here that takes arithmetic, and a bare number is a type of its own.
"""

import re
from collections.abc import Iterable

_LEFT, _RIGHT = r"(?:[\d)}%]|\b[a-z])", r"\\?\$?(?:[\d({\\]|[a-z]\b)"
_ARITHMETIC = (
    r"[=≈×÷√]|\\(?:times|cdot|div|sqrt|approx)\b",
    rf"{_LEFT} ?[+*^] ?-?{_RIGHT}",
    rf"{_LEFT} [-−/] {_RIGHT}|\d x \d",  # unspaced, these are ranges, dates and fractions
    r"\d\S* (?:[a-z]+ ){0,3}(?:[-+*/]|plus|minus|times|(?:multiplied|divided) by) \\?\$?\d",
    r"\b(?:add|subtract|multipl|divid)\w* \D{0,20}\d\S* (?:[a-z]+ ){0,2}(?:to|from|by|and) \D{0,20}\d",
)
_RULES = {
    "verification": r"\b(?:(?:re|double-?)?check|verif|substitut|sanity|confirm|make sure)",
    "restatement": r"\b(?:therefore|thus|hence|in (?:summary|conclusion|other words)|to summari[sz]e)\b",
    "calculation": "|".join(_ARITHMETIC),
    "setup": r"\b(?:let|let's|define|denote|set|represent)s?\b",
    "alternative": r"\balternative|\banother (?:way|approach|method)|\bcould also\b",
    "number": r"\d",
}
_LABEL = re.compile(r"\A[\s#*>_-]*(?:Step \d+[:.]|\d{1,3}[.)]\s)?")

STEP_TYPES = (*_RULES, "other")


def step_type(step: str) -> str:
    """One of `STEP_TYPES`."""
    content = _LABEL.sub("", step).replace("**", "")  # the digit of "Step 3:" is no number
    return next((name for name, cue in _RULES.items() if re.search(cue, content, re.IGNORECASE)), "other")


def count_types(steps: Iterable[tuple[str, bool]]) -> dict[str, dict[str, int]]:
    """Given each step's text and whether it is decorative, both counts for each type."""
    counts = {name: {"steps": 0, "decorative": 0} for name in STEP_TYPES}
    for text, decorative in steps:
        count = counts[step_type(text)]
        count["steps"] += 1
        count["decorative"] += decorative
    return counts
