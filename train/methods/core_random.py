"""core_random: tts_core with chance in place of the costs that it measures, to show what measuring them adds."""

import random
from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field, PositiveInt

from train.methods import Context, Example, Rewrite
from train.methods.core import Measuring, Writing, rewrite
from train.settings import Settings, checked
from tts import Core
from tts.core import removal_order


class _Options(Writing):
    longest_skip: PositiveInt = Field(strict=True)


def check(settings: Settings) -> None:
    method = settings.method
    checked(_Options, method.options, "method.options")
    checked(Measuring, method.measure and method.measure.options, "method.measure.options")


def core_random(example: Example, context: Context) -> Rewrite:
    core, options = Core(**example.measured), _Options(**context.settings.method.options)
    jumps = _random_jumps(core.tokens, options.longest_skip, context.rng)
    order = removal_order(example.question, core.steps, core.tokens, jumps)
    return rewrite(example, replace(core, removal_order=order), context.rate, options)


def _random_jumps(tokens: Sequence[int], longest_skip: int, rng: random.Random) -> dict[tuple[int, int], float]:
    """A jump costs the sum of the steps that it skips, so that a step's turn does not depend on its length."""
    costs = [rng.random() * count for count in tokens]
    return {
        (after - 1 - skip, after): sum(costs[after - skip : after])
        for skip in range(1, longest_skip + 1)
        for after in range(skip, len(tokens))
    }
