"""tts_core: cut the thinking where its answer settles, thin what is left, and end with a short final part.

Its control, core_random, is here too, because only an edit to a method's own file makes its rows again.
"""

import random
from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field, NonNegativeInt, PositiveInt

from train.config.settings import Settings, Strict, checked
from train.errors import RunError
from train.methods import Context, Example, Rewrite
from tts import Core, prune_core
from tts.pruning.core import removal_order


class _Measuring(Strict):
    confidence: float = Field(ge=0, lt=1, strict=True)
    longest_skip: NonNegativeInt = Field(strict=True)


class _Writing(Strict):
    final: str | None = Field(pattern="ANSWER")
    conclude: bool = Field(strict=True)


class _RandomWriting(_Writing):
    longest_skip: PositiveInt = Field(strict=True)


def check(settings: Settings) -> None:
    method = settings.method
    checked(_Writing, method.options, "method.options")
    measuring = checked(_Measuring, method.measure and method.measure.options, "method.measure.options")
    if settings.rate and not measuring.longest_skip:
        raise RunError("method.measure.options.longest_skip=0 measures nothing to thin by; set rate=0, or raise it")


def check_random(settings: Settings) -> None:
    method = settings.method
    checked(_RandomWriting, method.options, "method.options")
    checked(_Measuring, method.measure and method.measure.options, "method.measure.options")


def tts_core(example: Example, context: Context) -> Rewrite:
    return _rewrite(example, Core(**example.measured), context.rate, _Writing(**context.settings.method.options))


def core_random(example: Example, context: Context) -> Rewrite:
    """With chance in place of the measured costs, to show what measuring them adds."""
    core, options = Core(**example.measured), _RandomWriting(**context.settings.method.options)
    jumps = _random_jumps(core.tokens, options.longest_skip, context.rng)
    order = removal_order(example.question, core.steps, core.tokens, jumps)
    return _rewrite(example, replace(core, removal_order=order), context.rate, options)


def _rewrite(example: Example, core: Core, rate: float, writing: _Writing) -> Rewrite:
    if not (core.settled or example.finished):
        return Rewrite(example.response, dropped="unsettled_at_the_cap")
    # A problem that needed all its thinking stays: a model that saw only short ones stops too early on long ones.
    note = None if core.settled else "the answer never settled, so not cut"
    return Rewrite(prune_core(core, rate, writing.final, writing.conclude), note=note, failed=not core.settled)


def _random_jumps(tokens: Sequence[int], longest_skip: int, rng: random.Random) -> dict[tuple[int, int], float]:
    """A jump costs the sum of the steps that it skips, so that a step's turn does not depend on its length."""
    costs = [rng.random() * count for count in tokens]
    return {
        (after - 1 - skip, after): sum(costs[after - skip : after])
        for skip in range(1, longest_skip + 1)
        for after in range(skip, len(tokens))
    }
