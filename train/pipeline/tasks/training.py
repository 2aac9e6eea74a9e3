"""Generate, prune, train and evaluate."""

import logging
from dataclasses import replace
from functools import cache

from train.pipeline import arms
from train.pipeline.plan import Cost, Later, Plan
from train.pipeline.run import Run
from train.pipeline.stages import tune
from train.pipeline.stages.dataset import check_pruned, dataset
from train.pipeline.stages.export_rows import export_rows
from train.pipeline.stages.generate import search
from train.pipeline.stages.grade import Graded
from train.pipeline.stages.measure import measure
from train.pipeline.stages.uncertainty import uncertainty
from train.pipeline.tasks.evaluation import add_comparison
from train.pipeline.tasks.ship import add_shipping, pushed_paths
from train.pipeline.tasks.traces import add_responses, add_scores, correct_traces
from train.rows import Trace
from train.store.files import Row
from train.store.origin import Tuned
from train.store.stage import Stage

log = logging.getLogger(__name__)


def train(run: Run, plan: Plan) -> Later[Row]:
    """Fine-tune on a method's rows, and compare the result with base."""
    return _add_conclusion(run, plan, add_training(run, plan))


def prune(run: Run, plan: Plan) -> Later[Row]:
    """Turn every usable response into a pruned row, and train nothing."""
    rows, _ = add_rows(run, plan, lambda: run)
    text = "save the rows for TRL"
    saved = plan.add("rows", text, lambda: export_rows(run, arms.origin_of(run, rows(), None)).folder / "dataset")
    return lambda: pushed_paths(run.settings, {"rows": saved()})


def grpo(run: Run, plan: Plan) -> Later[Row]:
    """Train with a reward, and compare the result with base."""
    own = run.settings.grpo
    cost = Cost("generate", own.steps, own.max_tokens, rows=own.prompts * own.generations)

    def tuned() -> Tuned:
        origin = arms.origin_of(run, None, own.steps)
        plan.tracker.log_adapter(stage := tune.grpo(run, origin, plan.tracker.follow_training))
        return Tuned(stage.folder / "adapter", origin)

    text = f"COUNT optimiser steps of {cost.rows} responses, each of at most {cost.tokens:,} tokens"
    return _add_conclusion(run, plan, plan.add("grpo", text, tuned, cost, replace(cost, work="sft")))


def add_training(run: Run, plan: Plan) -> Later[Tuned]:
    """Each round generates with the adapter so far, and trains it on."""
    tuned = None
    for number in range(1, run.settings.rounds + 1):
        tuned = _add_round(run, plan, tuned, number)
    assert tuned
    return tuned


def _add_round(run: Run, plan: Plan, earlier: Later[Tuned] | None, number: int) -> Later[Tuned]:
    settings, sft = run.settings, run.settings.sft
    label, is_last = f"round {number}: " * (settings.rounds > 1), number == settings.rounds
    current = cache(lambda: run.with_adapter(earlier().adapter) if earlier else run)
    rows, examples = add_rows(run, plan, current, label)

    def tuned() -> Tuned:
        matched = sum(example.correct for example in examples()) or len(examples())
        origin = arms.origin_of(run, rows(), tune.count_steps(sft, matched))
        if not is_last:  # W&B shows the last round
            return Tuned(tune.sft(current(), origin, rows(), lambda _: None).folder / "adapter", origin)
        plan.tracker.log_dataset(rows())
        plan.tracker.log_adapter(stage := tune.sft(current(), origin, rows(), plan.tracker.follow_training))
        return Tuned(stage.folder / "adapter", origin)

    texts = sft.batch_size * (2 if settings.objective.name == "preference" else 1)
    length = sft.max_length if settings.traces else min(sft.max_length, settings.generate.max_tokens)
    cost = Cost("sft", tune.count_steps(sft, _most_examples(run)), length, texts)
    text = f"{label}COUNT optimiser steps of {sft.batch_size} rows from {_described(run)}"
    return plan.add("sft", text, tuned, cost)


def add_rows(run: Run, plan: Plan, current: Later[Run], label: str = "") -> tuple[Later[Stage], Later[list[Trace]]]:
    """The training rows and their examples. No step before the rows depends on the rate, so a sweep shares them."""
    method, cap, graded = (
        run.settings.method,
        run.settings.generate.max_tokens,
        add_responses(run, plan, current, label),
    )
    most = len(run.problems.train) if method.unfinished else _most_examples(run)
    examples, evidence, further = cache(lambda: choose_examples(run, graded())), {}, None
    if "scores" in method.needs:
        evidence["scores"] = add_scores(run, plan, current, examples, most, label)
    if "uncertainty" in method.needs:
        text = f"{label}surprisal and entropy of COUNT traces"
        evidence["uncertainty"] = plan.add(
            "uncertainty", text, lambda: uncertainty(current(), examples()), Cost("score", most, cap)
        )
    if method.measure:
        text = f"{label}{method.name}'s own measurement of COUNT traces"
        evidence["measured"] = plan.add(
            "measure", text, lambda: measure(current(), examples()), Cost("score", most, cap)
        )
    if wanted := method.search:
        cost = Cost("generate", most * (wanted.few_shot + wanted.zero_shot), cap)
        text = f"{label}COUNT further samples of at most {cap:,} tokens for {method.name}"
        further = plan.add("search", text, lambda: search(current(), examples(), wanted), cost)

    def rows() -> Stage:
        tables = {name: table() for name, table in evidence.items()}
        check_pruned(run, stage := dataset(current(), examples(), tables, further().traces if further else []))
        return stage

    return plan.add("dataset", f"{label}training rows from {_described(run)}", rows), examples


def choose_examples(run: Run, graded: Graded) -> list[Trace]:
    """Every method gets the same correct responses. One that can use capped responses also gets those between."""
    settings = run.settings
    # Whether a capped response had reached the gold is for our grader to say; a user's judges whole responses.
    examples = correct_traces(graded, or_unfinished=settings.method.unfinished and not settings.grader.function)
    correct = [index for index, example in enumerate(examples) if example.correct] or range(len(examples))
    wanted = None if settings.task == "prune" else settings.sft.examples
    if wanted and len(correct) < wanted:
        log.warning("sft.examples=%d, but only %d responses are usable; training on those", wanted, len(correct))
    elif wanted and len(correct) > wanted:
        log.info("  training on the first %d (sft.examples)", wanted)
        return examples[: correct[wanted - 1] + 1]
    return examples


def _most_examples(run: Run) -> int:
    count, wanted = len(run.problems.train), run.settings.sft.examples
    return min(count, wanted) if wanted and run.settings.task != "prune" else count


def _described(run: Run) -> str:
    return run.settings.arm + (f" at rate {rate:g}" if (rate := run.settings.effective_rate) else "")


def _add_conclusion(run: Run, plan: Plan, tuned: Later[Tuned]) -> Later[Row]:
    compare, ship = add_comparison(run, plan, tuned), add_shipping(run, plan, tuned)

    def carry_out() -> Row:
        adapter = tuned().adapter  # first, so that a method which fails does so before base is evaluated
        return {"adapter": adapter} | compare() | ship()

    return carry_out
