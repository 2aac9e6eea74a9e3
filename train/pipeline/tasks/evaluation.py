"""Add rows to the table: for the untuned model under any decoder, for an adapter, or for a whole checkpoint."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from train.config.settings import Settings
from train.pipeline import arms
from train.pipeline.plan import Cost, Later, Plan
from train.pipeline.prepare import prepare
from train.pipeline.run import Run
from train.pipeline.stages import generate
from train.pipeline.tasks.ship import add_shipping
from train.reporting.comparison import base_for
from train.reporting.labels import grouped
from train.reporting.outcomes import Outcomes
from train.reporting.records import (
    Record,
    Result,
    Sample,
    load_records,
    note_source,
    regraded,
    save_record,
    stored_record,
)
from train.rows import Problem, Trace
from train.runtime.own_grader import FAILED
from train.store.files import Row, digest
from train.store.origin import Origin, Tuned, read_origin
from train.store.table import read_table

Evaluation = Callable[[str, list[Problem]], Record]  # of one arm, given a benchmark and its problems

log = logging.getLogger(__name__)


def evaluate(run: Run, plan: Plan) -> Later[Row]:
    """Evaluate without training."""
    settings = run.settings
    if settings.model.adapter:
        tuned = given_adapter(run, settings.model.adapter)
        steps = [add_comparison(run, plan, lambda: tuned), add_shipping(run, plan, lambda: tuned)]
    elif settings.evaluate.checkpoint:
        other = prepare(settings.with_model(name=settings.evaluate.checkpoint, revision=None), run.problems)
        steps = [_add_evaluations(run, plan, "tuned", partial(_evaluate_checkpoint, run, other))]
    else:
        steps = [_add_evaluations(run, plan, settings.arm, partial(evaluate_arm, run, None), with_base=False)]
    return lambda: {name: path for step in steps for name, path in step().items()}


def add_comparison(run: Run, plan: Plan, tuned: Later[Tuned]) -> Later[Row]:
    """Evaluate an adapter and base on every test set. `decode` applies to the adapter; base decodes plainly."""
    return _add_evaluations(run, plan, "tuned", lambda *on: evaluate_arm(run, tuned(), *on))


def evaluate_arm(run: Run, tuned: Tuned | None, benchmark: str, problems: Sequence[Problem]) -> Record:
    """The record of an adapter, or of the untuned model, on these problems. It is saved to the results."""
    on_model = run.with_adapter(tuned.adapter, run.settings.model.adapter_scale) if tuned else run.with_adapter(None)
    suffix = arms.suffix_of(tuned.origin) if tuned else ""
    return _completed(on_model, arms.empty_record(run, benchmark, tuned), problems, suffix)


def given_adapter(run: Run, adapter: Path) -> Tuned:
    """An adapter that ttsprune trained on these weights goes on as the arm that it was. Any other is a new arm."""
    origin, settings = read_origin(adapter), run.settings
    if origin is None:
        log.warning("%s does not say what it was trained on, so those problems cannot be left out", adapter)
    elif origin.model["weights"] != run.model["weights"]:
        log.warning("%s was trained on other weights than those of %s", adapter, settings.model.name)
    else:
        # In the table an arm's seeds are pooled, so two adapters must not pass for one seed.
        training = origin.training | ({} if origin.seed == settings.seed else {"trained_with_seed": origin.seed})
        rate = settings.rate if training.get("method.prompt_suffix") else origin.rate  # one adapter serves every rate
        return Tuned(adapter, replace(origin, rate=rate, training=training))
    return Tuned(adapter, Origin(_name(adapter), training={"adapter": run.with_adapter(adapter).model["adapter"]}))


def _add_evaluations(run: Run, plan: Plan, name: str, arm: Evaluation, with_base: bool = True) -> Later[Row]:
    settings, steps = run.settings.evaluate, list[Later[Record]]()
    base: list[tuple[str, Evaluation]] = [("base", partial(evaluate_arm, replace(run, decoder=None), None))]
    base *= with_base and settings.base
    for benchmark, problems in run.problems.test.items():
        cost = Cost("generate", len(problems) * settings.samples, settings.max_tokens)
        for label, evaluation in [*base, (name, arm)]:
            text = f"{label} on {benchmark}: COUNT responses of at most {cost.tokens:,} tokens"
            steps.append(plan.add("evaluate", text, partial(evaluation, benchmark, problems), cost))

    def carry_out() -> Row:
        # The arm first, since an engine that starts with room for an adapter can also serve base.
        own = [step() for step in steps[len(base) :: len(base) + 1]]
        for step in steps:
            plan.tracker.log_evaluation(step())
        figures = figures_of(own, run.settings)
        plan.tracker.log_figures(figures)
        return {"figures": figures}

    return carry_out


def figures_of(records: list[Record], settings: Settings) -> dict[str, float]:
    """An arm over all its test sets, for a search over settings.

    Its `merit` is the share of tokens saved, or if it loses more than `shorten.tolerance`, minus that excess.
    """
    ours, every = Outcomes.pooled(records), load_records(settings.out)
    bases = [base for record in records if (base := base_for(record, every))]
    change = ours.change_from(Outcomes.pooled(bases), "base") if bases else None
    figures = {"accuracy": ours.accuracy.value, "tokens": float(ours.tokens.mean())}
    if change:
        margin = change.least + settings.shorten.tolerance
        figures["merit"] = max(0.0, change.saved.value) if margin >= -1e-9 else margin
    return figures


def _evaluate_checkpoint(run: Run, other: Run, benchmark: str, problems: Sequence[Problem]) -> Record:
    arm: Row = {"method": _name(Path(other.settings.model.name)), "training": {"checkpoint": other.model["weights"]}}
    arm |= {"decode": run.settings.decode.name, "name": run.settings.name}
    return _completed(
        replace(other, visited=run.visited), replace(arms.empty_record(run, benchmark, None), **arm), problems, ""
    )


def _completed(run: Run, arm: Record, problems: Sequence[Problem], suffix: str) -> Record:
    """The arm's record with a result for each problem. Results that are stored need no responses."""
    out, table = run.settings.out, run.folder("evaluate", generate.evaluation_inputs(run, suffix))
    stored, asked = stored_record(out, arm.key), {digest(problem.question): problem for problem in problems}
    results = _still_right(run, stored.results, asked, table) if stored and stored.evaluation == table.name else {}
    grades, failed = stored.grades if stored else None, 0
    label = f"{'tuned' if arm.training else 'base'} model on {arm.benchmark}" + f", {arm.decoder}" * bool(run.decoder)
    if todo := [problem for key, problem in asked.items() if key not in results]:
        graded = generate.evaluate(run, todo, suffix, label)
        for question, traces in grouped(graded.traces, lambda trace: trace.question).items():
            if not any(trace.verdict == FAILED for trace in traces):
                results[digest(question)] = _result(traces, run.grader)
        grades, failed = graded.folder.name, len(asked) - len(results)
    else:
        log.info("%s: reused for the %s", table.name, label)
    counts = run.problems.left_out
    left_out = counts.get(arm.benchmark, {}) | ({"made grader.function fail": failed} if failed else {})
    left_out |= {f"for training, {why}": n for why, n in counts.get("training", {}).items() if arm.training}
    in_order = {key: replace(results[key], group=problem.group) for key, problem in asked.items() if key in results}
    record = replace(arm, results=in_order, evaluation=table.name, grades=grades, left_out=left_out)
    if not run.settings.dry_run:
        save_record(out, record)
        note_source(out, arm.benchmark, {p.question: p.gold for p in run.problems.sources[arm.benchmark]})
    return record


def _still_right(run: Run, stored: dict[str, Result], asked: dict[str, Problem], table: Path) -> dict[str, Result]:
    """The stored results that today's golds and grader leave as they are, or can mend without the responses."""
    if run.settings.grader.function:  # it may read any column, and only the table of grades knows those
        return {}
    ours = {key: result for key, result in stored.items() if key in asked}
    right = {key: result for key, result in ours.items() if result.grading == (asked[key].gold, run.grader)}
    responses = read_table(table) if len(right) < len(ours) else {}
    for key in ours.keys() - right.keys():
        result = regraded(ours[key], asked[key].gold)
        if generate.response_key(asked[key].question, 0) not in responses and result.grader == run.grader:
            right[key] = result
    return right


def _result(traces: list[Trace], grader: str) -> Result:
    samples = [
        Sample(t.tokens or 0, float(t.correct), t.finished, t.thinking_tokens, t.answer, t.rule, t.verdict == "timeout")
        for t in traces
    ]
    precision = " and ".join(sorted({trace.precision for trace in traces if trace.precision})) or None
    return Result(samples, traces[0].gold, grader, traces[0].group, precision)


def _name(folder: Path) -> str:
    name = (folder.resolve().parent if folder.name in ("adapter", "model") else folder.resolve()).name
    return "tuned" if name == "base" else name
