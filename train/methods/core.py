"""tts_core: cut the thinking where its answer settles, thin what is left, and end with a short final part."""

from pydantic import Field, NonNegativeInt

from train.errors import RunError
from train.methods import Context, Example, Rewrite
from train.settings import Section, Settings, checked
from tts import Core, prune_core


class Measuring(Section):
    confidence: float = Field(ge=0, lt=1, strict=True)
    longest_skip: NonNegativeInt = Field(strict=True)


class Writing(Section):
    final: str | None = Field(pattern="ANSWER")
    conclude: bool = Field(strict=True)


def check(settings: Settings) -> None:
    method = settings.method
    checked(Writing, method.options, "method.options")
    measuring = checked(Measuring, method.measure and method.measure.options, "method.measure.options")
    if settings.rate and not measuring.longest_skip:
        raise RunError("method.measure.options.longest_skip=0 measures nothing to thin by; set rate=0, or raise it")


def tts_core(example: Example, context: Context) -> Rewrite:
    return rewrite(example, Core(**example.measured), context.rate, Writing(**context.settings.method.options))


def rewrite(example: Example, core: Core, rate: float, writing: Writing) -> Rewrite:
    if not (core.settled or example.finished):
        return Rewrite(example.response, dropped="unsettled_at_the_cap")
    # A problem that needed all its thinking stays: a model that saw only short ones stops too early on long ones.
    note = None if core.settled else "the answer never settled, so not cut"
    return Rewrite(prune_core(core, rate, writing.final, writing.conclude), note=note)
