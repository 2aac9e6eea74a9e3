"""From problems to a decision: race the candidates on validation problems, test the winner once, and ship it."""

import logging
import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean

from train.config.settings import Settings
from train.data.problems import FOR_VALIDATION, Sets
from train.errors import RunError, Unsuitable
from train.export.cards import usage
from train.pipeline import arms
from train.pipeline.plan import Cost, Later, Plan, bound
from train.pipeline.prepare import prepare
from train.pipeline.race import race
from train.pipeline.run import Run
from train.pipeline.stages import generate
from train.pipeline.tasks.evaluation import evaluate_arm, given_adapter
from train.pipeline.tasks.ship import add_shipping
from train.pipeline.tasks.training import add_training
from train.reporting.decision import Decision, confirm, decide, save_decision
from train.reporting.intervals import problems_to_resolve, resolution
from train.reporting.records import Record, load_records
from train.reporting.tracking import track
from train.store.files import Row, digest
from train.store.origin import Tuned

_SHARED = ("out", "seed", "data", "traces", "max_traces", "evaluate", "grader", "match", "shorten", "dry_run")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Arm:
    """Base or a candidate. `tuned` gives its adapter, which it may have to train first."""

    run: Run
    tuned: Later[Tuned | None] = lambda: None
    plan: Plan = field(default_factory=Plan)  # of that training

    def records(self, cap: int, sets: Sets, count: int | None = None) -> list[Record]:
        run = _with_cap(self.run, cap)
        return [evaluate_arm(run, self.tuned(), name, problems[:count]) for name, problems in sets.items()]


def shorten(run: Run, plan: Plan, candidates: Mapping[str, Settings], command: str) -> Later[Row]:
    """`candidates` are the settings of each entry of `shorten.candidates`, and `command` is the one that ran."""
    settings, problems, limit = run.settings, run.problems, _cap_limit(run.settings)
    base, left = _Arm(run), dict[str, str]()
    entrants = {
        text: arm for text, own in candidates.items() if (arm := _prepared(run, Plan(part_of=plan), text, own, left))
    }
    validation, test = (sum(map(len, sets.values())) for sets in (problems.validation, problems.test))

    def cost(count: int, arms: int) -> Cost:
        return Cost("generate", count * arms * settings.evaluate.samples, limit)

    text = f"base on the validation problems: COUNT responses, under a cap that may rise to {limit:,} tokens"
    cap = plan.add("evaluate", text, lambda: _cap_for_base(run), cost(validation, 1))
    # Candidates share most of their steps.
    plan.steps += {(step.stage, step.text): step for arm in entrants.values() for step in arm.plan.steps}.values()

    def choose() -> tuple[Decision, _Arm | None]:
        reference = base.records(cap(), problems.validation)
        # The trained ones first, since an engine that starts with room for an adapter can also serve the rest.
        in_order = sorted(entrants.items(), key=lambda entrant: not entrant[1].plan.steps)
        built = {text: arm for text, arm in in_order if _is_built(arm, text, left)}
        runners = {text: partial(arm.records, cap(), problems.validation) for text, arm in built.items()}
        raced, reasons = race(reference, runners, settings.shorten.tolerance)
        why = left | {record.key: reason for text, reason in reasons.items() for record in raced[text]}
        every = [*reference, *(record for records in raced.values() for record in records)]
        decision = decide(_with_those_of(run, every), settings.shorten.tolerance, every, why)
        chosen = [built[text] for text in raced if decision.arm and raced[text][0].key in decision.arm.keys]
        return decision, next(iter(chosen), None)

    text = f"race {len(entrants)} candidates: COUNT responses, and far fewer where some leave early"
    choice = plan.add("race", text, choose, cost(validation, len(entrants)))
    thinking_off = [arm for arm in entrants.values() if arm.run.settings.arm == "no_think"][:1]

    def test_once() -> Decision:
        decision, winner = choice()
        if not winner:  # so the test problems stay unseen
            return replace(decision, settle=_settling(run, decision, command, cap()))
        tested = [record for arm in (base, *thinking_off, winner) for record in arm.records(cap(), problems.test)]
        for record in tested:  # the winner last, so that its figures are the run's
            plan.tracker.log_evaluation(record)
        records = _with_those_of(run, tested)
        decision = confirm(decision, records, _in_full(run, tested, records))
        return replace(decision, settle=_settling(run, decision, command, cap()))

    text = "test base, thinking off and the winner: COUNT responses"
    verdict = plan.add("test", text, test_once, cost(test, 2 + len(thinking_off)))
    plan.notes += [_what_can_be_shown(settings, validation, test), f"Candidates: {'; '.join(entrants)}."]
    plan.notes += [f"Left out: {reason}" for reason in left.values()]

    def carry_out() -> Row:
        log.info("%s\n", "\n".join([*plan.notes, f"With nothing stored, {bound(plan.steps)}"]))
        save_decision(settings.out, verdict())
        winner = None if verdict().ruled_out else choice()[1]
        return {"decision": settings.out / "decision.json"} | _ship(winner, cap())

    return carry_out


def _prepared(run: Run, plan: Plan, text: str, settings: Settings, left: dict[str, str]) -> _Arm | None:
    """The candidate with its steps, or None with its reason in `left`."""
    if changed := [key for key in _SHARED if getattr(settings, key) != getattr(run.settings, key)]:
        raise RunError(f"shorten.candidates: '{text}' changes `{changed[0]}`, which all share")
    try:
        own = replace(prepare(settings, run.problems), visited=run.visited)
    except Unsuitable as reason:
        left[text] = str(reason)
        return None
    if arms.conditions(own) != arms.conditions(run):
        raise RunError(f"shorten.candidates: '{text}' changes the model, its prompt or its engine, which all share")
    if settings.task == "train":
        return _Arm(own, add_training(own, plan), plan)
    if settings.task != "evaluate" or not (own.decoder or settings.model.adapter):
        raise RunError(f"shorten.candidates: '{text}' must name a method, a decoder or a model.adapter")
    tuned = given_adapter(own, settings.model.adapter) if settings.model.adapter else None
    return _Arm(own, lambda: tuned)


def _is_built(arm: _Arm, text: str, left: dict[str, str]) -> bool:
    """Train the candidate if it needs it, as a W&B run of its own."""
    try:
        if arm.plan.steps and not arm.run.settings.dry_run:
            with track(arm.run) as arm.plan.tracker:
                arm.tuned()
        arm.tuned()
    except Unsuitable as reason:
        left[text] = str(reason)
        log.warning("%s leaves the race: %s", text, reason)
    return text not in left


def _cap_limit(settings: Settings) -> int:
    return max(settings.evaluate.max_tokens, settings.shorten.max_tokens or 4 * settings.evaluate.max_tokens)


def _cap_for_base(run: Run) -> int:
    """Double the cap until the responses that it cuts off could explain at most a quarter of the tolerance."""
    cap, limit = run.settings.evaluate.max_tokens, _cap_limit(run.settings)
    problems = [problem for problems in run.problems.validation.values() for problem in problems]
    while True:
        traces = generate.evaluate(_with_cap(run, cap), problems, "", f"base under a cap of {cap:,} tokens").traces
        if cap >= limit or fmean(not trace.finished for trace in traces) <= run.settings.shorten.tolerance / 4:
            return cap
        cap = min(2 * cap, limit)


def _with_cap(run: Run, cap: int) -> Run:
    evaluate = run.settings.evaluate.model_copy(update={"max_tokens": cap})
    return replace(run, settings=run.settings.model_copy(update={"evaluate": evaluate}))


def _with_those_of(run: Run, records: list[Record]) -> list[Record]:
    """The folder's records. A dry run has saved none of its own."""
    return load_records(run.settings.out) + records * run.settings.dry_run


def _in_full(run: Run, tested: list[Record], records: list[Record]) -> list[Record]:
    """The tested arms on every test problem that they have answered, so that a smaller test cannot overrule that."""
    chosen_on = {digest(problem.question) for problems in run.problems.validation.values() for problem in problems}
    keys = {record.key for record in tested}
    whole = {record.key: record for record in records if record.key in keys}.values()
    return [record.only(problem for problem in record.results if problem not in chosen_on) for record in whole]


def _what_can_be_shown(settings: Settings, validation: int, test: int) -> str:
    tolerance = settings.shorten.tolerance
    needed = f"; {100 * tolerance:g} points needs about {problems_to_resolve(tolerance):,}" if tolerance else ""
    return (
        f"The choice is made on {validation:,} validation problems. {test:,} test problems resolve about "
        f"{100 * resolution(test):.0f} points{needed}."
    )


def _settling(run: Run, decision: Decision, command: str, cap: int) -> str | None:
    """The same command with more test problems or a higher cap, where either could confirm the choice."""
    settings, tolerance, higher_cap = run.settings, decision.tolerance, f"{command} evaluate.max_tokens={2 * cap}"
    if not (test := decision.test):  # base's capped responses may be all that rules the nearest arm out
        change = decision.nearest and decision.nearest.change
        return higher_cap if change and change.least < -tolerance <= change.accuracy.value else None
    if decision.confirmed or decision.ruled_out:
        return None
    if test.accuracy.low >= -tolerance:
        return higher_cap
    needed = max(decision.problems_needed or problems_to_resolve(tolerance or 0.01), 2 * test.n)
    lacking = needed - sum(map(len, run.problems.test.values())) - run.problems.spare
    larger = f"{command} data.test_size={needed} data.validation_size={settings.validation_size or needed}"
    if lacking <= 0:
        return larger
    # In a file of their own, because rows added to one that trains would change the adapter.
    sources = shlex.quote(f"data.test=[{','.join(settings.data.test or settings.data.train_sources)},MORE]")
    return f"{larger} {sources}  # MORE is a file of about {math.ceil(lacking / (1 - FOR_VALIDATION)):,} new problems"


def _ship(winner: _Arm | None, cap: int) -> Row:
    """The adapter with its card and the lines that use it, and the decoder's setting if it has one."""
    if not winner:
        return {}
    run, told = _with_cap(winner.run, cap), Row()
    if tuned := winner.tuned():
        told = add_shipping(run, Plan(), lambda: tuned)()
        told |= usage(run.settings.model.name, run, str(told.get("adapter", tuned.adapter)))
    if run.decoder:
        options = [f"decode.options.{key}={value}" for key, value in run.settings.decode.options.items()]
        told["decode with"] = shlex.join([f"decode={run.settings.decode.name}", *options])
    if run.settings.decode.name == "no_think":
        told["its prompt"] = repr(run.policy.chat.without_thinking().prompt("QUESTION"))
    return told
