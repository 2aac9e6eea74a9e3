"""Refuse, before any weights load, what this machine or this model cannot do."""

import os
import subprocess
import sys
from importlib.util import find_spec

from train.config.settings import Launch, Settings
from train.data.problems import pool_digest
from train.errors import RunError
from train.pipeline.run import Run
from train.pipeline.stages.generate import dialogue, evaluation_inputs
from train.store.files import digest, write_json


def check_machine(settings: Settings) -> str:
    """Refuse what is not installed or not there, and return the engine that generates."""
    engine = settings.generate.engine
    if engine == "auto":
        engine = "vllm" if find_spec("vllm") and not settings.model.quantize else "transformers"
    if engine == "vllm":
        require("vllm", "vllm", "generate.engine=vllm")
    if settings.task == "grpo" and settings.grpo.engine == "vllm":
        require("vllm", "vllm", "grpo.engine=vllm")
    if settings.launch.uses_deepspeed and (settings.trains or settings.task == "doctor"):
        require("deepspeed", "deepspeed", f"launch={settings.launch.strategy}")
    if settings.model.quantize == "nf4":
        require("bitsandbytes", "qlora", "model.quantize=nf4")
    if any(training.trainer or training.lora.model_extra for training in (settings.sft, settings.grpo)):
        from train.objectives import options  # which imports torch

        options.check(settings)
    if not settings.dry_run:  # which may be on a login node
        _check_devices(settings.launch)
    return engine


def check_prompts(run: Run) -> None:
    """Refuse questions that the model would misread, and a decoder that cannot run on it."""
    settings, sets = run.settings, [*run.problems.test.values(), *run.problems.validation.values()]
    tests, cap = [problem for problems in sets for problem in problems], settings.evaluate.max_tokens
    checked = [run.model, run.decoder, cap, pool_digest(run.problems.train), pool_digest(tests)]
    if (note := settings.out / ".checked" / digest(checked)).exists():  # the tokenizer takes seconds to load
        return
    for problem in [*run.problems.train, *tests]:
        if tokens := run.policy.chat.control_tokens_in(problem.question):
            cause = f"a question holds {tokens[0]}, which {settings.model.name} would read as a token of its template"
            raise RunError(f"{cause}; remove it from: {problem.question[:80]}")
    if tests:
        longest = max((problem.question for problem in tests), key=len)
        next(dialogue(run.policy, evaluation_inputs(run, "") | {"cap": cap}, {"question": longest, "sample": 0}))
    write_json(note, {})


def require(package: str, extra: str, cause: str) -> None:
    """Refuse a setting whose package is not installed, and name the extra that brings it."""
    if find_spec(package) is None:
        raise RunError(
            f"{cause} needs {package}, which is not installed; in the checkout, run: pip install '.[{extra}]'"
        )


def _check_devices(launch: Launch) -> None:
    wanted = max(launch.processes, launch.gpus_per_model)
    if wanted == 1:
        return
    gpus, cores = count_gpus(), os.cpu_count() or 1
    key = "launch.processes" if wanted == launch.processes else "launch.gpus_per_model"
    if gpus and wanted > gpus:
        raise RunError(f"{key}={wanted}, but {gpus} GPUs are visible; set it to {gpus} or less")
    if not gpus and launch.gpus_per_model > 1:
        raise RunError(f"launch.gpus_per_model={launch.gpus_per_model}, but no GPU is visible; set it to 1")
    if not gpus and wanted > cores:
        raise RunError(f"{key}={wanted}, but no GPU is visible and there are {cores} cores; set it to {cores} or less")


def count_gpus() -> int:
    """Asked of a child, so that the command itself never loads torch or holds a GPU."""
    ask = [sys.executable, "-P", "-c", "import torch; print(torch.cuda.device_count())"]
    return int(subprocess.run(ask, stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-1])
