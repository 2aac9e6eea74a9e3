"""Weights & Biases. One run for each job, logged by the command and never by a rank.

Results are stored before they are logged, and a failure here only ends the logging.
"""

import logging
import netrc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from train.arms import job_id
from train.preflight import Run
from train.results.findings import Finding
from train.results.records import Record
from train.results.sections import sections_of
from train.runtime.identity import first_line
from train.runtime.store import ROWS, Row, Stage, digest, locked, read_json, read_jsonl, write_json
from train.settings import Settings, flatten

_TABLE_ROWS = 100

log = logging.getLogger(__name__)


def _guarded(action: Callable[..., None]) -> Callable[..., None]:
    @wraps(action)
    def guarded(self: "Tracker", *arguments: Any) -> None:
        if self.run is not None and not self.broken:
            try:
                action(self, *arguments)
            except Exception as error:
                self.broken = True
                log.warning("W&B failed, so this job is logged no further: %s", first_line(error))

    return guarded


class Tracker:
    def __init__(self, run: Any = None) -> None:
        self.run, self.broken = run, False
        self._logged_step = int(run.summary.get("train/step", 0)) if run else 0  # above 0 in a resumed online run

    @_guarded
    def follow_training(self, folder: Path) -> None:
        for file in folder.glob("log.jsonl"):
            for entry in read_jsonl(file):
                if entry["step"] > self._logged_step:
                    self.run.log({f"train/{key}": value for key, value in entry.items() if value is not None})
                    self._logged_step = entry["step"]

    @_guarded
    def log_scores(self, scores: Stage) -> None:
        self.run.summary.update(flatten(scores.summary, "score/"))

    @_guarded
    def log_finding(self, finding: Finding) -> None:
        import wandb

        [section] = sections_of([finding])
        self.run.summary.update(flatten(finding.data, f"{finding.kind}/") if finding.kind == "analyze" else {})
        media = {}
        if section.figure:
            section.figure.savefig(picture := Path(self.run.dir) / f"{section.name}.png", dpi=160)
            media["plot"] = wandb.Image(str(picture))
        for number, grid in enumerate(filter(lambda grid: grid.rows, section.grids), start=1):
            rows = [[grid.caption, *row] for row in grid.rows]
            media[f"table_{number}"] = wandb.Table(columns=["table", *grid.header], data=rows)
        self.run.log(flatten(media, f"{finding.kind}/"))

    @_guarded
    def log_dataset(self, dataset: Stage) -> None:
        import wandb

        self.run.summary.update(flatten(dataset.summary, "dataset/") | {"dataset/requested_rate": self.run.config.rate})
        columns = ["question", "original", "response", "original_tokens", "tokens"]
        rows = [[row[column] for column in columns] for row in dataset.rows()[:_TABLE_ROWS]]
        self.run.log({"dataset/examples": wandb.Table(columns=columns, data=rows)})
        self.run.log_artifact(dataset.folder / ROWS, name=dataset.folder.name, type="dataset")

    @_guarded
    def log_adapter(self, tuned: Stage) -> None:
        import wandb

        artifact = wandb.Artifact(tuned.folder.name, type="model")
        for file in (tuned.folder / "adapter").glob("adapter_*"):
            artifact.add_file(str(file))
        self.run.log_artifact(artifact)

    @_guarded
    def log_evaluation(self, record: Record) -> None:
        prefix = f"{'base' if record.method == 'base' else 'eval'}/{record.benchmark}/"
        self.run.log(flatten(record.metrics(), prefix))

    @_guarded
    def log_comparison(self, rows: list[Row], plots: list[Path]) -> None:
        import wandb

        table = wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows])
        self.run.log({"comparison": table, **{plot.stem: wandb.Image(str(plot)) for plot in plots}})


@contextmanager
def track(run: Run, group: str) -> Iterator[Tracker]:
    settings = run.settings
    config = flatten(settings.model_dump(mode="json", exclude={"wandb"}))
    # No dots: W&B's filters read a dot as nesting.
    config = {key.replace(".", "/"): value for key, value in config.items()}
    config |= {"method": settings.arm, "rate": settings.effective_rate, "model": settings.model.name}
    rate = f"-rate{settings.rate:g}" if settings.effective_rate else ""
    name = f"{Path(settings.model.name).name}-{settings.arm}{rate}-seed{settings.seed}"
    with _session(settings, job_id(run), name=name, group=group, job_type=settings.task, config=config) as tracker:
        yield tracker


def log_summary(settings: Settings, group: str, rows: list[Row], plots: list[Path]) -> None:
    with _session(settings, digest(rows), name="summary", group=group, job_type="summary") as tracker:
        tracker.log_comparison(rows, plots)


def mode_of(settings: Settings) -> str:
    mode = settings.wandb.mode or os.environ.get("WANDB_MODE", "online")
    return "offline" if mode == "online" and not _logged_in() else mode


@contextmanager
def _session(settings: Settings, key: str, group: str, **options: Any) -> Iterator[Tracker]:
    """The run for `key`: continued if it was interrupted, and not logged again if it finished."""
    mode, target = mode_of(settings), settings.wandb.model_dump(include={"project", "entity"})
    name = f"wandb-{digest([key, mode, target, settings.wandb.group])}"
    note = settings.out / ".tracking" / f"{name}.json"
    with locked(settings.out, name):
        # The id is random: another `out` with equal settings is another run.
        state = read_json(note) if note.exists() else {"id": os.urandom(6).hex(), "finished": False}
        if mode == "disabled" or state["finished"]:
            yield Tracker()
            return
        write_json(note, state)
        tracker = _start(settings.out, mode, id=state["id"], group=settings.wandb.group or group, **target, **options)
        exit_code = 1
        try:
            yield tracker
            exit_code = 0
        finally:
            if tracker.run is not None:
                try:
                    as_asked = tracker.run.offline == (mode == "offline")  # if not, a rerun logs it online
                    # Without this, the jobs of a sweep would merge into one run.
                    tracker.run.finish(exit_code=exit_code)
                    write_json(note, state | {"finished": exit_code == 0 and as_asked and not tracker.broken})
                except Exception as error:
                    log.warning("W&B could not finish its run: %s", first_line(error))


def _start(out: Path, mode: Any, **options: Any) -> Tracker:
    # Artifacts are staged here; an offline run cannot be synced without them.
    os.environ.setdefault("WANDB_DATA_DIR", str(out.resolve() / "wandb"))
    try:
        import wandb

        # No capture of the console, git state or system: the command line and remotes may hold tokens.
        quiet = wandb.Settings(silent=True, console="off", disable_git=True, x_disable_meta=True, init_timeout=60)
        resume: Any = "allow" if mode == "online" else None
        run = wandb.init(dir=out, mode=mode, resume=resume, reinit="create_new", settings=quiet, **options)
        run.define_metric("train/*", step_metric="train/step")
        if mode == "online":
            log.info("W&B: %s", run.url)
        return Tracker(run)
    except Exception as error:
        log.warning("W&B could not start %s: %s", mode, first_line(error))
        return _start(out, "offline", **options) if mode == "online" else Tracker()


def _logged_in() -> bool:
    """Asked without W&B, which would prompt."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlparse(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    with suppress(OSError, netrc.NetrcParseError):
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    return False
