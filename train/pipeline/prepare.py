"""Turn settings into a run: read its problems, and pin down by content what it is made of."""

import json
import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

from safetensors import SafetensorError, safe_open

from train.config.options import OPTIONS
from train.config.secrets import hidden
from train.config.settings import NamedPlugin, Plugin, Settings, checked
from train.data.overlap import was_seen
from train.data.problems import Problems, load_problems
from train.errors import RunError
from train.methods.exemplars import fixed_exemplars
from train.pipeline.checks import check_machine, check_prompts, require
from train.pipeline.run import Run
from train.store.files import Row, digest
from train.store.identity import adapter_fingerprint, code_digest, file_hash, identify
from train.store.origin import read_origin

_SHAPES_THE_MODEL = {"dtype", "trust_remote_code", "system", "instruction", "template_kwargs", "quantize", "markers"}
_VLLM_RESOURCES = {"gpu_memory_utilization", "max_num_seqs", "max_num_batched_tokens", "enforce_eager", "swap_space"}

log = logging.getLogger(__name__)


def prepare(settings: Settings, problems: Problems | None = None, rivals: Iterable[Settings] = ()) -> Run:
    """Check all that can be checked before a model loads.

    `problems` saves reading them again. `rivals` will share them, so what those were trained on is left out too.
    """
    engine = check_machine(settings)
    for key, adapter in (("model", settings.model.adapter), ("grpo", settings.grpo.adapter)):
        for name in ("adapter_model.safetensors", "adapter_config.json"):
            if adapter and not (adapter / name).exists():
                raise RunError(f"{key}.adapter={adapter}: there is no {name} in that folder")
    if problems is None:
        folders = [folder for own in (settings, *rivals) for folder in own.tuned_folders]
        seen = {key for folder in folders if (origin := read_origin(folder)) for key in origin.seen}
        problems = load_problems(settings, partial(was_seen, seen=seen) if seen else None)
    method, perturber = _identify_task(settings), _identify_perturber(settings)
    identity = identify("model.name", settings.model.name, settings.model.revision, settings.out)
    if settings.task == "steer" and settings.steer.directions:
        method["directions"] = _identify_directions(settings, settings.steer.directions, identity.fingerprint)
    decoder = _unless_default("decode", settings.decode, "plain")
    if decoder and decoder["function"] not in ("no_think", "concise"):
        decoder["cue"] = settings.model.cue
    run = Run(
        settings.with_model(revision=identity.revision),
        problems,
        model=settings.model.model_dump(mode="json", include=_SHAPES_THE_MODEL) | {"weights": identity.fingerprint},
        method=method,
        perturber=perturber,
        engine=_identify_engine(settings, engine),
        decoder=decoder,
        objective=_unless_default("objective", settings.objective, "sft"),
    ).with_adapter(settings.model.adapter, settings.model.adapter_scale)
    if function := settings.grader.function:
        run = replace(run, grader=f"{function.rpartition('.')[2]} {_source_of('grader', function)}")
        _check_grader(run, function)
    check_prompts(run)
    return run


def _identify_plugin(key: str, plugin: Plugin, checks_itself: bool = False) -> Row:
    """Ours is known by its short name, and its options are checked here. A user's is known by its source."""
    if not (options := OPTIONS.get(plugin.function.removeprefix("train."))):
        source = _source_of(key, plugin.function)
        return {"function": plugin.function, "options": plugin.options, "source": source}
    if not checks_itself:
        checked(options, plugin.options, f"{key}.options")
    return {"function": plugin.function.removesuffix(".trainer").rpartition(".")[2], "options": plugin.options}


def _unless_default(key: str, plugin: NamedPlugin, default: str) -> Row | None:
    identity = _identify_plugin(key, plugin)
    if identity["function"] == default:
        return None
    if plugin.name in (default, "base"):
        raise RunError(f"{key}.function={plugin.function} needs a name of its own in the results; set {key}.name")
    return identity


def _source_of(key: str, function: str) -> str:
    """A digest of the code behind a user's function."""
    module = function.rpartition(".")[0]
    try:
        spec = find_spec(module)
    except ModuleNotFoundError:
        spec = None
    if not (spec and spec.origin):
        raise RunError(f"{key}.function={function}: cannot find {module}; is its folder on PYTHONPATH?")
    return code_digest(Path(spec.origin), module)


def _identify_engine(settings: Settings, name: str) -> Row:
    if name == "server":  # its address may change from one day to the next
        return {"engine": name, "served": digest(settings.generate.server.model)}
    options = {key: value for key, value in settings.generate.vllm.items() if key not in _VLLM_RESOURCES}
    return {"engine": name, "vllm": hidden(options)} if name == "vllm" and options else {"engine": name}


def _identify_task(settings: Settings) -> Row:
    if settings.task in ("train", "prune"):
        return _identify_method(settings)
    if settings.task == "grpo":
        return {"adapter": settings.grpo.adapter and adapter_fingerprint(settings.grpo.adapter, settings.out)}
    if settings.task == "reprompt" and "llmlingua" in settings.reprompt.baselines:
        return {"compressor": _identify_compressor(settings, "llmlingua in reprompt.baselines")}
    return {}


def _identify_method(settings: Settings) -> Row:
    method = settings.method
    if method.check:
        _source_of("method.check", method.check)
        resolve_name(method.check)(settings)
    identity = method.model_dump(mode="json", exclude={"name", "check"})
    identity |= _identify_plugin("method", method, checks_itself=bool(method.check))
    if method.measure:
        identity["measure"] = _identify_plugin("method.measure", method.measure, checks_itself=bool(method.check))
    if method.search and method.search.exemplars != "own":
        identity["search"]["exemplars"] = digest(fixed_exemplars(method.search))
    if settings.objective.name == "preference" and identity["function"] == "unpruned":
        raise RunError("objective=preference has nothing to prefer under method=unpruned")
    if settings.rate_unit == "tokens" and identity["function"] == "tts_chain":
        raise RunError("method=tts_chain counts steps; set rate_unit=steps")
    ratios = method.options.get("ratios")
    if "ratios" in method.options and bool(ratios) != bool(method.prompt_suffix):
        raise RunError("method.options.ratios and method.prompt_suffix go together; see method=tokenskip_published")
    if ratios and round(1 - settings.rate, 6) not in ratios:
        log.warning("rate=%g asks the model to keep a share that it is not trained on: %s", settings.rate, ratios)
    if "compressor" in method.needs:
        identity["compressor"] = _identify_compressor(settings, f"method={method.name}")
    return identity


def _identify_perturber(settings: Settings) -> Row | None:
    perturber = settings.score.perturber
    if not perturber.model:
        return None
    if perturber.api_key_env and not os.environ.get(perturber.api_key_env):
        raise RunError("the environment variable that score.perturber.api_key_env names is not set")
    # Not the URL: the same model on another port writes the same rewritings.
    name = perturber.model
    model = name if perturber.url else identify("score.perturber.model", name, None, settings.out).fingerprint
    return {"model": model, "max_tokens": perturber.max_tokens, "request": hidden(perturber.request)}


def _identify_directions(settings: Settings, file: Path, weights: str) -> str:
    try:
        with safe_open(file, "np") as stored:
            origin = json.loads(stored.metadata()["metadata"])["model"]
    except (OSError, SafetensorError, LookupError, TypeError) as error:
        raise RunError(f"steer.directions={file} is not a directions file from recipe=steer: {error}") from error
    if origin["weights"] != weights:
        raise RunError(f"steer.directions={file} comes from other weights ({origin['name']}, {origin['weights']})")
    return file_hash(file, settings.out)


def _identify_compressor(settings: Settings, cause: str) -> str:
    require("llmlingua", "tokenskip", cause)
    if not any(name in settings.compressor for name in ("bert-base-multilingual-cased", "xlm-roberta-large")):
        raise RunError(f"compressor={settings.compressor}: llmlingua knows its two models by name; keep that name")
    return identify("compressor", settings.compressor, None, settings.out).fingerprint


def _check_grader(run: Run, function: str) -> None:
    """Refuse a function that does not load, and data without short answers for work that reads one out."""
    try:
        resolve_name(function)
    except Exception as error:
        raise RunError(f"grader.function={function} does not load: {type(error).__name__}: {error}") from error
    golds = [problem.gold for problem in run.problems.train]
    if run.settings.reads_answers and 2 * sum(not 0 < len(gold) <= 100 or "\n" in gold for gold in golds) > len(golds):
        raise RunError(
            f"{run.settings.arm} measures the probability of a short answer, and most of these problems have none; "
            "use method=shortest, st_icl, tokenskip, entropy, surprisal or random, or grpo.reward=length"
        )
