"""Other scores of a step that follow from the same probes, at no further cost."""

import math
from collections.abc import Callable
from itertools import pairwise
from statistics import fmean

from tts.scoring.scored import ScoredTrace


def tts(scored: ScoredTrace) -> list[float]:
    """The paper's score of each step."""
    return [step.tts for step in scored.steps]


def necessity(scored: ScoredTrace) -> list[float]:
    """The effect of perturbing the step in the intact context alone (appendix G.2)."""
    return [fmean(abs(draw.necessity) for draw in step.draws) for step in scored.steps]


def dropstep(scored: ScoredTrace) -> list[float]:
    """The effect of dropping the step, with or without numbers: |S(C, s) - S(C)|."""
    confidences = map(math.exp, [scored.prompt_logp, *(step.logp[0] for step in scored.steps)])
    return [abs(after - before) for before, after in pairwise(confidences)]


def tts_log(scored: ScoredTrace) -> list[float]:
    """TTS on log-probabilities, which still tells steps apart while the answer is out of the model's reach."""
    probes = ((draw.logp for draw in step.draws) for step in scored.steps)
    return [fmean((abs(a - b) + abs(c - d)) / 2 for a, b, c, d in draws) for draws in probes]


VARIANTS: dict[str, Callable[[ScoredTrace], list[float]]] = {
    variant.__name__: variant for variant in (tts, necessity, dropstep, tts_log)
}
