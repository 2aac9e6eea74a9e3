"""Weights & Biases. One run for each job, logged by the command and never by a rank.

Results are stored before they are logged, and a failure here only ends the logging.
"""

import logging
import netrc
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from train.config.dotted import flatten
from train.config.settings import Settings
from train.errors import first_line
from train.pipeline.arms import job_id
from train.pipeline.run import Run
from train.reporting.comparison import against_base
from train.reporting.findings import Finding
from train.reporting.problems import side_by_side
from train.reporting.records import Record, load_records
from train.reporting.sections import sections_of
from train.store.files import ROWS, Row, digest, locked, read_json, read_jsonl, write_json
from train.store.stage import Stage

_TRAINING_ROWS = 100
_RESPONSES = 10_000  # as many as W&B shows of a table
_TAG_LENGTH, _NAME_LENGTH = 64, 128  # W&B refuses more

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
    """Logs to one run. Without a run, or after a failure, its methods do nothing."""

    def __init__(self, run: Any = None, out: Path = Path()) -> None:
        self.run, self.out, self.broken = run, out, False
        self._logged_step = int(run.summary.get("train/step", 0)) if run else 0  # above 0 in a resumed online run

    @_guarded
    def follow_training(self, folder: Path) -> None:
        """The steps of the training log that are new."""
        for file in folder.glob("log.jsonl"):
            for entry in read_jsonl(file):
                if entry["step"] > self._logged_step:
                    self.run.log({f"train/{key}": value for key, value in entry.items() if value is not None})
                    self._logged_step = entry["step"]

    @_guarded
    def log_scores(self, scores: Stage) -> None:
        """The scoring stage's summary."""
        self.run.summary.update(flatten(scores.summary, "score/"))

    @_guarded
    def log_finding(self, finding: Finding) -> None:
        """An analysis, as the report shows it."""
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
        """The training rows: their summary, the first before and after, and all as an artifact."""
        self.run.summary.update(flatten(dataset.summary, "dataset/") | {"dataset/requested_rate": self.run.config.rate})
        columns = ["question", "original", "response", "original_tokens", "tokens", "note"]
        rows = read_jsonl(dataset.folder / ROWS, limit=_TRAINING_ROWS)
        self.run.log({"dataset/examples": _table([{column: row[column] for column in columns} for row in rows])})
        self._log_artifact(dataset, "rows", "dataset", [dataset.folder / ROWS])

    @_guarded
    def log_adapter(self, tuned: Stage) -> None:
        """As an artifact."""
        self._log_artifact(tuned, "adapter", "model", sorted((tuned.folder / "adapter").glob("adapter_*")))

    @_guarded
    def log_evaluation(self, record: Record) -> None:
        """Its figures, its change against base, and each response beside base's."""
        base, change = against_base(record, load_records(self.out)) or (None, None)
        values = record.metrics() | (change.columns() if change else {})
        if rows := side_by_side(self.out, record, base):
            rows.sort(key=lambda row: row["change"] not in ("regression", "gain") and not row["capped"])
            values |= {"problems": _table(rows[:_RESPONSES]), "problems_left_out": len(rows[_RESPONSES:])}
        self.run.log(flatten(values, f"{'base' if record.method == 'base' else 'eval'}/{record.benchmark}/"))

    @_guarded
    def log_comparison(self, rows: list[Row], plots: list[Path], differences: list[Row]) -> None:
        """The rows of results.csv and of comparison.csv, and the plots."""
        import wandb

        tables = {name: _table(each) for name, each in (("comparison", rows), ("differences", differences)) if each}
        self.run.log(tables | {plot.stem: wandb.Image(str(plot)) for plot in plots})

    def _log_artifact(self, stage: Stage, suffix: str, kind: str, files: list[Path]) -> None:
        import wandb

        name = re.sub(r"[^A-Za-z0-9_.-]+", "_", f"{self.run.name}-{suffix}")[-_NAME_LENGTH:]
        arm = {key: self.run.config[key] for key in ("model", "method", "rate", "seed")}
        artifact = wandb.Artifact(name, type=kind, metadata={**stage.summary, **arm, "stage": stage.folder.name})
        for file in files:
            artifact.add_file(str(file))
        self.run.log_artifact(artifact, aliases=["latest", stage.folder.name])


@contextmanager
def track(run: Run, group: str, sweep: bool = False) -> Iterator[Tracker]:
    """The job's run. A sweep logs a job that an earlier command finished again, so that its group is whole."""
    settings = run.settings
    config = flatten(settings.model_dump(mode="json", exclude={"wandb"}))
    # No dots: W&B's filters read a dot as nesting.
    config = {key.replace(".", "/"): value for key, value in config.items()}
    config |= {"method": settings.arm, "rate": settings.effective_rate, "model": settings.model.name}
    model, rate = Path(settings.model.name).name, f"rate{settings.rate:g}" if settings.effective_rate else ""
    decoder = settings.decode.name if run.decoder and settings.decode.name != settings.arm else ""
    name = "-".join(filter(None, [model, settings.arm, rate, decoder, f"seed{settings.seed}"]))
    tags = [settings.task, model, settings.arm, rate, decoder, *run.problems.test]
    options: Row = {"name": name, "job_type": settings.task, "config": config}
    with _session(settings, job_id(run), group, sweep, tags, **options) as tracker:
        yield tracker


def log_summary(
    settings: Settings, group: str, rows: list[Row], plots: list[Path], differences: Sequence[Row] = ()
) -> None:
    """The run that ends a sweep."""
    key, sweep = digest([rows, differences]), settings.task != "compare"
    with _session(settings, key, group, sweep, ["summary"], name="summary", job_type="summary") as tracker:
        tracker.log_comparison(rows, plots, list(differences))


def mode_of(settings: Settings) -> str:
    """As asked, but offline where online would need a login."""
    mode = settings.wandb.mode or os.environ.get("WANDB_MODE", "online")
    return "offline" if mode == "online" and not _logged_in() else mode


@contextmanager
def _session(
    settings: Settings, key: str, group: str, sweep: bool, tags: list[str], **options: Any
) -> Iterator[Tracker]:
    """The run for `key`: continued if it was interrupted, and logged again only for another sweep's group."""
    mode, target = mode_of(settings), settings.wandb.model_dump(include={"project", "entity"})
    name, group = f"wandb-{digest([key, mode, target, settings.wandb.group])}", settings.wandb.group or group
    note = settings.out / ".tracking" / f"{name}.json"
    with locked(settings.out, name):
        # The id is random: another `out` with equal settings is another run.
        fresh = {"id": os.urandom(6).hex(), "finished": False}
        state = read_json(note) if note.exists() else fresh
        if state["finished"] and sweep and not settings.wandb.group and state.get("group") != group:
            state = fresh | {"reused": True}
        if mode == "disabled" or state["finished"]:
            yield Tracker()
            return
        write_json(note, state := state | {"group": group})
        tags = [*os.environ.get("WANDB_TAGS", "").split(","), *tags, "reused" if state.get("reused") else ""]
        tags = list(dict.fromkeys(tag[:_TAG_LENGTH] for tag in tags if tag))
        tracker = _start(settings.out, mode, id=state["id"], group=group, tags=tags, **target, **options)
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
        return Tracker(run, out)
    except Exception as error:
        log.warning("W&B could not start %s: %s", mode, first_line(error))
        return _start(out, "offline", **options) if mode == "online" else Tracker()


def _table(rows: list[Row]) -> Any:
    import wandb

    return wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows])


def _logged_in() -> bool:
    """Not through `wandb.login`, which rewrites the user's settings and may call the server."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    import wandb

    # `wandb login --host` keeps a server's address in W&B's settings file, and its key in .netrc.
    folder = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    stored = wandb.Settings(settings_system=str(folder / "settings"), silent=True)
    stored.update_from_system_settings()
    if stored.api_key:
        return True
    host = urlparse(os.environ.get("WANDB_BASE_URL") or stored.base_url).netloc
    with suppress(OSError, netrc.NetrcParseError):
        return host in netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts
    return False
