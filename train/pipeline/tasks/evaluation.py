"""Add rows to the table: for the untuned model under any decoder, for an adapter, or for a whole checkpoint."""

import logging
from dataclasses import replace
from pathlib import Path

from train.data.problems import key_of
from train.errors import RunError
from train.pipeline import arms
from train.pipeline.prepare import prepare
from train.pipeline.run import Run, Tuned
from train.pipeline.stages import generate
from train.pipeline.stages.grade import grade
from train.pipeline.stages.tune import rows_files
from train.pipeline.tasks.ship import ship
from train.reporting.records import Record, load_records, save_record
from train.reporting.tracking import Tracker
from train.rows import Problem
from train.store.files import Row, read_json, read_jsonl
from train.store.stage import MANIFEST, Stage, open_stage

log = logging.getLogger(__name__)


def evaluate(run: Run, tracker: Tracker) -> Row:
    settings = run.settings
    if adapter := settings.model.adapter:
        base = replace(run, settings=settings.with_model(adapter=None), model=run.model | {"adapter": None})
        tuned = _ours(base, adapter) or _anyones(adapter, run.model["adapter"])
        compare_with_base(_without_trained(base, tuned), tracker, tuned)
        return ship(base, tuned)
    other = settings.evaluate.checkpoint and replace(
        prepare(settings.with_model(name=settings.evaluate.checkpoint, revision=None)), preview=run.preview
    )
    for benchmark in run.problems.test:
        if not other:
            _publish(run, tracker, _record(run, benchmark, None))
            continue
        _evaluate_base(run, tracker, benchmark)
        arm: Row = {
            "method": _name(Path(other.settings.model.name)),
            "training": {"checkpoint": other.model["weights"]},
        }
        arm |= {"model": settings.model.name, "conditions": arms.conditions(run), "decode": settings.decode.name}
        _publish(run, tracker, replace(_record(other, benchmark, None), **arm))
    return {}


def compare_with_base(run: Run, tracker: Tracker, tuned: Tuned) -> None:
    """On every test set. `decode` applies to the tuned model; base decodes plainly."""
    for benchmark in run.problems.test:
        _evaluate_base(run, tracker, benchmark)
        _publish(run, tracker, _record(run, benchmark, tuned))


def _evaluate_base(run: Run, tracker: Tracker, benchmark: str) -> None:
    if run.settings.evaluate.base:
        _publish(run, tracker, _record(replace(run, decoder=None), benchmark, None))


def _record(run: Run, benchmark: str, tuned: Tuned | None) -> Record:
    problems = run.problems.test[benchmark]
    responses = generate.evaluate(run, problems, tuned, run.decoder)
    name = f"{'tuned' if tuned else 'base'} model on {benchmark}" + (
        f", {run.settings.decode.name}" if run.decoder else ""
    )
    return arms.to_record(run, benchmark, problems, tuned, responses, *grade(run, responses, name))


def _publish(run: Run, tracker: Tracker, record: Record) -> None:
    save_record(run.settings.out, record)
    tracker.log_evaluation(record)


def _ours(run: Run, adapter: Path) -> Tuned | None:
    """An adapter that a run of ours trained on these weights goes on as the arm that it was there."""
    folder = adapter.resolve().parent
    if not (folder / MANIFEST).exists():
        return None
    stage, inputs = open_stage(folder), read_json(folder / MANIFEST)["inputs"]
    if inputs["model"]["weights"] != run.model["weights"]:
        log.warning("%s was trained on other weights than those of %s", adapter, run.settings.model.name)
        return None
    records = [record for record in load_records(folder.parent) if record.adapter == f"{stage.name}/adapter"]
    if not records:
        return None
    rows = folder.parent / inputs.get("dataset", "none")
    dataset, suffix, record = open_stage(rows) if rows.exists() else None, "", records[0]
    if template := record.training.get("method.prompt_suffix"):  # one adapter serves every rate
        record = replace(record, rate=run.settings.rate)
        suffix = run.settings.method.model_copy(update={"prompt_suffix": template}).suffix(record.rate)
    # In the table an arm's seeds are pooled, so two adapters must not pass for one seed.
    training = record.training | ({} if inputs["seed"] == run.settings.seed else {"trained_with_seed": inputs["seed"]})
    return Tuned(stage, adapter, record.method, record.rate, training, suffix, dataset)


def _anyones(adapter: Path, fingerprint: str) -> Tuned:
    return Tuned(Stage(Path(f"adapter-{fingerprint}"), {}), adapter, _name(adapter), 0.0, {"adapter": fingerprint})


def _name(folder: Path) -> str:
    name = (folder.resolve().parent if folder.name in ("adapter", "model") else folder.resolve()).name
    return "tuned" if name == "base" else name


def _without_trained(run: Run, tuned: Tuned) -> Run:
    files = rows_files(tuned.stage.folder) if tuned.stage.summary else []
    for gone in (file for file in files if not file.exists()):
        log.warning("%s is missing, so the test set may hold problems on which the adapter was trained", gone)
    rows = [row for file in files if file.exists() for row in read_jsonl(file)]
    trained = {key_of(Problem(question=row["question"], gold="")) for row in rows}
    test = {}
    for benchmark, problems in run.problems.test.items():
        test[benchmark] = [problem for problem in problems if key_of(problem) not in trained]
        if not test[benchmark]:
            raise RunError(f"the adapter was trained on every problem of {benchmark}; choose another data.test")
        if seen := len(problems) - len(test[benchmark]):
            log.warning(
                "%s: left out %d of %d problems, on which the adapter was trained", benchmark, seen, len(problems)
            )
    return replace(run, problems=replace(run.problems, test=test))
