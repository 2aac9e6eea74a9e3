"""The `ttsprune` command: Hydra composes each job, and this file alone knows that."""

import gc
import logging
import os
import re
import shlex
import signal
import sys
import traceback
from importlib.metadata import version
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, ListConfig, OmegaConf, read_write
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from train.config.overrides import quote_overrides
from train.config.secrets import refuse_secrets, refuse_secrets_in, shown
from train.config.settings import RACE_TAKES_NO_ARM, Settings, validate
from train.errors import RunError, first_line
from train.pipeline.tasks import run_job
from train.reporting.grid import aligned
from train.reporting.report import write_report, write_results_csv
from train.reporting.tables import as_terminal
from train.reporting.tracking import log_summary, mode_of
from train.store.files import Row, read_json, write_json

CONF = Path(__file__).parent.parent / "conf"
_UNREAD = re.compile(r"\b(request|vllm|url|spawn)\b[\w.]*=")
_WORST = {"accuracy": 0.0, "tokens": 1e9, "merit": -2.0}  # for a job that failed; Optuna would stop at a NaN

log = logging.getLogger(__name__)

# Cached, so that a job which a launcher starts in another process reports to the command's folder.
OmegaConf.register_new_resolver("pid", os.getpid, replace=True, use_cache=True)


class Invocation(Callback):
    """Remembers where Hydra puts this command's jobs. They may run on other machines, so they report by file."""

    folder: Path | None = None

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        Invocation.folder = Path(config.hydra.run.dir)

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        try:  # Hydra is about to save the whole configuration, and would swallow any other exception
            refuse_secrets_in(OmegaConf.to_container(config))
        except RunError as error:
            sys.exit(f"error: {error}")
        Invocation.folder = Path(config.hydra.sweep.dir)
        if config.hydra.launcher._target_.endswith(".SlurmLauncher"):
            _ask_for_resources(config)


def _ask_for_resources(config: DictConfig) -> None:
    """submitit's defaults are no GPU, one core and an hour. Slurm refuses a resource that is asked for in two ways."""
    given = {override.partition("=")[0].rpartition(".")[2] for override in config.hydra.overrides.hydra}
    with read_write(slurm := config.hydra.launcher):
        given |= {key for key in slurm if slurm[key] is not None and (key, slurm[key]) != ("timeout_min", 60)}
        given |= {key.replace("-", "_") for key in slurm.additional_parameters}
        if given.isdisjoint({"gpus", "gpus_per_node", "gpus_per_task", "gres"}):
            slurm.gpus_per_node = max(config.launch.processes, config.launch.gpus_per_model)
        if given.isdisjoint({"cpus_per_task", "cpus_per_gpu"}):
            slurm.cpus_per_task = 8
        if given.isdisjoint({"timeout_min", "time"}):
            slurm.timeout_min = 720


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop is handled like Ctrl-C
    os.environ["PYTHONSAFEPATH"] = "1"  # or a child would import the working folder's train.py in place of our package
    gc.set_threshold(100_000)  # imports and rows make many objects and few cycles, and this process holds no tensors
    if "--version" in sys.argv[1:]:  # Hydra would print its own
        print(f"ttsprune {version('ttsprune')}")
        return
    try:
        refuse_secrets(sys.argv[1:])
        sys.argv[1:] = quote_overrides(sys.argv[1:])
        hydra.main(str(CONF), "config", version_base="1.3")(job)()
        if Invocation.folder:  # not after --help or --cfg
            sys.exit(_conclude(Invocation.folder))
    except KeyboardInterrupt:
        print("\ninterrupted; the same command resumes", file=sys.stderr)
        sys.exit(130)
    except (RunError, OSError) as error:
        sys.exit(f"error: {error}")


def job(config: DictConfig) -> float | list[float]:
    """Run one job, and return what a sweeper optimises. It never raises, so that the other jobs of a sweep go on."""
    context = HydraConfig.get()
    folder, overrides, figures = Path(context.runtime.output_dir), list(context.overrides.task), {}
    _set_up_logging(folder / "log.txt")
    sweeping = context.mode is not None and context.mode.name == "MULTIRUN"
    (folder.parent / "multirun.yaml").unlink(missing_ok=True)  # nothing reads it, and it holds what we do not publish
    outcome: Row = {"job": " ".join(_without_values(overrides)), "sweep": sweeping, "status": "failed"}
    try:
        write_json(folder / "job.json", outcome | {"error": "it did not finish"})
        settings = to_settings(config)
        if sweeping and settings.task == "shorten" and not OmegaConf.is_interpolation(config, "out"):
            raise RunError("a folder holds one decision; give each race its own, as with 'out=runs/${seed}'")
        candidates, can_be_shown = candidates_of(settings, overrides), _without_values(overrides) == overrides
        outcome["settings"] = shown(settings.model_dump(mode="json"))
        command = shlex.join(["ttsprune", *_flags(), *overrides]) if can_be_shown else "the same command with"
        paths = run_job(settings, sweeping, candidates, command)
        figures = paths.pop("figures", {})
        if "plan" in paths:
            outcome["plan"] = paths.pop("plan")
        elif sweeping:
            write_results_csv(settings.out)  # a long sweep can be read while it runs
        outcome |= {"status": "finished", "paths": {name: str(path) for name, path in paths.items()}}
    except (RunError, OSError) as error:
        outcome["error"] = str(error)
    except Exception as error:
        traceback.print_exc()
        outcome["error"] = f"{type(error).__name__}: {first_line(error)}"
    if sweeping and "error" in outcome:
        log.warning("this job failed: %s", outcome["error"])
    write_json(folder / "job.json", outcome)
    return _objective(figures, context.sweeper.get("direction"))


def to_settings(config: DictConfig) -> Settings:
    """A composed configuration, validated."""
    if config.task in ("compare", "status", "clean") and OmegaConf.is_missing(config.model, "name"):
        config.model.name = "unused"
    try:
        return validate(OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise RunError(f"{error.full_key} is not set; set it, or choose a recipe such as recipe=demo") from error
    except OmegaConfBaseException as error:
        raise RunError(f"{error.full_key}: {first_line(error)}") from error


def candidates_of(settings: Settings, overrides: list[str]) -> dict[str, Settings]:
    """For a race, the settings of each entry of `shorten.candidates`: the job's, with the entry's on top."""
    candidates = {}
    if settings.task == "shorten" and any(override.startswith(("method=", "rate=")) for override in overrides):
        raise RunError(RACE_TAKES_NO_ARM)
    for text in settings.shorten.candidates if settings.task == "shorten" else ():
        try:
            refuse_secrets(own := shlex.split(text))
            if _without_values(own) != own:
                raise RunError("the candidates are published, so give this setting to the whole command")
            task = "task=train" if any(override.startswith("method=") for override in own) else "task=evaluate"
            candidates[text] = to_settings(hydra.compose("config", [*overrides, task, *quote_overrides(own)]))
        except (HydraException, RunError, ValueError) as error:
            raise RunError(f"shorten.candidates, number {len(candidates) + 1}: {first_line(error)}") from error
    return candidates


def _flags() -> list[str]:
    """Those of Hydra's own that say where the user's configuration is."""
    folders = [source.path for source in HydraConfig.get().runtime.config_sources if source.provider == "command-line"]
    return [f"--config-dir={folder}" for folder in folders]


def _without_values(overrides: list[str]) -> list[str]:
    """The overrides, less the values of those that go to another program unread."""
    return [f"{text.partition('=')[0]}=..." if _UNREAD.search(text) else text for text in overrides]


def _objective(figures: Row, direction: Any) -> float | list[float]:
    """Accuracy and tokens for a search with two directions. Otherwise the merit, signed so that better is better."""
    figures = _WORST | figures
    if isinstance(direction, ListConfig):
        return [figures["accuracy"], figures["tokens"]]
    return float(figures["merit"]) * (-1 if "minimize" in str(direction) else 1)


def _conclude(folder: Path) -> int:
    """Show what all the jobs came to, and return the exit status."""
    _set_up_logging()
    files = sorted(folder.rglob("job.json"), key=lambda file: (len(file.parent.name), file))
    outcomes = [read_json(file) for file in files]
    finished = [outcome for outcome in outcomes if outcome["status"] == "finished"]
    for outcome in {outcome["settings"]["out"]: outcome for outcome in finished if "plan" not in outcome}.values():
        if outcome["settings"]["task"] not in ("status", "clean"):
            _show_report(validate(outcome["settings"]), outcome["sweep"])
    for outcome in finished:
        if "plan" in outcome:
            print(f"\nPlan for {outcome['job']}\n\n{outcome['plan']}")
        for name, path in outcome["paths"].items():
            print(f"{name}: {path}" + (f"  ({outcome['job']})" if outcome["sweep"] else ""))
    for outcome in outcomes:
        if "error" in outcome:
            print(
                f"{'failed: ' + outcome['job'] if outcome['sweep'] else 'error'}: {outcome['error']}", file=sys.stderr
            )
    return 0 if outcomes and len(finished) == len(outcomes) else 1


def _show_report(settings: Settings, sweep: bool) -> None:
    if report := write_report(settings.out, settings.report.against, settings.shorten.tolerance):
        wanted = {"score": "scores", "compare": ""}.get(settings.task, settings.task)
        for section in (section for section in report.sections if section.name.startswith(wanted)):
            print(f"\n{section.title}", *(aligned(g.caption, g.header, g.rows) + "\n" for g in section.grids), sep="\n")
        if report.tables and (settings.evaluates or settings.task == "compare"):
            print(f"\n{as_terminal(report.tables)}\n")
            if sweep or settings.task in ("compare", "shorten"):
                print("\n".join(report.verdict), end="\n\n")
                log_summary(settings, report)
        print(f"report: {settings.out / 'report.html'}")
    if mode_of(settings) == "offline":
        runs = shlex.quote(str(settings.out / "wandb"))
        print(f"W&B logged offline; to upload: wandb login && wandb sync {runs}/offline-run-*")


def _set_up_logging(file: Path | None = None) -> None:
    logger = logging.getLogger("train")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.handlers += [logging.FileHandler(file, encoding="utf-8", delay=True)] if file else []
    for handler, prefix in zip(logger.handlers, ("", "%(asctime)s "), strict=False):
        handler.addFilter(_label)
        handler.setFormatter(logging.Formatter(f"{prefix}%(label)s%(message)s"))
    logger.setLevel(logging.INFO)
    # Hydra turns every library's chatter on; keep only its own.
    logging.getLogger("hydra").setLevel(logging.INFO)
    logging.getLogger().setLevel(logging.WARNING)


def _label(record: logging.LogRecord) -> bool:
    record.label = "warning: " if record.levelno >= logging.WARNING else ""
    return True
