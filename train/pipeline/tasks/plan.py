"""A dry run: walk the real task over the stored stages, as far as the first that is not finished.

A stage is named by what the one before it wrote, so those after that point can only be foreseen: see `outline`.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from train.pipeline.run import Run
from train.pipeline.stages import generate
from train.pipeline.tasks.outline import Step, outline
from train.pipeline.tasks.ship import pushed
from train.pipeline.tasks.training import Chosen, choose_examples
from train.reporting.tracking import Tracker
from train.store.files import ROWS, Row
from train.store.stage import MANIFEST, Stage, cached, folder_of, is_stale, open_stage

Task = Callable[[Run, Tracker], Row]

_CACHED = "cached"


class _Unfinished(Exception):
    """The walk has come to work for a model."""


@dataclass
class _Walk:
    out: Path
    scratch: Path
    states: dict[str, str] = field(default_factory=dict)  # of each stage that it came to, by its folder
    redone: str | None = None

    def stage(self, name: str, inputs: Row, work: Callable[[Path], Row], sources: Mapping[str, str | None]) -> Stage:
        folder = folder_of(self.out, name, inputs)
        finished, stale = (folder / MANIFEST).exists(), is_stale(folder, sources)
        if name == "grade":  # it needs no model, and its verdicts name the stages after it
            return open_stage(folder) if finished and not stale else cached(self.scratch, name, inputs, work, sources)
        if finished and not stale:
            self.states[folder.name] = f"cached, unless {self.redone} changes" if self.redone else _CACHED
            return open_stage(folder)
        self.states[folder.name] = "would resume" if folder.exists() and not stale else "would run"
        if not (finished and (folder / ROWS).exists()):
            raise _Unfinished
        # If its rows come out the same, what follows is reused.
        self.states[folder.name], self.redone = "would run again", self.redone or name
        return open_stage(folder)


def plan(run: Run, task: Task) -> str:
    """What `task` would do, as text."""
    settings = run.settings
    with TemporaryDirectory() as temporary, _quiet():
        # Whatever the task writes beside its stages goes to the scratch folder, except the hashes of weights.
        scratch = Path(temporary)
        if (hashes := settings.out / ".hashes").exists():
            (scratch / ".hashes").symlink_to(hashes.resolve())
        aside = replace(run, settings=settings.model_copy(update={"out": scratch}))

        def walk(action: Callable[..., Any], on: Run, *arguments: Any) -> tuple[dict[str, str], Any]:
            walked = _Walk(settings.out, scratch)
            try:
                return walked.states, action(replace(on, preview=walked.stage), *arguments)
            except _Unfinished:
                return walked.states, None

        chosen = walk(choose_examples, aside)[1] if settings.task == "train" else None
        found = _find(aside, task, walk, chosen)
    steps = outline(run, chosen)
    steps += [step for step in found if step not in steps]
    pushes = [f"push.{key}: would upload to {getattr(settings.push, key)}" for key in pushed(settings)]
    pushes = [f"{line}, {'in private' if settings.push.private else 'in public'}" for line in pushes]
    return "\n".join([_prompt(run), "", _table(steps, found), *pushes])


def _find(run: Run, task: Task, walk: Callable[..., Any], examples: Chosen | None) -> dict[Step, tuple[str, str]]:
    """Each step's folder and state, where they can be known. Test sets do not wait for each other."""
    found = {}
    for test in [{name: problems} for name, problems in run.problems.test.items()] or [{}]:
        narrow = replace(run, problems=replace(run.problems, test=test))
        steps = ahead = outline(narrow, examples)
        for folder, state in walk(task, narrow, Tracker())[0].items():
            kind = folder.partition("-")[0]
            step = next((step for step in ahead if step.stage == kind), Step(kind, folder))
            ahead = [other for other in ahead if other != step]
            found[step] = folder, state
        for step in (step for step in steps if step.is_base and run.settings.trains):  # nor does base wait for training
            [found[step]] = walk(generate.evaluate, narrow, *test.values(), None, None)[0].items()
    return found


def _table(steps: list[Step], found: dict[Step, tuple[str, str]]) -> str:
    rows, written, trained = [], 0, 0
    for step in steps:
        folder, state = found.get(step, (step.stage, "would follow"))
        rows.append([folder, state, step.work])
        if state != _CACHED:
            written, trained = written + step.written, trained + step.trained
    widths = [max(len(row[column]) for row in rows) for column in range(2)]
    lines = [f"{folder:{widths[0]}}  {state:{widths[1]}}  {work}".rstrip() for folder, state, work in rows]
    bound = f"At most {written:,} tokens would be generated, and {trained:,} trained on."
    return "\n".join([*lines, "", bound])


def _prompt(run: Run) -> str:
    problem = next(problems[0] for problems in [run.problems.train, *run.problems.test.values()] if problems)
    prompt = run.policy.chat.prompt(problem.question)
    return f"A prompt, of {len(run.policy.chat.encode(prompt)):,} tokens:\n{prompt}\nIts gold: {problem.gold or 'none'}"


@contextmanager
def _quiet() -> Iterator[None]:
    """The task is walked several times, and would announce work that is not done."""
    logger = logging.getLogger("train")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
