"""Try each stage on random weights of the model's shape, and estimate what the whole recipe would take."""

import json
import logging
import platform
import shutil
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.numpy import save_file

from train.config.settings import Settings
from train.data.problems import Problems
from train.errors import RunError
from train.pipeline.checks import check_machine
from train.pipeline.plan import Plan
from train.pipeline.run import Run
from train.pipeline.tasks import training
from train.pipeline.tasks.doctor import trials
from train.reporting.grid import aligned
from train.rows import Problem
from train.runtime import launch
from train.store.files import Row, read_json, write_json
from train.store.identity import identify

_PACKAGES = ("torch", "transformers", "trl", "peft", "accelerate", "deepspeed", "vllm")
_ALL_BUT_WEIGHTS = ("*.json", "*.jinja", "*.model", "*.tiktoken", "*.txt", "*.py")
_UNKNOWN_COUNT = 1000  # stands for a size of null, since no data is read

log = logging.getLogger(__name__)


def doctor(settings: Settings) -> Row:
    """A stage that fails does not keep the others from being tried."""
    engine, stages = check_machine(settings), {}
    versions = {"python": platform.python_version(), **{name: _version(name) for name in _PACKAGES}}
    log.info(", ".join(f"{name} {number}" for name, number in versions.items() if number))
    settings.out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".doctor-", dir=settings.out) as scratch:
        trial = _trial_settings(settings, Path(scratch))
        layouts: dict[str, launch.Layout] = {"generate": "one", "score": "one", "sft": "ranks"}
        for name, layout in layouts.items():
            log.info("%s: trying", name)
            (folder := trial.out / name).mkdir()
            try:
                launch.run_worker(getattr(trials, name), layout, folder, trial, {"engine": engine, "steps": 3})
                stages[name] = read_json(folder / trials.MEASURED)
            except RunError as error:
                stages[name] = {"error": str(error)}
    plan = estimate(settings, {name: stage for name, stage in stages.items() if "error" not in stage})
    path = settings.out / "doctor.json"
    write_json(path, {"model": settings.model.name, "versions": versions, "stages": stages, "estimate": plan})
    print(_describe(stages, plan))
    if errors := [stage["error"] for stage in stages.values() if "error" in stage]:
        raise RunError("\n".join(errors))
    return {"doctor": path}


def estimate(settings: Settings, measured: dict[str, Row]) -> list[Row]:
    """The hours of each stage of one job, if every response is as long as it may be."""
    data, blank = settings.data, [Problem(question="", gold="")]
    evaluated = data.validation_size if data.evaluate_on == "validation" else data.test_size or _UNKNOWN_COUNT
    sets = dict.fromkeys(data.test or data.train_sources, blank * evaluated)
    job = settings.model_copy(update={"task": "train", "traces": None})
    training.train(Run(job, Problems(blank * (data.train_size or _UNKNOWN_COUNT), sets)), plan := Plan())
    replicas, stages = max(1, settings.launch.world_size // settings.launch.gpus_per_model), dict[str, Row]()
    for name, cost in ((step.stage, cost) for step in plan.steps for cost in step.costs if cost.work in measured):
        tokens, trial = min(cost.tokens, measured[cost.work]["length"]), measured[cost.work]
        pace = trial["tokens_per_second"] * (1 if cost.work == "sft" else replicas)
        stage = stages.setdefault(name, {"stage": name, "trial": cost.work, "rows": 0, "tokens": tokens})
        stage["rows"] += cost.count * cost.rows
        stage["hours"] = stage["rows"] * tokens / pace / 3600
    return list(stages.values())


def _trial_settings(settings: Settings, scratch: Path) -> Settings:
    """The settings for the trials: a scratch folder, no weights, and one micro-batch to a training step."""
    sft, world_size = settings.sft, settings.launch.world_size
    rows = min(sft.micro_batch_size, max(1, sft.batch_size // world_size))
    sft = sft.model_copy(update={"batch_size": rows * world_size, "checkpoint_steps": 3})
    generate = settings.generate.model_copy(update={"vllm": settings.generate.vllm | {"load_format": "dummy"}})
    hollow = settings.with_model(name=str(_without_weights(settings, scratch / "model")), revision=None, adapter=None)
    return hollow.model_copy(update={"out": scratch, "sft": sft, "generate": generate})


def _without_weights(settings: Settings, folder: Path) -> Path:
    """A checkpoint that lacks every tensor, so that the usual loader places each one and draws it at random."""
    model, source = settings.model, Path(settings.model.name)
    if not (source / "config.json").exists():
        from huggingface_hub import snapshot_download

        revision = identify("model.name", model.name, model.revision, settings.out).revision
        source = Path(snapshot_download(model.name, revision=revision, allow_patterns=list(_ALL_BUT_WEIGHTS)))
    folder.mkdir()
    for file in (file for pattern in _ALL_BUT_WEIGHTS for file in source.glob(pattern)):
        if not file.name.endswith(".index.json"):
            shutil.copyfile(file, folder / file.name)
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except ValueError as error:
        raise RunError(f"the config.json of {model.name} is damaged: {error}") from error
    config.pop("quantization_config", None)  # packed weights cannot be drawn at random
    (folder / "config.json").write_text(json.dumps(config))
    save_file({}, folder / "model.safetensors", {"format": "pt"})
    return folder


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _describe(stages: dict[str, Row], plan: list[Row]) -> str:
    rows = []
    for entry in plan:
        trial = stages[entry["trial"]]
        memory = "vLLM's share" if trial["peak_gib"] is None else f"{trial['peak_gib']:.1f}"
        figures = [f"{entry['rows']:,} x {entry['tokens']:,}", f"{trial['tokens_per_second']:,.0f}", memory]
        rows.append([entry["stage"], trial["how"], *figures, f"{entry['hours']:.2f}"])
    header = ["stage", "ran as", "rows x tokens", "tokens/s", "peak GiB", "hours"]
    lines = ["", aligned("With random weights", header, rows), ""] if rows else []
    if "difference" in (score := stages["score"]):
        lines.append(
            f"scores differ from plain passes by {score['difference']:.1g} nats a token, within {score['limit']:g}"
        )
    if not any("error" in stage for stage in stages.values()):
        total = sum(entry["hours"] for entry in plan)
        lines.append(f"one SFT job takes about {total:.2f} hours if every response reaches the cap, besides loading")
    return "\n".join(lines)
