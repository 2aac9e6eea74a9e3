"""Remove steps from a response and mend the whitespace that they leave."""

import math
from collections.abc import Collection, Sequence
from fractions import Fraction
from itertools import accumulate

from tts.scoring.scored import ScoredTrace


def prune(scored: ScoredTrace, rate: float = 0.5) -> str:
    """The response without the share `rate` of its steps that have the lowest TTS."""
    removed = lowest([step.tts for step in scored.steps], rate)
    return remove_steps(scored.head, [step.text for step in scored.steps], scored.final, removed)


def lowest(scores: Sequence[float], rate: float) -> set[int]:
    """The indices of the floor(rate x n) lowest scores, earlier first among ties."""
    return set(ranked(scores)[: count_removed(len(scores), rate)])


def within_share(order: Sequence[int], tokens: Sequence[int], rate: float) -> set[int]:
    """The start of `order` whose tokens come nearest to the share `rate` of all."""
    count_removed(0, rate)
    removed = list(accumulate((tokens[index] for index in order), initial=0))
    return set(order[: min(range(len(removed)), key=lambda count: abs(removed[count] - rate * sum(tokens)))])


def ranked(scores: Sequence[float]) -> list[int]:
    """Indices in the order in which they are removed."""
    return sorted(range(len(scores)), key=scores.__getitem__)


def count_removed(steps: int, rate: float) -> int:
    """How many of so many steps a rate removes, rounded down."""
    if not 0 <= rate < 1:
        raise ValueError(f"rate is the share removed, from 0 up to but not including 1; got {rate}")
    # In floats, 0.29 * 100 is 28.999...
    return math.floor(Fraction(rate).limit_denominator(10**9) * steps)


def remove_steps(head: str, steps: Sequence[str], final: str, removed: Collection[int]) -> str:
    """Join what is kept. Across a gap, the strongest break that the gap held survives."""
    pieces = [head]
    gap: list[str] = []  # the whitespace between each two neighbours since the last kept step
    trailing, started = "", False
    for index, text in enumerate([*steps, final]):
        content = text.strip()
        leading = text[: len(text) - len(text.lstrip())]
        gap.append(trailing + leading)
        trailing = text[len(leading) + len(content) :]
        if index not in removed:
            pieces += [_bridge(gap) if started else gap[0], content]
            gap, started = [], True
    return "".join([*pieces, trailing])


def _bridge(gap: list[str]) -> str:
    strongest = max(reversed(gap), key=lambda space: (space.count("\n"), bool(space)))
    if "\n" not in strongest:
        return strongest
    indent = gap[-1].rpartition("\n")[2] if "\n" in gap[-1] else ""
    return strongest[: strongest.rindex("\n") + 1] + indent
