"""Check all that can be checked before a model loads, and pin down what the run is made of."""

import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from safetensors import SafetensorError, safe_open

from train.data.problems import Problems, load_problems
from train.errors import RunError
from train.methods.exemplars import fixed_exemplars
from train.runtime.identity import file_hash, folder_fingerprint, identify
from train.runtime.store import Row, digest
from train.settings import Launch, Settings

_VLLM_RESOURCES = {"gpu_memory_utilization", "max_num_seqs", "max_num_batched_tokens", "enforce_eager", "swap_space"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    settings: Settings  # with the model's revision pinned
    problems: Problems
    model: Row  # all that decides the model's probabilities for a question
    method: Row  # the task's further inputs: for SFT, all that decides how the method rewrites a response
    perturber: Row | None
    engine: Row  # its name, and the options that change what it writes


def prepare(settings: Settings) -> Run:
    engine = settings.generate.engine
    if engine == "auto":
        engine = "vllm" if find_spec("vllm") else "transformers"
    if engine == "vllm":
        _require("vllm", "vllm", "generate.engine=vllm")
    if settings.launch.uses_deepspeed and settings.trains:
        _require("deepspeed", "deepspeed", f"launch={settings.launch.strategy}")
    _check_devices(settings.launch)
    problems = load_problems(settings)
    method, perturber = _identify_task(settings), _identify_perturber(settings)
    identity = identify("model.name", settings.model.name, settings.model.revision, settings.out)
    model = settings.model.model_dump(
        include={"dtype", "trust_remote_code", "system", "instruction", "template_kwargs"}
    )
    model |= {"weights": identity.fingerprint, "adapter": _identify_adapter("model", settings)}
    model |= settings.model.model_dump(include={"quantize"}, exclude_defaults=True)
    if settings.task == "steer" and settings.steer.directions:
        method["directions"] = _identify_directions(settings.steer.directions, model, settings.out)
    pinned = settings.model_copy(update={"model": settings.model.model_copy(update={"revision": identity.revision})})
    return Run(pinned, problems, model, method, perturber, _identify_engine(settings, engine))


def _identify_engine(settings: Settings, name: str) -> Row:
    options = {key: value for key, value in settings.generate.vllm.items() if key not in _VLLM_RESOURCES}
    return {"engine": name, "vllm": options} if name == "vllm" and options else {"engine": name}


def _identify_task(settings: Settings) -> Row:
    if settings.task == "train":
        return _identify_method(settings)
    if settings.task == "grpo":
        return {"adapter": _identify_adapter("grpo", settings)}
    if settings.task == "reprompt" and "llmlingua" in settings.reprompt.baselines:
        return {"compressor": _identify_compressor(settings, "llmlingua in reprompt.baselines")}
    return {}


def _identify_perturber(settings: Settings) -> Row | None:
    perturber = settings.score.perturber
    if not perturber.model:
        return None
    if perturber.api_key_env and not os.environ.get(perturber.api_key_env):
        raise RunError("the environment variable that score.perturber.api_key_env names is not set")
    # Not the URL: the same model on another port writes the same rewritings.
    name = perturber.model
    model = name if perturber.url else identify("score.perturber.model", name, None, settings.out).fingerprint
    return {"model": model, **perturber.model_dump(include={"max_tokens", "request"})}


def _identify_directions(file: Path, model: Row, out: Path) -> str:
    try:
        with safe_open(file, "np") as stored:
            origin = json.loads(stored.metadata()["metadata"])["model"]
    except (OSError, SafetensorError, LookupError, TypeError) as error:
        raise RunError(f"steer.directions={file} is not a directions file from recipe=steer: {error}") from error
    if origin["weights"] != model["weights"]:
        raise RunError(f"steer.directions={file} comes from other weights ({origin['name']}, {origin['weights']})")
    return file_hash(file, out)


def _identify_compressor(settings: Settings, cause: str) -> str:
    _require("llmlingua", "tokenskip", cause)
    if not any(name in settings.compressor for name in ("bert-base-multilingual-cased", "xlm-roberta-large")):
        raise RunError(f"compressor={settings.compressor}: llmlingua knows its two models by name; keep that name")
    return identify("compressor", settings.compressor, None, settings.out).fingerprint


def _identify_adapter(section: str, settings: Settings) -> str | None:
    adapter = getattr(settings, section).adapter
    if adapter and not (adapter / "adapter_model.safetensors").exists():
        raise RunError(f"{section}.adapter={adapter}: there is no adapter_model.safetensors in that folder")
    return folder_fingerprint(adapter, settings.out) if adapter else None


def _identify_method(settings: Settings) -> Row:
    method = settings.method
    identity = method.model_dump(exclude={"name"})
    if method.search and method.search.exemplars != "own":
        identity["search"]["exemplars"] = digest(fixed_exemplars(method.search))
    ratios = method.options.get("ratios")
    if "ratios" in method.options and bool(ratios) != bool(method.prompt_suffix):
        raise RunError("method.options.ratios and method.prompt_suffix go together; see method=tokenskip_published")
    if ratios and round(1 - settings.rate, 6) not in ratios:
        log.warning("rate=%g asks the model to keep a share that it is not trained on: %s", settings.rate, ratios)
    if "compressor" in method.needs:
        identity["compressor"] = _identify_compressor(settings, f"method={method.name}")
    module = method.function.rpartition(".")[0]
    try:
        spec = find_spec(module)
    except ModuleNotFoundError:
        spec = None
    if spec is None or spec.origin is None:
        raise RunError(f"method.function={method.function}: cannot find {module}; is its folder on PYTHONPATH?")
    # Whoever is writing a method edits its file between runs. Comments in ours may change without cost.
    if Path(spec.origin).stem not in ("chain", "ranking", "st_icl", "tokenskip") or not module.startswith("train."):
        identity["source"] = digest(Path(spec.origin).read_bytes().hex())
    return identity


def _require(package: str, extra: str, cause: str) -> None:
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
