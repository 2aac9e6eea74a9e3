"""The steps that training and the studies both start from: graded responses, and their scores."""

from functools import cache

from train.errors import Unsuitable
from train.pipeline.plan import Cost, Later, Plan
from train.pipeline.run import Run
from train.pipeline.stages.distort import distort
from train.pipeline.stages.generate import generate
from train.pipeline.stages.grade import Graded, grade_file
from train.pipeline.stages.score import score, summarize
from train.reporting.findings import record_finding
from train.rows import Trace
from train.store.table import Table
from train.studies.scores import analyze


def add_responses(run: Run, plan: Plan, current: Later[Run], label: str = "") -> Later[Graded]:
    """Responses to the training problems: those in the user's file, or those of the `current` model."""
    if run.settings.traces:
        return cache(lambda: grade_file(run))
    cost = Cost("generate", len(run.problems.train), run.settings.generate.max_tokens)
    text = f"{label}COUNT responses of at most {cost.tokens:,} tokens"
    return plan.add("generate", text, lambda: generate(current(), run.problems.train), cost)


def correct_traces(graded: Graded, or_unfinished: bool = False) -> list[Trace]:
    """The responses that can be trained on or studied."""
    usable = [trace for trace in graded.traces if trace.correct or (or_unfinished and not trace.finished)]
    if not usable:
        raise Unsuitable(
            f"no correct response among {len(graded.traces)} ({sum(not trace.finished for trace in graded.traces)} "
            f"were cut off), so there is nothing to train on or study. Read them in {graded.folder.name}; "
            "a stronger model, easier problems or a higher generate.max_tokens may help."
        )
    return usable


def add_scores(
    run: Run, plan: Plan, current: Later[Run], traces: Later[list[Trace]], most: int, label: str = ""
) -> Later[Table]:
    """The scores of up to `most` traces. Their statistics go to the report and to W&B."""
    settings, text = run.settings, f"{label}rewrite the steps that have no number"
    distortions = plan.add("distort", text, lambda: distort(current(), traces())) if run.perturber else lambda: None

    def scores() -> Table:
        table = score(current(), traces(), distortions(), own_answer=settings.task in ("train", "prune"))
        if not settings.dry_run:
            plan.tracker.log_scores(summarize(table))
            plan.tracker.log_finding(record_finding(settings, analyze(current(), table)))
        return table

    cost = Cost("score", most, settings.generate.max_tokens)
    return plan.add("score", f"{label}score each step of COUNT traces", scores, cost)
