"""Run a method's own measurement on the model, once for each example. No rate enters, so a sweep does it once."""

import sys
from collections.abc import Iterable, Iterator
from pkgutil import resolve_name
from typing import Any

from train.methods import Example
from train.pipeline.run import Run
from train.pipeline.stages.dataset import to_example
from train.rows import Trace, keyed
from train.runtime.shards import own_items, record
from train.runtime.worker import Job
from train.store.table import Table
from tts import UnscorableTrace
from tts.text import TEXT_VERSION

VERSION = 1


def measure(run: Run, examples: list[Trace]) -> Table:
    """For each example, the `value` that the method's `measure` function returns."""
    settings, plugin = run.settings, run.method["measure"]
    inputs = {"version": VERSION, "text": TEXT_VERSION, "model": run.model, "measure": plugin}
    inputs |= settings.model.model_dump(include={"cue", "merged_brace"})
    if "source" in plugin:  # a user's may perturb, which ours does not
        inputs |= {"seed": settings.seed, "draws": settings.score.draws}
    return run.table("measure", inputs, keyed(examples, "question", "gold", "response", "finished"), work)


def work(job: Job) -> None:
    plugin, items = job.settings.method.measure, own_items(job)
    if not (plugin and items):
        return
    function, scorer = resolve_name(plugin.function), job.policy.scorer()
    examples = (to_example(scorer.chat, item) for item in items)

    def one_by_one(examples: Iterable[Example], scorer: Any, **options: Any) -> Iterator[Any]:
        for example in examples:
            try:
                yield function(example, scorer, **options)
            except UnscorableTrace as refusal:
                yield refusal

    # Beside the function, NAME_many may take all the examples, so that they share the model's passes.
    measure_many = getattr(sys.modules[function.__module__], f"{function.__name__}_many", one_by_one)
    rows = (
        {"key": item["key"]} | ({"skipped": value.reason} if isinstance(value, UnscorableTrace) else {"value": value})
        for item, value in zip(items, measure_many(examples, scorer, **plugin.options), strict=True)
    )
    record(job, rows, len(items))
