"""Check all that can be checked before a model loads, and pin down what the run is made of."""

import json
import logging
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

from safetensors import SafetensorError, safe_open

from train.config.settings import Launch, NamedPlugin, Settings
from train.data.problems import load_problems
from train.errors import RunError
from train.methods.exemplars import fixed_exemplars
from train.pipeline.run import Run, source_file
from train.store.files import Row, digest
from train.store.identity import code_digest, file_hash, folder_fingerprint, format_1_fingerprint, identify

_VLLM_RESOURCES = {"gpu_memory_utilization", "max_num_seqs", "max_num_batched_tokens", "enforce_eager", "swap_space"}

log = logging.getLogger(__name__)


def check_machine(settings: Settings) -> str:
    """Refuse what is not installed or not there, and return the engine that generates."""
    engine = settings.generate.engine
    if engine == "auto":
        engine = "vllm" if find_spec("vllm") and not settings.model.quantize else "transformers"
    if engine == "vllm":
        _require("vllm", "vllm", "generate.engine=vllm")
    if settings.task == "grpo" and settings.grpo.engine == "vllm":
        _require("vllm", "vllm", "grpo.engine=vllm")
    if settings.launch.uses_deepspeed and (settings.trains or settings.task == "doctor"):
        _require("deepspeed", "deepspeed", f"launch={settings.launch.strategy}")
    if not settings.dry_run:  # which may be on a login node
        _check_devices(settings.launch)
    return engine


def prepare(settings: Settings) -> Run:
    engine = check_machine(settings)
    problems = load_problems(settings)
    method, perturber = _identify_task(settings), _identify_perturber(settings)
    identity = identify("model.name", settings.model.name, settings.model.revision, settings.out)
    shaping = {"dtype", "trust_remote_code", "system", "instruction", "template_kwargs", "quantize", "markers"}
    model = settings.model.model_dump(mode="json", include=shaping)
    model |= {"weights": identity.fingerprint, "adapter": _identify_adapter("model", settings)}
    if settings.task == "steer" and settings.steer.directions:
        method["directions"] = _identify_directions(settings, settings.steer.directions, identity.fingerprint)
    decoder = _identify_plugin("decode", settings.decode, "train.decoding.decoders.plain")
    if decoder and settings.decode.name not in ("no_think", "concise"):
        decoder["cue"] = settings.model.cue
    objective = _identify_plugin("objective", settings.objective, "train.objectives.sft.trainer")
    pinned = settings.with_model(revision=identity.revision)
    return Run(pinned, problems, model, method, perturber, _identify_engine(settings, engine), decoder, objective)


def _identify_plugin(key: str, plugin: NamedPlugin, default: str) -> Row | None:
    """None for the default, which format 1 did not name."""
    if plugin.function == default:
        return None
    if default.endswith(f".{plugin.name}") or plugin.name == "base":
        raise RunError(f"{key}.function={plugin.function} needs a name of its own in the results; set {key}.name")
    file = _find_function(key, plugin.function)
    return plugin.model_dump(exclude={"name"}) | ({} if _is_ours(file) else {"source": code_digest([file])})


def _find_function(key: str, function: str) -> Path:
    module = function.rpartition(".")[0]
    if (file := source_file(module)) is None:
        raise RunError(f"{key}.function={function}: cannot find {module}; is its folder on PYTHONPATH?")
    return file


def _is_ours(file: Path) -> bool:
    return file.resolve().is_relative_to(Path(__file__).resolve().parent.parent)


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


def _identify_directions(settings: Settings, file: Path, weights: str) -> str:
    folder, out = Path(settings.model.name), settings.out
    try:
        with safe_open(file, "np") as stored:
            origin = json.loads(stored.metadata()["metadata"])["model"]
    except (OSError, SafetensorError, LookupError, TypeError) as error:
        raise RunError(f"steer.directions={file} is not a directions file from recipe=steer: {error}") from error
    if origin["weights"] not in (weights, folder.is_dir() and format_1_fingerprint(folder, out)):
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
    identity = method.model_dump(exclude={"name", "check"})
    if method.check:
        _find_function("method.check", method.check)
        resolve_name(method.check)(settings)
    if settings.objective.name == "preference" and method.function.endswith(".unpruned"):
        raise RunError("objective=preference has nothing to prefer under method=unpruned")
    if method.search and method.search.exemplars != "own":
        identity["search"]["exemplars"] = digest(fixed_exemplars(method.search))
    ratios = method.options.get("ratios")
    if "ratios" in method.options and bool(ratios) != bool(method.prompt_suffix):
        raise RunError("method.options.ratios and method.prompt_suffix go together; see method=tokenskip_published")
    if ratios and round(1 - settings.rate, 6) not in ratios:
        log.warning("rate=%g asks the model to keep a share that it is not trained on: %s", settings.rate, ratios)
    if settings.rate_unit == "tokens" and method.function.endswith(".tts_chain"):
        raise RunError("method=tts_chain counts steps; set rate_unit=steps")
    if "compressor" in method.needs:
        identity["compressor"] = _identify_compressor(settings, f"method={method.name}")
    if method.measure:
        _find_function("method.measure", method.measure.function)
    # The edits of someone who is writing a method stand side by side in the table. Ours replace their stale rows.
    file = _find_function("method", method.function)
    if not (_is_ours(file) and file.stem in ("chain", "core", "ranking", "st_icl", "tokenskip")):
        identity["source"] = digest(file.read_bytes().hex())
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
