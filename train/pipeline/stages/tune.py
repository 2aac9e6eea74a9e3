"""Train a LoRA adapter: on a method's rows with an objective, or with GRPO."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from train.config.settings import Sft
from train.pipeline.run import Run
from train.rows import TrainingRow, columns, typed
from train.runtime import launch
from train.runtime.worker import Job
from train.store.files import ROWS, Row, digest, read_json, read_jsonl, write_jsonl
from train.store.stage import MANIFEST, Stage, contents, folder_of

MEMORY_REMEDY = (
    "lower sft.micro_batch_size or use launch=zero3 with launch.offload=true; for GRPO, lower grpo.micro_batch_size, "
    "grpo.prompts or score.pass_tokens"
)
_PROBLEMS = "problems.jsonl"

Follow = Callable[[Path], None]  # called with the stage's folder while it trains


def sft(run: Run, dataset: Stage, examples: int, follow: Follow) -> Stage:
    settings, steps = run.settings, count_steps(run.settings.sft, examples)
    inputs = {
        "version": 1,
        "model": run.model,
        "dataset": dataset.name,
        "sft": settings.sft.recipe() | {"steps": steps, "epochs": None, "examples": None},
        "seed": settings.seed,
        **settings.model.model_dump(include={"lora_targets", "lora_parameters"}),
        **({"objective": run.objective} if run.objective else {}),
    }
    return _train(run, "sft", inputs, {"dataset": dataset.name, "steps": steps}, follow, contents(dataset))


def grpo(run: Run, follow: Follow) -> Stage:
    settings, problems = run.settings, columns(run.problems.train, "question", "gold")
    inputs = {"version": 1, "model": run.model, "problems": digest(problems), "start": run.method}
    inputs |= {"grpo": settings.grpo.recipe(), "seed": settings.seed, "draws": settings.score.draws}
    inputs |= settings.model.model_dump(include={"lora_targets", "lora_parameters", "cue", "merged_brace"})
    stage = _train(run, "grpo", inputs, {"problems": problems}, follow, {})
    if not (settings.dry_run or (stage.folder / _PROBLEMS).exists()):  # afterwards, so that format 1's get it too
        write_jsonl(stage.folder / _PROBLEMS, problems)
    return stage


def rows_files(folder: Path) -> list[Path]:
    """The files with the questions that this stage's adapter was trained on, in every round. Some may be gone."""
    if not (folder / MANIFEST).exists():
        return [folder / MANIFEST]
    inputs = read_json(folder / MANIFEST)["inputs"]
    own = folder.parent / inputs["dataset"] / ROWS if "dataset" in inputs else folder / _PROBLEMS
    earlier = inputs["model"]["adapter"]
    return [own, *(rows_files(folder.parent / earlier) if earlier else [])]


def count_steps(settings: Sft, examples: int) -> int:
    """From the count before any row is dropped, so that every method gets the same number of steps."""
    return settings.steps or math.ceil(examples * settings.epochs / settings.batch_size)


def _train(run: Run, name: str, inputs: Row, arguments: Row, follow: Follow, sources: Row) -> Stage:
    def summarize(folder: Path) -> Row:
        if not (folder / "training.json").exists():  # it is written last, just before the checkpoints go
            launch.run_worker(work, "ranks", folder, run.settings, arguments, partial(follow, folder))
        return read_json(folder / "training.json")

    # Format 1 added the checkpoint's balancing loss to a mixture of experts', and only its log shows that.
    logs = folder_of(run.settings.out, name, inputs).glob("log.jsonl")
    if not inputs[name].get("router_loss") and any("aux_loss" in step for log in logs for step in read_jsonl(log, 1)):
        sources = sources | {"router_loss": "0"}
    stage = run.stage(name, inputs, summarize, sources)
    follow(stage.folder)
    return stage


def work(job: Job) -> None:
    from train.objectives.loop import train_and_save

    train_and_save(job, build_trainer(job))


def build_trainer(job: Job) -> object:
    from train.objectives.loop import schedule

    settings = job.settings
    if settings.task == "grpo":
        return resolve_name("train.objectives.grpo.trainer")(job)
    rows = typed(TrainingRow, read_jsonl(settings.out / job.arguments["dataset"] / ROWS))
    order = schedule(
        [len(row.input_ids) for row in rows], job.arguments["steps"], settings.sft.batch_size, settings.seed
    )
    return resolve_name(settings.objective.function)(job, [rows[index] for index in order])
