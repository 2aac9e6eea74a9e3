"""Train a LoRA adapter: on a method's rows with an objective, or with GRPO."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from train.config.dotted import flatten
from train.config.settings import Sft
from train.data.overlap import seen_keys
from train.pipeline.run import Run
from train.rows import TrainingRow, columns, typed
from train.runtime import launch
from train.runtime.worker import Job
from train.store.files import ROWS, Row, digest, read_json, read_jsonl
from train.store.origin import Origin, read_origin, write_origin
from train.store.stage import Stage

VERSION = 1
MEMORY_REMEDY = (
    "lower sft.micro_batch_size or use launch=zero3 with launch.offload=true; for GRPO, lower grpo.micro_batch_size, "
    "grpo.prompts or score.pass_tokens"
)

Follow = Callable[[Path], None]  # called with the stage's folder while it trains


def sft(run: Run, origin: Origin, dataset: Stage, follow: Follow) -> Stage:
    """An adapter is named by the content of its rows, so equal rows train once, whatever made them."""
    settings = run.settings
    inputs = {
        "version": VERSION,
        "model": run.model,
        "rows": dataset.summary["content"],
        "sft": flatten(settings.sft.recipe() | {"steps": origin.steps, "epochs": None, "examples": None}),
        "seed": settings.seed,
        "objective": run.objective,
        **settings.model.model_dump(include={"lora_targets", "lora_parameters"}),
    }
    return _train(run, "sft", inputs, {"dataset": dataset.name, "steps": origin.steps}, origin, follow)


def grpo(run: Run, origin: Origin, follow: Follow) -> Stage:
    """An adapter from reinforcement learning on the training problems."""
    settings, own = run.settings, bool(run.settings.grader.function)
    problems = columns(run.problems.train, "question", "gold", *["columns"] * own)
    inputs = {"version": VERSION, "model": run.model, "problems": digest(problems), "start": run.method}
    inputs |= {"grpo": flatten(settings.grpo.recipe()), "seed": settings.seed, "draws": settings.score.draws}
    inputs |= settings.model.model_dump(include={"lora_targets", "lora_parameters", "cue", "merged_brace"})
    inputs |= {"grader": run.grader} if own else {}
    return _train(run, "grpo", inputs, {"problems": problems}, origin, follow)


def count_steps(settings: Sft, examples: int) -> int:
    """From the count before any row is dropped, so that every method gets the same number of steps."""
    return settings.steps or math.ceil(examples * settings.epochs / settings.batch_size)


def _train(run: Run, kind: str, inputs: Row, arguments: Row, origin: Origin, follow: Follow) -> Stage:
    settings = run.settings

    def summarize(folder: Path) -> Row:
        # training.json is written last, just before the checkpoints go.
        if not all((folder / name).exists() for name in ("training.json", "adapter/adapter_model.safetensors")):
            launch.run_worker(work, "ranks", folder, settings, arguments, partial(follow, folder))
        rows = arguments.get("problems") or read_jsonl(settings.out / arguments["dataset"] / ROWS)
        starts = [Path(settings.model.name), settings.grpo.adapter if kind == "grpo" else settings.model.adapter]
        inherited = {key for start in starts if start and (earlier := read_origin(start)) for key in earlier.seen}
        seen = sorted(inherited.union(seen_keys(row["question"] for row in rows)))
        write_origin(folder / "adapter", replace(origin, seen=seen))
        return read_json(folder / "training.json")

    stage = run.stage(kind, inputs, summarize, origin.steps)
    follow(stage.folder)
    return stage


def work(job: Job) -> None:
    from train.objectives.loop import train_and_save

    train_and_save(job, build_trainer(job))


def build_trainer(job: Job) -> object:
    """The objective's trainer, with its rows in the order of their batches."""
    from train.objectives.loop import schedule

    settings = job.settings
    if settings.task == "grpo":
        return resolve_name("train.objectives.grpo.trainer")(job)
    rows = typed(TrainingRow, read_jsonl(settings.out / job.arguments["dataset"] / ROWS))
    order = schedule(
        [len(row.input_ids) for row in rows], job.arguments["steps"], settings.sft.batch_size, settings.seed
    )
    return resolve_name(settings.objective.function)(job, [rows[index] for index in order])
