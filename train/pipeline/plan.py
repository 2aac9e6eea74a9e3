"""A job as a list of steps. Running it, a dry run and the doctor's estimate all read this one description."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal, TypeVar

from train.pipeline.run import Run, Unfinished
from train.reporting.tracking import Tracker
from train.store.stage import MANIFEST

Result = TypeVar("Result")
Later = Callable[[], Result]  # gives a step's result; the first call does that step, and those that it needs

_WORTH_TIMING = 20  # seconds; a step that takes less was stored, or mostly loads the model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cost:
    """The most that a step can ask of the model: `count` units of `rows` texts, each of up to `tokens` tokens."""

    work: Literal["generate", "score", "sft"]  # the kind of work, as the doctor times it
    count: int  # responses, traces or optimiser steps
    tokens: int
    rows: int = 1

    @property
    def total(self) -> int:
        return self.count * self.rows * self.tokens


@dataclass(frozen=True)
class Step:
    """One stage of a job."""

    stage: str  # how its folder's name starts
    text: str  # what it does, where COUNT stands for the count of its costs
    result: Any  # a `Later`, from `functools.cache`
    costs: tuple[Cost, ...]


@dataclass
class Plan:
    """A task adds its steps to a plan, which does none of them until a result is asked for."""

    tracker: Tracker = field(default_factory=Tracker)
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what else the user should know beforehand
    part_of: "Plan | None" = None  # the job's plan, where this is a candidate's
    _seconds: dict[Step, float] = field(default_factory=dict)  # of each step that is done, without those it needed

    def add(self, stage: str, text: str, do: Later[Result], *costs: Cost) -> Later[Result]:
        """Add a step, and return the function that gives its result."""

        def timed() -> Result:
            job = self.part_of or self
            start, before = time.monotonic(), sum(job._seconds.values())
            result = do()
            job._seconds[step] = time.monotonic() - start - (sum(job._seconds.values()) - before)
            if job._seconds[step] > _WORTH_TIMING:
                log.info("  %s took %.1f minutes%s", stage, job._seconds[step] / 60, job._time_left())
            return result

        self.steps.append(step := Step(stage, text, later := cache(timed), costs))
        return later

    def _time_left(self) -> str:
        """At the pace of this job's earlier steps of each kind."""
        timed = [(step.costs[0], seconds) for step, seconds in self._seconds.items() if step.costs]
        paces = {cost.work: seconds / cost.total for cost, seconds in timed if seconds > _WORTH_TIMING}
        left = [step for step in self.steps if step.costs and step not in self._seconds]
        seconds = sum(step.costs[0].total * paces.get(step.costs[0].work, 0) for step in left)
        untimed = " and ".join(dict.fromkeys(step.stage for step in left if step.costs[0].work not in paces))
        estimate = f"; roughly {seconds / 60:.1f} minutes are left{untimed and f', besides {untimed}'}"
        return estimate if seconds > _WORTH_TIMING else ""


def describe(run: Run, plan: Plan) -> str:
    """A dry run: each step's folder, whether it is stored, and the most that the rest can cost."""
    lines, left = [], []
    for step in plan.steps:
        name, state, count = _state(run, step)
        amount = f"{count:,}" if count else f"up to {step.costs[0].count:,}" if step.costs else ""
        lines.append((name, state, step.text.replace("COUNT", amount)))
        costs = tuple(replace(cost, count=count or cost.count) for cost in step.costs)
        left += [replace(step, costs=costs)] * (state != "cached")
    names, states = (max(len(line[column]) for line in lines) for column in range(2))
    table = [f"{name:{names}}  {state:{states}}  {text}" for name, state, text in lines]
    return "\n".join([_first_prompt(run), "", *table, "", *plan.notes, bound(left).capitalize()])


def bound(steps: list[Step]) -> str:
    """The most that these steps can cost, in words."""
    costs = [cost for step in steps for cost in step.costs]
    written, trained = (sum(cost.total for cost in costs if cost.work == work) for work in ("generate", "sft"))
    return f"at most {written:,} tokens would be generated, and {trained:,} trained on."


def _state(run: Run, step: Step) -> tuple[str, str, int | None]:
    """The step's folder where it can be known, its state, and the count that is left of it."""
    run.visited.clear()
    try:
        with _quiet():
            step.result()
    except Unfinished as stop:
        if not stop.folder.name.startswith(f"{step.stage}-"):  # an earlier step decides this one's name
            return step.stage, "would follow", None
        begun = "would add rows" if (stop.folder / MANIFEST).exists() else "would resume"
        return stop.folder.name, begun if stop.folder.exists() else "would run", stop.count
    own = [folder.name for folder in run.visited if folder.name.startswith(f"{step.stage}-")]
    return (own or [step.stage])[-1], "cached", None


def _first_prompt(run: Run) -> str:
    problem = next(problems[0] for problems in [run.problems.train, *run.problems.test.values()] if problems)
    prompt = run.policy.chat.prompt(problem.question)
    return f"A prompt, of {len(run.policy.chat.encode(prompt)):,} tokens:\n{prompt}\nIts gold: {problem.gold or 'none'}"


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep stored steps from announcing work that is not done."""
    logger = logging.getLogger("train")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
