"""Choose a run's training, validation and test problems.

A problem's place follows from a hash of its question alone. So the sets are the same in every folder, and neither a
larger size nor a larger file moves a problem from one to another.
"""

import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest

from train.config.settings import Settings
from train.data.overlap import Questions
from train.data.reading import Reader, Reading
from train.errors import RunError
from train.rows import Problem, Trace, columns
from train.store.files import digest

Sets = dict[str, list[Problem]]

_HELD_OUT = 0.5  # of a source that also supplies training problems
FOR_VALIDATION = 0.25  # of what is held out

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Problems:
    """A run's problems. Sets are named as in the results."""

    train: Sequence[Problem]  # traces, if the run starts from a file of them
    test: Sets  # what the run evaluates on, which with `data.evaluate_on=validation` are the validation problems
    validation: Sets = field(default_factory=dict)
    sources: Sets = field(default_factory=dict)  # for each set, every problem of its source
    spare: int = 0  # test problems beyond `data.test_size`
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)  # for each set and "training", counts by reason


@dataclass(frozen=True)
class _Source:
    """Distinct problems, in the order of their places, which run from 0 to 1."""

    label: str
    problems: dict[str, Problem]  # by `key_of`
    places: dict[str, float]
    left_out: dict[str, int]

    def between(self, start: float, end: float) -> list[Problem]:
        return [problem for key, problem in self.problems.items() if start <= self.places[key] < end]


def load_problems(settings: Settings, was_trained_on: Callable[[str], bool] | None = None) -> Problems:
    """Read the sources and split them. Questions that the model `was_trained_on` are not evaluated."""
    data, reader, needs_gold = settings.data, Reader(settings.data.columns), not settings.grader.function

    def read(key: str, name: str, split: str) -> _Source:
        return _in_order(reader.problems(key, name, split, needs_gold=needs_gold), name, data.seed)

    names = data.train_sources
    if settings.task == "evaluate" and data.test:
        names = tuple(name for name in names if name in data.test)
    traces = settings.traces and reader.traces("traces", settings.traces, needs_gold and settings.task != "score")
    trained = {} if traces else {name: read("data.train", name, "train") for name in names}
    tested = {name: read("data.test", name, "test") for name in data.test} if settings.evaluates else {}
    if settings.evaluates and not data.test:
        tested = trained or {name: read("data.train", name, "train") for name in names}
    reader.check_all_matched()

    pools = [traces.rows] if traces else [list(source.problems.values()) for source in trained.values()]
    shares = {name: _HELD_OUT if _also_trains(settings, name, source, pools) else 1 for name, source in tested.items()}
    held_out = [(source, shares[name]) for name, source in tested.items()]
    problems = _evaluation_sets(settings, held_out, was_trained_on) if settings.evaluates else Problems([], {})
    if settings.task == "evaluate":
        return problems
    train, overlapping = _training_pool(settings, pools, held_out)
    counts = [_counts(traces)] if traces else [source.left_out for source in trained.values()]
    left_out = sum(map(Counter, [*counts, {"matches a held-out question": overlapping}]), Counter[str]())
    return replace(problems, train=train, left_out=problems.left_out | {"training": dict(left_out)})


def pool_digest(problems: Sequence[Problem]) -> str:
    """How records name a set of problems or traces."""
    own = ["response", "finished"] if problems and isinstance(problems[0], Trace) else []
    return digest(columns(problems, "question", "gold", *own))


def key_of(problem: Problem) -> str:
    """Equal for two questions that differ only in case, spacing or Unicode form."""
    return "".join(unicodedata.normalize("NFKC", problem.question).casefold().split())


def _in_order(reading: Reading[Problem], name: str, seed: int) -> _Source:
    distinct: dict[str, Problem] = {}
    for row in reading.rows:
        distinct.setdefault(key_of(row), row)
    left_out = _counts(reading)
    if repeated := len(reading.rows) - len(distinct):
        log.warning("%s: skipped %d rows that repeat an earlier question", name, repeated)
        left_out["repeats an earlier question"] = repeated
    places = {key: int(digest([seed, key]), 16) / 16**12 for key in distinct}
    return _Source(
        reading.label, {key: distinct[key] for key in sorted(places, key=places.__getitem__)}, places, left_out
    )


def _counts(reading: Reading[Problem]) -> dict[str, int]:
    return {reason: len(places) for reason, places in reading.left_out.items()}


def _also_trains(settings: Settings, name: str, source: _Source, pools: Sequence[Sequence[Problem]]) -> bool:
    if settings.traces:
        among = sum(key_of(row) in source.problems for row in pools[0])
        return name in settings.data.train_sources and 2 * among > len(pools[0])
    return any(all(key_of(row) in source.problems for row in pool) for pool in pools)


def _evaluation_sets(
    settings: Settings, held_out: list[tuple[_Source, float]], was_trained_on: Callable[[str], bool] | None
) -> Problems:
    data, test, validation, spare = settings.data, Sets(), Sets(), 0
    sources, left_out = Sets(), dict[str, dict[str, int]]()
    wanted = settings.validation_size
    for source, share in held_out:
        if source.label in test:
            raise RunError(f"data.test has two sets named {source.label}; rename one")
        # Without validation problems a benchmark stays whole, so that its accuracy is the one that others report.
        edge = share if wanted == 0 else share * (1 - FOR_VALIDATION)
        available, other = source.between(0, edge), f"{source.label}-validation"
        test[source.label], validation[other] = available[: data.test_size], source.between(edge, share)[::-1][:wanted]
        spare += len(available) - len(test[source.label])
        for label in (source.label, other):
            sources[label], left_out[label] = list(source.problems.values()), dict(source.left_out)
    used = {"test": test, "validation": validation}
    for kind in used if settings.task == "shorten" else [data.evaluate_on]:
        for label, problems in used[kind].items():
            if not problems:
                remedy = "raise data.validation_size" if kind == "validation" and wanted == 0 else "it has too few rows"
                raise RunError(f"there are no {kind} problems in {label.removesuffix('-validation')}; {remedy}")
            if was_trained_on:
                used[kind][label] = _unseen(label, problems, was_trained_on, left_out[label])
            log.info("%d %s problems from %s", len(used[kind][label]), kind, label.removesuffix("-validation"))
    return Problems([], used[data.evaluate_on], validation, sources, spare, left_out)


def _unseen(
    label: str, problems: list[Problem], was_seen: Callable[[str], bool], counts: dict[str, int]
) -> list[Problem]:
    unseen = [problem for problem in problems if not was_seen(problem.question)]
    if not unseen:
        raise RunError(f"the tuned model was trained on every problem of {label}; choose another data.test")
    if seen := len(problems) - len(unseen):
        log.warning("%s: left out %d of %d problems, on which the tuned model was trained", label, seen, len(problems))
        counts["was trained on"] = seen
    return unseen


def _training_pool(
    settings: Settings, pools: Sequence[Sequence[Problem]], held_out: list[tuple[_Source, float]]
) -> tuple[list[Problem], int]:
    """The sources take turns. Also returns how many rows were passed over for matching a held-out question."""
    reserved = [problem for source, share in held_out for problem in source.between(0, share)]
    # What a shared source holds out was never meant for training, so it is not counted as left out.
    split_off = {key_of(p) for source, share in held_out if share < 1 for p in source.between(0, share)}
    rows = [row for row in chain.from_iterable(zip_longest(*pools)) if row]
    if not settings.traces:
        rows = list({key: row for row in rows if (key := key_of(row)) not in split_off}.values())
    size = settings.max_traces if settings.traces else settings.data.train_size
    forbidden, chosen, overlapping = Questions(problem.question for problem in reserved), list[Problem](), 0
    for row in rows:
        if len(chosen) == size:
            break
        if row.question in forbidden:
            overlapping += 1
        else:
            chosen.append(row)
    if not chosen:
        raise RunError("every training problem is also a test problem; choose another data.test, or add rows")
    if overlapping:
        log.warning("%d training rows match a held-out question, and are left out", overlapping)
    log.info("using %d of %d rows from %s", len(chosen), len(rows), ", ".join(settings.training_sources))
    return chosen, overlapping
