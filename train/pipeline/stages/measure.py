"""Run a method's own measurement on the model, once for each example. No rate enters, so a sweep does it once."""

from pathlib import Path
from pkgutil import resolve_name

from train.config.settings import Plugin
from train.pipeline.run import Run, module_code
from train.pipeline.stages.dataset import to_example
from train.rows import Trace, columns
from train.runtime.shards import map_rows, own_items, record
from train.runtime.worker import Job
from train.store.files import Row, digest
from train.store.stage import Stage
from tts import UnscorableTrace

_MEASURED_WITH = ("pruning.core", "scoring.core", "text.mentions", "text.links", "text.steps", "text.tokens")


def measure(run: Run, examples: list[Trace], plugin: Plugin) -> Stage:
    items = columns(examples, "question", "gold", "response", "finished")
    inputs = {"version": 1, "model": run.model, "examples": digest(items), "measure": plugin.model_dump()}
    inputs |= run.settings.model.model_dump(include={"cue", "merged_brace"})
    if not plugin.function.startswith("train.methods."):  # a user's may perturb, which ours does not
        inputs |= {"seed": run.settings.seed, "draws": run.settings.score.draws}

    def summarize(folder: Path) -> Row:
        return {"n": len(map_rows(work, folder, run.settings, items))}

    code = module_code(plugin.function.rpartition(".")[0], *(f"tts.{name}" for name in _MEASURED_WITH))
    return run.stage("measure", inputs, summarize, {"code": code})


def work(job: Job) -> None:
    plugin, items = job.settings.method.measure, own_items(job)
    if not (plugin and items):
        return
    function, scorer = resolve_name(plugin.function), job.policy.scorer()

    def row(item: Row) -> Row:
        try:
            return {"id": item["id"], "value": function(to_example(scorer.chat, item), scorer, **plugin.options)}
        except UnscorableTrace as refusal:
            return {"id": item["id"], "skipped": refusal.reason}

    record(job, map(row, items), len(items))
