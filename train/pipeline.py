"""The experiments, as stages in order. Each task is a function that returns the paths to tell the user about."""

import logging

from train.arms import record_evaluation
from train.errors import RunError
from train.preflight import prepare
from train.results.findings import record_finding
from train.runtime.store import FORMAT, Row, Stage, write_jsonl
from train.settings import Settings
from train.stages import Stages
from train.studies.reprompt import reprompt
from train.studies.scores import analyze
from train.studies.steering import run_steering
from train.summaries import tell_dataset, tell_distortions, tell_responses, tell_scores
from train.tracking import Tracker, track
from tts.grade import Verdict

log = logging.getLogger(__name__)


def run_job(settings: Settings, group: str, sweep: bool = False) -> Row:
    if settings.task == "compare":
        if not any([*settings.out.glob("results/*.json"), *settings.out.glob("findings/*.json")]):
            raise RunError(f"out={settings.out} holds nothing finished to compare")
        return {}
    run = prepare(settings)
    task = {"train": _train, "grpo": _grpo, "score": _score, "reprompt": _reprompt, "steer": _steer}[settings.task]
    with track(run, group, sweep) as tracker:
        return task(Stages(run), tracker)


def _train(stages: Stages, tracker: Tracker) -> Row:
    examples = _correct_traces(stages)
    if wanted := stages.run.settings.sft.examples:
        if len(examples) < wanted:
            log.warning("sft.examples=%d, but only %d responses are correct; training on those", wanted, len(examples))
        elif len(examples) > wanted:
            log.info("  training on the first %d (sft.examples)", wanted)
        examples = examples[:wanted]
    dataset = stages.dataset(examples, _evidence(stages, examples, tracker))
    tell_dataset(dataset.summary)
    tracker.log_dataset(dataset)
    return _evaluate(stages, tracker, stages.sft(dataset, len(examples), tracker.follow_training), dataset)


def _grpo(stages: Stages, tracker: Tracker) -> Row:
    return _evaluate(stages, tracker, stages.grpo(tracker.follow_training), None)


def _score(stages: Stages, tracker: Tracker) -> Row:
    traces = stages.traces()
    tell_responses("responses", traces.summary)
    rows, path = traces.rows(), stages.run.settings.out / "scores.jsonl"
    lines = (
        {"format": FORMAT, **row, "gold": trace["gold"], "response": trace["response"], "verdict": trace["verdict"]}
        for trace, row in zip(rows, _scores(stages, rows, tracker).rows(), strict=True)
        if "skipped" not in row
    )
    write_jsonl(path, lines)
    return {"scores": path}


def _reprompt(stages: Stages, tracker: Tracker) -> Row:
    traces = _correct_traces(stages)
    curves = reprompt(stages, traces, _scores(stages, traces, tracker))
    tracker.log_finding(record_finding(stages.run.settings, curves))
    return {}


def _steer(stages: Stages, tracker: Tracker) -> Row:
    traces = _correct_traces(stages)
    tests, directions = run_steering(stages.run, traces, _scores(stages, traces, tracker))
    tracker.log_finding(record_finding(stages.run.settings, tests))
    return {"directions": directions}


def _correct_traces(stages: Stages) -> list[Row]:
    traces = stages.traces()
    tell_responses("responses", traces.summary)
    correct = [row for row in traces.rows() if row["verdict"] == Verdict.CORRECT]
    if not correct:
        raise RunError(
            f"no correct response among {traces.summary['n']} ({traces.summary['unfinished']} were cut off), so "
            f"there is nothing to train on or study. Read them in {traces.folder}; a stronger model, easier problems "
            "or a higher generate.max_tokens may help."
        )
    return correct


def _scores(stages: Stages, traces: list[Row], tracker: Tracker) -> Stage:
    settings, distortions = stages.run.settings, None
    if settings.score.perturber.model:
        distortions = stages.distort(traces)
        tell_distortions(distortions.summary)
    scores = stages.score(traces, distortions)
    tell_scores(scores.summary)
    if not scores.summary["scored"]:
        raise RunError(f"no trace could be scored; the first says: {scores.rows()[0]['detail']}")
    if not scores.summary["steps"]:
        raise RunError("no response has a step of reasoning before its answer, so there is nothing to score")
    tracker.log_scores(scores)
    tracker.log_finding(record_finding(settings, analyze(settings.out, scores)))
    return scores


def _evidence(stages: Stages, examples: list[Row], tracker: Tracker) -> dict[str, Stage]:
    """The stages that the method needs. None depends on the rate, so a sweep runs each once."""
    method, evidence = stages.run.settings.method, {}
    if "scores" in method.needs:
        evidence["scores"] = _scores(stages, examples, tracker)
    if "uncertainty" in method.needs:
        evidence["uncertainty"] = stages.uncertainty(examples)
    if method.search:
        evidence["samples"] = stages.search(examples, method.search)
        tell_responses("further samples", evidence["samples"].summary)
    return evidence


def _evaluate(stages: Stages, tracker: Tracker, tuned: Stage, dataset: Stage | None) -> Row:
    tracker.log_adapter(tuned)
    for benchmark in stages.run.problems.test:
        for name, adapter in (("base", None), ("tuned", tuned)):
            evaluation = stages.evaluate(benchmark, adapter)
            tell_responses(f"{name} model on {benchmark}", evaluation.summary)
            tracker.log_evaluation(record_evaluation(stages.run, benchmark, evaluation, adapter, adapter and dataset))
    paths = {"adapter": tuned.folder / "adapter"}
    return paths | ({"merged model": stages.export(tuned).folder / "model"} if stages.run.settings.export else {})
