"""Arrange records as the paper's Table 1: an arm in each row, a benchmark in each column."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import TypeVar

import numpy as np

from train.results.intervals import Estimate, paired_bootstrap, wilson
from train.results.records import Record
from train.runtime.store import Row, digest

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Cell:
    """An arm on a benchmark, averaged over its seeds."""

    seeds: int
    accuracy: Estimate
    tokens: float
    capped: float
    accuracy_spread: float | None  # standard deviation over seeds
    tokens_spread: float | None
    accuracy_change: Estimate | None  # against base, as a difference
    tokens_change: Estimate | None  # against base, as a share of its tokens


@dataclass(frozen=True)
class Arm:
    method: str
    rate: float
    variant: str  # the settings in which it differs from other arms of the table
    achieved_rate: float | None
    cells: dict[str, Cell]

    @property
    def label(self) -> str:
        return " ".join(
            filter(None, [self.method, f"{self.rate:g}" if self.rate else "", self.variant and f"({self.variant})"])
        )


@dataclass(frozen=True)
class Table:
    """Arms that share a model and the way it was evaluated."""

    title: str
    benchmarks: list[str]
    arms: list[Arm]


def compare(records: Sequence[Record]) -> list[Table]:
    groups = _grouped(records, lambda record: digest(record.conditions)).values()
    return [_table(group, _differences(group[0].conditions, [r.conditions for r in records])) for group in groups]


def variant_of(record: Record, records: Sequence[Record]) -> str:
    """What tells `record` from the comparable ones: shared settings across methods, a method's own within it."""
    trainings = []
    for other in (other for other in records if other.conditions == record.conditions):
        shared = {k: v for k, v in other.training.items() if k in record.training and not k.startswith("method.")}
        trainings.append(other.training if other.method == record.method else record.training | shared)
    return _differences(record.training, trainings)


def frontier(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (tokens, accuracy) points that no other matches in both and beats in one."""
    best: list[tuple[float, float]] = []
    for tokens, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if not best or accuracy > best[-1][1]:
            best.append((tokens, accuracy))
    return best


def _table(records: list[Record], distinction: str) -> Table:
    test_sets = {(record.benchmark, record.test_set) for record in records}

    def column(record: Record) -> str:
        ambiguous = sum(name == record.benchmark for name, _ in test_sets) > 1
        return f"{record.benchmark} (n={len(record.correct)}{f', set {record.test_set[:6]}' if ambiguous else ''})"

    bases = _grouped([record for record in records if record.method == "base"], column)
    arms = []
    for (method, rate, variant), group in _grouped(
        records, lambda r: (r.method, r.rate, variant_of(r, records))
    ).items():
        cells = {
            name: _cell(seeds, None if method == "base" else bases.get(name))
            for name, seeds in _grouped(group, column).items()
        }
        achieved = [record.achieved_rate for record in group if record.achieved_rate is not None]
        arms.append(Arm(method, rate, variant, fmean(achieved) if achieved else None, cells))
    title = f"{records[0].model}, at most {records[0].conditions['evaluate.max_tokens']:,} tokens"
    return Table(f"{title} ({distinction})" if distinction else title, sorted(set(map(column, records))), arms)


def _cell(records: list[Record], base: list[Record] | None) -> Cell:
    # A greedy base model has one evaluation, however many seeds list it.
    records = list({record.evaluation: record for record in records}.values())
    correct, tokens = _by_problem(records)
    accuracy_change = tokens_change = None
    if base:
        base_correct, base_tokens = _by_problem(base)
        accuracy_change = paired_bootstrap(correct, base_correct, lambda ours, theirs: ours - theirs)
        tokens_change = paired_bootstrap(tokens, base_tokens, lambda ours, theirs: ours / np.maximum(theirs, 1e-9) - 1)
    several = len(records) > 1
    return Cell(
        seeds=len(records),
        accuracy=Estimate(fmean(correct), *wilson(fmean(correct), len(correct))),
        tokens=fmean(tokens),
        capped=fmean(record.capped for record in records),
        accuracy_spread=stdev(fmean(record.correct) for record in records) if several else None,
        tokens_spread=stdev(fmean(record.tokens) for record in records) if several else None,
        accuracy_change=accuracy_change,
        tokens_change=tokens_change,
    )


def _by_problem(records: list[Record]) -> tuple[list[float], list[float]]:
    correct, tokens = np.mean([(record.correct, record.tokens) for record in records], axis=0).tolist()
    return correct, tokens


def _differences(ours: Row, others: Sequence[Row]) -> str:
    """Our values for the keys on which anyone disagrees."""
    keys = dict.fromkeys(key for row in (ours, *others) for key in row)
    return ", ".join(f"{key}={ours.get(key)}" for key in keys if any(row.get(key) != ours.get(key) for row in others))


def _grouped(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return dict(groups)
