"""The paper's analyses: scores, re-prompting and steering."""

from train.pipeline.run import Run
from train.pipeline.tasks.traces import correct_traces, graded_traces, scores_of
from train.reporting.findings import record_finding
from train.reporting.tracking import Tracker
from train.store.files import FORMAT, Row, write_jsonl
from train.studies.reprompt import run_reprompting
from train.studies.steering import run_steering


def score(run: Run, tracker: Tracker) -> Row:
    (_, traces), path = graded_traces(run), run.settings.out / "scores.jsonl"
    lines = (
        {"format": FORMAT, **row, "gold": trace.gold, "response": trace.response, "verdict": trace.verdict}
        for trace, row in zip(traces, scores_of(run, traces, tracker).rows(), strict=True)
        if "skipped" not in row
    )
    write_jsonl(path, lines)
    return {"scores": path}


def reprompt(run: Run, tracker: Tracker) -> Row:
    traces = correct_traces(run)
    curves = run_reprompting(run, traces, scores_of(run, traces, tracker))
    tracker.log_finding(record_finding(run.settings, curves))
    return {}


def steer(run: Run, tracker: Tracker) -> Row:
    traces = correct_traces(run)
    tests, directions = run_steering(run, traces, scores_of(run, traces, tracker))
    tracker.log_finding(record_finding(run.settings, tests))
    return {"directions": directions}
