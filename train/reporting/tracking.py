"""Weights & Biases. One run for each job, logged by the command and never by a rank.

Results are stored before they are logged, and a failure here only ends the logging.
"""

import logging
import netrc
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import wraps
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import urlparse

from train.config.dotted import flatten
from train.config.secrets import shown
from train.config.settings import Settings
from train.errors import first_line
from train.pipeline.arms import job_id, public_name
from train.pipeline.run import Run
from train.reporting.comparison import against_base
from train.reporting.findings import Finding
from train.reporting.labels import grouped
from train.reporting.problems import side_by_side
from train.reporting.records import Record, load_records
from train.reporting.report import Report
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

    def __init__(self, run: Any = None, out: Path = Path(), upload: tuple[str, ...] = ()) -> None:
        self.run, self.out, self.upload, self.broken = run, out, upload, False
        self._logged_step = int(run.summary.get("train/step", 0)) if run else 0  # above 0 in a resumed online run

    @_guarded
    def follow_training(self, folder: Path) -> None:
        """Log the steps of a training log that are new."""
        for file in folder.glob("log.jsonl"):
            for entry in read_jsonl(file):
                if entry["step"] > self._logged_step:
                    self.run.log({f"train/{key}": value for key, value in entry.items() if value is not None})
                    self._logged_step = entry["step"]

    @_guarded
    def log_scores(self, summary: Row) -> None:
        """Log the figures of the scoring stage."""
        self.run.summary.update(flatten(summary, "score/"))

    @_guarded
    def log_figures(self, figures: Row) -> None:
        """Log the job's overall figures, which a W&B sweep can optimise."""
        self.run.log(figures)

    @_guarded
    def log_finding(self, finding: Finding) -> None:
        """Log an analysis as the report shows it."""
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
        """Log the training rows' summary. With `rows` in `wandb.upload`, also show the first and upload all."""
        self.run.summary.update(flatten(dataset.summary, "dataset/") | {"dataset/requested_rate": self.run.config.rate})
        if "rows" not in self.upload:
            return
        columns = ["question", "original", "response", "original_tokens", "tokens", "note"]
        rows = read_jsonl(dataset.folder / ROWS, limit=_TRAINING_ROWS)
        self.run.log({"dataset/examples": _table([{column: row[column] for column in columns} for row in rows])})
        self._log_artifact(dataset, "rows", "dataset", [dataset.folder / ROWS])

    @_guarded
    def log_adapter(self, tuned: Stage) -> None:
        """Upload the adapter as a versioned artifact, if `wandb.upload` names it."""
        if "adapter" in self.upload:
            self._log_artifact(tuned, "adapter", "model", sorted((tuned.folder / "adapter").glob("adapter_*")))

    @_guarded
    def log_evaluation(self, record: Record) -> None:
        """Log an arm's figures and its change against base, and if asked, each response beside base's."""
        base, change = against_base(record, load_records(self.out)) or (None, None)
        values = record.metrics() | (change.columns() if change else {})
        if "problems" in self.upload and (rows := side_by_side(self.out, record, base)):
            rows.sort(key=lambda row: row["change"] not in ("regression", "gain") and not row["capped"])
            values |= {"problems": _table(rows[:_RESPONSES]), "problems_left_out": len(rows[_RESPONSES:])}
        sides = ["base"] * (record.method == "base") + ["eval"] * (
            record.method == self.run.config["method"] or record.method != "base"
        )
        self.run.log(
            {key: value for side in sides for key, value in flatten(values, f"{side}/{record.benchmark}/").items()}
        )

    @_guarded
    def log_report(self, report: Report) -> None:
        """Log the rows of results.csv and of comparison.csv, the verdict, the plots and W&B's own charts."""
        import wandb

        tables = {"comparison": report.rows, "differences": report.differences}
        media = {name: _table(rows) for name, rows in tables.items() if rows} | _charts(report.rows)
        self.run.log(media | {plot.stem: wandb.Image(str(plot)) for plot in report.plots})
        if decision := report.decision:
            verdict = replace(decision, settle=None).sentences()  # the command holds local paths
            self.run.summary.update(
                {"chosen": decision.chosen, "confirmed": decision.confirmed, "verdict": " ".join(verdict)}
            )

    def _log_artifact(self, stage: Stage, suffix: str, kind: str, files: list[Path]) -> None:
        import wandb

        name = re.sub(r"[^A-Za-z0-9_.-]+", "_", f"{self.run.name}-{suffix}")[-_NAME_LENGTH:]
        arm = {key: self.run.config[key] for key in ("model", "method", "rate", "seed")}
        artifact = wandb.Artifact(name, type=kind, metadata={**stage.summary, **arm, "stage": stage.folder.name})
        for file in files:
            artifact.add_file(str(file))
        self.run.log_artifact(artifact, aliases=["latest", stage.folder.name])


@contextmanager
def track(run: Run) -> Iterator[Tracker]:
    """Open the job's run."""
    settings = run.settings
    config = flatten(shown(settings.model_dump(mode="json", exclude={"wandb"})))
    # No dots: W&B's filters read a dot as nesting.
    config = {key.replace(".", "/"): value for key, value in config.items()}
    config |= {"method": settings.arm, "rate": settings.effective_rate, "model": public_name(settings.model.name)}
    model, rate = Path(settings.model.name).name, f"rate{settings.rate:g}" if settings.effective_rate else ""
    decoder = settings.decode.name if run.decoder and settings.decode.name != settings.arm else ""
    scale = f"scale{settings.model.adapter_scale:g}" * (settings.model.adapter_scale != 1)
    arm = [settings.name] if settings.name else [settings.arm, rate, scale, decoder]
    name = "-".join(filter(None, [model, *arm, f"seed{settings.seed}"]))
    tags = [settings.task, model, settings.arm, rate, decoder, *run.problems.test]
    options: Row = {"name": name, "job_type": settings.task, "config": config}
    with _session(settings, job_id(run), tags, **options) as tracker:
        yield tracker


def log_summary(settings: Settings, report: Report) -> None:
    """Log the run that ends a sweep, a race or a comparison."""
    key = digest([report.rows, report.differences, report.verdict])
    with _session(settings, key, ["summary"], name="summary", job_type="summary") as tracker:
        tracker.log_report(report)


def mode_of(settings: Settings) -> str:
    """`wandb.mode`, or else W&B's own setting; but offline where online would need a login."""
    if (mode := settings.wandb.mode or os.environ.get("WANDB_MODE")) in ("offline", "disabled"):
        return mode
    import wandb

    # Not through `wandb.setup` or `wandb.login`, which start a service, rewrite settings or call the server.
    folder = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    own = wandb.Settings(settings_system=str(folder / "settings"), silent=True)
    own.update_from_system_settings()  # `wandb offline` and `wandb disabled` write to the working folder's
    own.update_from_env_vars(dict(os.environ))
    mode = settings.wandb.mode or {"dryrun": "offline", "run": "online"}.get(own.mode, own.mode)
    return "offline" if mode not in ("offline", "disabled") and not _is_logged_in(own) else mode


def _charts(rows: list[Row]) -> Row:
    """Accuracy and tokens against rate, and accuracy against tokens, with a line for each method."""
    import wandb

    charts, panels = {}, grouped(rows, lambda row: (row["benchmark"], row["conditions"]))
    for (benchmark, conditions), same in panels.items():
        points, highest = [], max(row["rate"] for row in same)
        for name, seeds in grouped(same, lambda row: row["name"]).items():
            rate, figures = seeds[0]["rate"], [fmean(row[key] for row in seeds) for key in ("accuracy", "tokens")]
            line = name.replace(f" {rate:g}", "", 1) if rate else name
            is_level = not any(row["rate"] for row in same if row["method"] == seeds[0]["method"])  # it has no rate
            points += [[line, place, *figures] for place in ({0.0, highest} if is_level else {rate})]
        table = wandb.Table(columns=["method", "rate", "accuracy", "tokens"], data=sorted(points))
        title = benchmark + f" {conditions[:4]}" * (sum(other == benchmark for other, _ in panels) > 1)
        for x, y in (("rate", "accuracy"), ("rate", "tokens"), ("tokens", "accuracy")):
            charts[f"charts/{title}/{y}_by_{x}"] = wandb.plot.line(table, x, y, "method", f"{title}: {y} by {x}")
    return charts


@contextmanager
def _session(settings: Settings, key: str, tags: list[str], **options: Any) -> Iterator[Tracker]:
    """The run for `key`: continued if it was interrupted, and once it has finished, not logged again."""
    mode, target = mode_of(settings), settings.wandb.model_dump(include={"project", "entity"})
    # A sweep's agent waits for a run of this id, even where the trial repeats an earlier one.
    trial = os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None
    name = f"wandb-{digest([key, mode, target, settings.wandb.group, settings.wandb.upload, trial])}"
    note = settings.out / ".tracking" / f"{name}.json"
    with locked(settings.out, name):
        # The id is random: another `out` with equal settings is another run.
        state = read_json(note) if note.exists() else {"id": trial or os.urandom(6).hex(), "finished": False}
        if mode == "disabled" or state["finished"]:
            yield Tracker()
            return
        write_json(note, state)
        tags = list(
            dict.fromkeys(tag[:_TAG_LENGTH] for tag in [*os.environ.get("WANDB_TAGS", "").split(","), *tags] if tag)
        )
        tracker = _start(settings, mode, id=state["id"], group=_group(settings), tags=tags, **target, **options)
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


def _group(settings: Settings) -> str:
    """Unless one is named, all commands that share an `out` share a group."""
    if named := settings.wandb.group or os.environ.get("WANDB_RUN_GROUP"):
        return named
    with locked(settings.out, "group"):
        if not (file := settings.out / ".tracking" / "group.json").exists():
            write_json(file, {"group": f"{settings.out.resolve().name}-{os.urandom(3).hex()}"})
        return str(read_json(file)["group"])


def _start(settings: Settings, mode: Any, **options: Any) -> Tracker:
    out = settings.out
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
        return Tracker(run, out, settings.wandb.upload)
    except Exception as error:
        log.warning("W&B could not start %s: %s", mode, first_line(error))
        return _start(settings, "offline", **options) if mode == "online" else Tracker()


def _table(rows: list[Row]) -> Any:
    import wandb

    return wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows])


def _is_logged_in(own: Any) -> bool:
    """Whether W&B's settings hold a credential, or .netrc has one for their server, where `wandb login` puts it."""
    if own.api_key or own.identity_token_file:
        return True
    host = urlparse(own.base_url).netloc
    with suppress(OSError, netrc.NetrcParseError):
        return host in netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts
    return False
