"""The paper's analyses: scores, re-prompting and steering."""

from functools import cache, partial

from train.pipeline.plan import Cost, Later, Plan
from train.pipeline.run import Run
from train.pipeline.stages.generate import generate
from train.pipeline.stages.grade import Graded
from train.pipeline.tasks.traces import add_responses, add_scores, correct_traces
from train.reporting.findings import record_finding
from train.rows import Trace
from train.store.files import FORMAT, Row, write_jsonl
from train.store.stage import Stage
from train.studies import steering
from train.studies.reprompt import REQUESTS, run_reprompting

Scored = list[tuple[Trace, Row]]  # each trace that has a step, with its scores


def score(run: Run, plan: Plan) -> Later[Row]:
    """Score every response, right or wrong, and write `scores.jsonl`."""
    graded, path = add_responses(run, plan, lambda: run), run.settings.out / "scores.jsonl"
    scores = add_scores(run, plan, lambda: run, lambda: graded().traces, len(run.problems.train))

    def carry_out() -> Row:
        lines = (
            {"format": FORMAT, **row, "gold": trace.gold, "response": trace.response, "verdict": trace.verdict}
            for trace, row in zip(graded().traces, scores().rows, strict=True)
            if "skipped" not in row
        )
        write_jsonl(path, lines)
        return {"scores": path}

    return carry_out


def reprompt(run: Run, plan: Plan) -> Later[Row]:
    """Prune correct traces at several rates, and ask for the answer again."""
    traces, scored = _add_scored(run, plan)

    def respond(name: str) -> Graded:
        return generate(run, [trace for trace, _ in scored()], REQUESTS[name], name)

    cost = Cost("generate", len(run.problems.train), run.settings.generate.max_tokens)
    prompted = {
        name: plan.add(
            "generate", f"{name}: COUNT responses of at most {cost.tokens:,} tokens", partial(respond, name), cost
        )
        for name in run.settings.reprompt.baselines
        if name in REQUESTS
    }

    def curves() -> Stage:
        responses = {str(name): graded().traces for name, graded in prompted.items()}
        return run_reprompting(run, scored(), responses, left_out=len(traces()) - len(scored()))

    finding = plan.add("answers", "an early answer from each pruned trace", curves)
    return lambda: _publish(run, plan, finding(), {})


def steer(run: Run, plan: Plan) -> Later[Row]:
    """Extract the directions from some problems, unless they are given, and test them on the others."""
    (_, scored), given = _add_scored(run, plan), run.settings.steer.directions
    splits = cache(lambda: steering.split_traces(run, scored()))
    directions = (
        (lambda: given)
        if given
        else plan.add("directions", "extract the directions", lambda: steering.extract(run, splits()["train"]))
    )
    tests = plan.add("trials", "test the directions", lambda: steering.try_on_held_out(run, splits(), directions()))
    return lambda: _publish(run, plan, tests(), {"directions": directions()})


def _add_scored(run: Run, plan: Plan) -> tuple[Later[list[Trace]], Later[Scored]]:
    graded = add_responses(run, plan, lambda: run)
    traces = cache(lambda: correct_traces(graded()))
    scores = add_scores(run, plan, lambda: run, traces, len(run.problems.train))
    return traces, lambda: [pair for pair in zip(traces(), scores().rows, strict=True) if pair[1].get("steps")]


def _publish(run: Run, plan: Plan, finding: Stage, paths: Row) -> Row:
    plan.tracker.log_finding(record_finding(run.settings, finding))
    return paths
