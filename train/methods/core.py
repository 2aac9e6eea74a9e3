"""tts_core: cut the thinking where its answer settles, thin what is left, and end with a short final part."""

from train.errors import RunError
from train.methods import Context, Example, Rewrite
from tts import Core, prune_core


def tts_core(example: Example, context: Context) -> Rewrite:
    method, core = context.settings.method, Core(**example.measured)
    if context.rate and method.measure and method.measure.options.get("longest_skip") == 0:
        raise RunError("method.measure.options.longest_skip=0 measures nothing to thin by; set rate=0, or raise it")
    if not (core.settled or example.finished):
        return Rewrite(example.response, dropped="unsettled_at_the_cap")
    # A problem that needed all its thinking stays: a model that saw only short ones stops too early on long ones.
    note = None if core.settled else "the answer never settled, so not cut"
    return Rewrite(prune_core(core, context.rate, method.options["final"]), note=note)
