"""tts_core: cut the thinking where its answer settles, thin what is left, and end with a short final part."""

from dataclasses import replace

from pydantic import Field, NonNegativeInt, PositiveInt

from train.config.settings import Settings, Strict, checked
from train.errors import RunError
from train.methods import Context, Example, Rewrite
from tts import Core, prune_core
from tts.pruning.core import possible_jumps, removal_order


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
    """The control for tts_core: the same cut, thinned by random costs in place of measured ones."""
    core, options = Core(**example.measured), _RandomWriting(**context.settings.method.options)
    # A jump costs the sum of the steps that it skips, so that a step's turn does not depend on its length.
    costs = [context.rng.random() * count for count in core.tokens]
    jumps = possible_jumps(example.question, core.steps, options.longest_skip)
    order = removal_order(core.tokens, {(i, j): sum(costs[i + 1 : j]) for i, j in jumps})
    return _rewrite(example, replace(core, removal_order=order), context.rate, options)


def _rewrite(example: Example, core: Core, rate: float, writing: _Writing) -> Rewrite:
    if not (core.settled or example.finished):
        return Rewrite(example.response, dropped="unsettled_at_the_cap")
    # A problem that needed all its thinking stays: a model that saw only short ones stops too early on long ones.
    note = None if core.settled else "the answer never settled, so not cut"
    return Rewrite(prune_core(core, rate, writing.final, writing.conclude), note=note, failed=not core.settled)
