"""Which earlier steps a step depends on, read from the numbers, symbols and expressions that they share."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import regex

from tts.text.mentions import numbers_in
from tts.text.steps import MATH_SPAN

_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_SPELT = {word: value for value, word in enumerate(_WORDS)} | {"twice": 2, "half": 2, "double": 2, "dozen": 12}
_OPERATION = re.compile(r"[\w)}%!]\s*(?:[+*/^×÷·]|-\s*[\d($])|\d\s+[-x]\s|\\(?:[dt]?frac|times|cdot|div|sqrt|binom)")
_RESULT_SIGN = re.compile(r"[=＝≈]|\\approx|\bequals\b")
_RESULT_END = regex.compile(r"[,;.](?:\s|\Z)|\n|(?!\p{ASCII})\p{Terminal_Punctuation}")
_GREEK = r"\\(?:alpha|beta|gamma|delta|theta|lambda|mu|phi|omega|rho|sigma|tau)\b"
_SYMBOL = rf"(?:{_GREEK}|(?<![\\A-Za-z'’])[A-Za-z](?![A-Za-z'’]))(?:_\{{?\w{{1,8}}\}}?)?"
_ASSIGNED = re.compile(rf"\b(?:[Ll]et|[Dd]enote|[Dd]efine|[Cc]all it)\s+[$\\( ]{{0,4}}({_SYMBOL})|({_SYMBOL})\s?=")
_NEAR_OPERATOR = re.compile(rf"(?:(?<=[\d=+*/^(])|(?<=[=+*/-] ))({_SYMBOL})|({_SYMBOL})(?= ?[=+*/^<>])")
_EXPRESSION = re.compile(
    r"\\[dt]?frac\{[^{}]{1,40}\}\{[^{}]{1,40}\}|\\sqrt\{[^{}]{1,40}\}|(?<![\w\\])\w{1,8}\^(?:\{[^{}]{1,20}\}|\w)"
)
_CORRECTION = re.compile(
    r"\b(?:my mistake|made an? (?:mistake|error)"
    r"|(?:that|this)(?:'s|’s| is| was) (?:wrong|incorrect|not (?:right|correct))"
    r"|can(?:'|’|no)t be (?:right|correct)|I mis(?:read|calculated|counted)|oops|correction|wait,? no)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Terms:
    """What one step mentions, and which of that it works out or defines."""

    numbers: frozenset[str]
    mentioned: frozenset[str]  # the numbers, symbols and expressions
    produced: frozenset[str]


@lru_cache(maxsize=2**14)  # thinning asks about every step again after each removal
def read_terms(text: str) -> Terms:
    """The numbers and symbols that a text mentions, and those that it works out."""
    numbers, produced = _numbers(text), set[str]()
    for before, after in pairwise(_RESULT_SIGN.split(text)):
        # "Total = 24" only repeats a value; "15 + 9 = 24" works it out.
        result = _RESULT_END.split(after, maxsplit=1)[0]
        if _OPERATION.search(before):
            produced |= _expressions(result) | (set() if _is_unfinished(result) else _numbers(result))
    produced |= _found(_ASSIGNED, text)
    in_math = " ".join(span[0] for span in MATH_SPAN.finditer(text))
    symbols = set(re.findall(_SYMBOL, re.sub(r"\\text\{[^{}]*\}", "", in_math))) | _found(_NEAR_OPERATOR, text)
    return Terms(frozenset(numbers), frozenset(numbers | symbols | _expressions(text) | produced), frozenset(produced))


def given_by(question: str) -> set[str]:
    """The numbers and symbols that a question provides, spelt-out numbers too."""
    spelt = {str(_SPELT[word]) for word in re.findall(r"[a-z]+", question.lower()) if word in _SPELT}
    return set(read_terms(question).mentioned) | spelt


def find_links(question: str, steps: Sequence[str]) -> list[dict[int, str]]:
    """For each step, the steps that it needs, each with the reason."""
    terms, given = list(map(read_terms, steps)), given_by(question)
    first_mention: dict[str, int] = {}
    producers: dict[str, list[int]] = defaultdict(list)
    links: list[dict[int, str]] = [{} for _ in steps]
    corrected_at = 0
    for index, step in enumerate(terms):
        for term in sorted(step.mentioned - step.produced):
            if earlier := producers[term]:
                # The first working since the last correction; the working before it may be the mistake.
                source = earlier[min(bisect_left(earlier, corrected_at), len(earlier) - 1)]
                links[index].setdefault(source, f"works out {term}")
            elif term in first_mention and term not in given:
                links[index].setdefault(first_mention[term], f"introduces {term}")
        if index and _CORRECTION.search(steps[index]):
            corrected_at = index
            # Whoever keeps a mistake must keep its retraction, or the text would contradict itself unexplained.
            doubted = [source for source in links[index] if terms[source].produced & step.mentioned]
            links[max(doubted, default=index - 1)].setdefault(index, "retracts that step")
        for term in step.mentioned:
            first_mention.setdefault(term, index)
        for term in step.produced:
            producers[term].append(index)
    return links


def count_ungrounded(question: str, steps: Sequence[str]) -> int:
    """The steps that use a number which neither the question nor an earlier step provides."""
    provided, count = given_by(question), 0
    for step in map(read_terms, steps):
        count += not step.numbers - step.produced <= provided
        provided |= step.numbers
    return count


def _is_unfinished(result: str) -> bool:
    """In "a + b = 15 + 9" the numbers on the right are still operands."""
    return bool(_OPERATION.search(_EXPRESSION.sub("", result)))


def _numbers(text: str) -> set[str]:
    return {
        f"{number:f}".rstrip("0").rstrip(".") if "." in f"{number:f}" else f"{number:f}" for number in numbers_in(text)
    }


def _expressions(text: str) -> set[str]:
    return {re.sub(r"\s|(?<=\\)[dt](?=frac)", "", found) for found in _EXPRESSION.findall(text)}


def _found(pattern: re.Pattern[str], text: str) -> set[str]:
    return {left or right for left, right in pattern.findall(text)}
