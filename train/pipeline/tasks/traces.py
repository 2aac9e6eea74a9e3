"""What training and the studies both start from: graded responses, and their scores."""

from train.errors import RunError
from train.pipeline.run import Run
from train.pipeline.stages.distort import distort
from train.pipeline.stages.generate import generate
from train.pipeline.stages.grade import grade, grade_file
from train.pipeline.stages.score import score
from train.reporting.findings import record_finding
from train.reporting.tracking import Tracker
from train.rows import Trace
from train.store.stage import Stage
from train.studies.scores import analyze


def graded_traces(run: Run) -> tuple[Stage, list[Trace]]:
    """Responses to the training problems: those in the user's file, or the model's."""
    return grade_file(run) if run.settings.traces else grade(run, generate(run, run.problems.train), "responses")


def correct_traces(run: Run, or_unfinished: bool = False) -> list[Trace]:
    stage, traces = graded_traces(run)
    usable = [trace for trace in traces if trace.correct or (or_unfinished and not trace.finished)]
    if not usable:
        raise RunError(
            f"no correct response among {len(traces)} ({stage.summary['unfinished']} were cut off), so there is "
            f"nothing to train on or study. Read them in {stage.folder}; a stronger model, easier problems or a "
            "higher generate.max_tokens may help."
        )
    return usable


def scores_of(run: Run, traces: list[Trace], tracker: Tracker) -> Stage:
    scores = score(run, traces, distort(run, traces) if run.perturber else None)
    tracker.log_scores(scores)
    tracker.log_finding(record_finding(run.settings, analyze(run.settings.out, scores)))
    return scores
