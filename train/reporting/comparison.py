"""Arrange records as the paper's Table 1: an arm in each row, a benchmark in each column."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from train.reporting.intervals import Estimate
from train.reporting.labels import described, differing, grouped, variants
from train.reporting.outcomes import Change, Outcomes
from train.reporting.records import Record
from train.store.files import digest


@dataclass(frozen=True)
class Cell:
    """An arm on a benchmark, averaged over its seeds."""

    records: list[Record]  # one for each seed
    outcomes: Outcomes
    accuracy: Estimate
    tokens: float
    thinking_tokens: float | None
    capped: float
    accuracy_spread: float | None  # standard deviation over seeds
    tokens_spread: float | None


@dataclass(frozen=True)
class Arm:
    method: str
    rate: float
    decode: str  # "plain" also where the method is itself a decoder
    variant: str  # the settings in which it differs from other arms of the table
    achieved_rate: float | None
    cells: dict[str, Cell]

    @property
    def label(self) -> str:
        """Such as `tts 0.5 + budget (rounds=2)`."""
        rate, decode = f"{self.rate:g}" if self.rate else "", f"+ {self.decode}" if self.decode != "plain" else ""
        return " ".join(filter(None, [self.method, rate, decode, self.variant and f"({self.variant})"]))


@dataclass(frozen=True)
class Table:
    """Arms that share a model and the way it was evaluated."""

    title: str
    benchmarks: list[str]
    arms: list[Arm]
    against: list[str]  # methods or labels, besides base, that its arms are compared with

    def named(self, name: str) -> list[Arm]:
        """The arms of a method, the one with this label, or those of a method at a rate, such as `tts_core 0`."""
        return (
            [arm for arm in self.arms if arm.method == name]
            or [arm for arm in self.arms if arm.label == name]
            or [arm for arm in self.arms if f"{arm.method} {arm.rate:g}" == name]
        )

    def reference(self, arm: Arm, benchmark: str, name: str) -> tuple[str, Cell] | None:
        """The label and cell that `arm` is paired with. Of a method's arms, that is the one most like it."""
        candidates, ours = self.named(name), arm.cells[benchmark]
        if any(other is arm for other in candidates):
            return None

        def distance(pair: tuple[Arm, Cell]) -> tuple[float, ...]:
            other, cell = pair
            decoder = (other.decode != arm.decode, other.decode != "plain")
            removed = abs((other.achieved_rate or 0) - (arm.achieved_rate or 0))
            problems = (cell is not other.cells.get(benchmark), -len(cell.outcomes.places))
            return (*decoder, other.rate != arm.rate, other.variant != arm.variant, removed, *problems)

        cells = [
            (other, cell)
            for other in candidates
            for cell in other.cells.values()
            if cell.records[0].benchmark == ours.records[0].benchmark
            and not cell.outcomes.places.keys().isdisjoint(ours.outcomes.places)
        ]
        return next(((other.label, cell) for other, cell in sorted(cells, key=distance)), None)

    def change(self, arm: Arm, benchmark: str, name: str, problems: Sequence[str] | None = None) -> Change | None:
        """The paired difference from the reference `name`, on all shared problems or on those given."""
        if not (reference := self.reference(arm, benchmark, name)):
            return None
        (label, theirs), ours = reference, arm.cells[benchmark].outcomes
        return (ours if problems is None else ours.only(problems)).change_from(theirs.outcomes, label)

    def by_interest(self) -> list[Arm]:
        """For views with no room for every arm: the references first, then the frontier, then each method in turn."""
        unbeaten = set()
        for benchmark in self.benchmarks:
            cells = [(arm.label, arm.cells[benchmark]) for arm in self.arms if benchmark in arm.cells]
            best = frontier((cell.tokens, cell.accuracy.value) for _, cell in cells)
            unbeaten |= {label for label, cell in cells if (cell.tokens, cell.accuracy.value) in best}
        asked = {arm.label for name in self.against for arm in self.named(name)}
        turn = {a.label: i for arms in grouped(self.arms, lambda a: a.method).values() for i, a in enumerate(arms)}
        return sorted(
            self.arms, key=lambda a: (a.method != "base", a.label not in asked, a.label not in unbeaten, turn[a.label])
        )


def compare(records: Sequence[Record], against: Sequence[str] = ()) -> list[Table]:
    """A table for each model and way of evaluating it."""
    groups = grouped(records, lambda record: digest(record.conditions)).values()
    keys = differing([group[0].conditions for group in groups])
    tables = [_table(group, described(group[0].conditions, keys)) for group in groups]
    names = [name for name in dict.fromkeys(against) if name != "base"]
    return [replace(table, against=[name for name in names if table.named(name)]) for table in tables]


def frontier(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (tokens, accuracy) points that no other matches in both and beats in one."""
    best: list[tuple[float, float]] = []
    for tokens, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if not best or accuracy > best[-1][1]:
            best.append((tokens, accuracy))
    return best


def against_base(record: Record, records: Sequence[Record]) -> tuple[Record, Change] | None:
    """The untuned model's record that is most like `record`, and the paired change from it. None if none pairs."""
    alike = ("base", record.benchmark, record.conditions)
    bases = [other for other in records if (other.method, other.benchmark, other.conditions) == alike]
    base = max(bases, key=lambda base: base.seed == record.seed, default=None)
    change = base and Outcomes.pooled([record]).change_from(Outcomes.pooled([base]), "base")
    return (base, change) if base and change and record.method != "base" else None


def _table(records: list[Record], distinction: str) -> Table:
    alike = grouped(records, lambda record: (record.benchmark, len(record.results)))
    ambiguous = {key for key, group in alike.items() if len({record.test_set for record in group}) > 1}

    def column(record: Record) -> str:
        which = f", set {record.test_set[:6]}" if (record.benchmark, len(record.results)) in ambiguous else ""
        return f"{record.benchmark} (n={len(record.results)}{which})"

    variant = dict(zip(map(id, records), variants(records), strict=True))
    arms = []
    for key, group in grouped(
        records, lambda r: (r.method, r.rate, "plain" if r.decode == r.method else r.decode, variant[id(r)])
    ).items():
        cells = {name: _cell(seeds) for name, seeds in grouped(group, column).items()}
        by_seed = {record.seed: record.achieved_rate for record in group if record.achieved_rate is not None}
        arms.append(Arm(*key, fmean(by_seed.values()) if by_seed else None, cells))
    title = f"{records[0].model}, at most {records[0].conditions['evaluate.max_tokens']:,} tokens"
    return Table(f"{title} ({distinction})" if distinction else title, sorted(set(map(column, records))), arms, [])


def _cell(records: list[Record]) -> Cell:
    # A greedy base model has one evaluation, however many seeds list it.
    records = list({record.evaluation: record for record in records}.values())
    outcomes, several = Outcomes.pooled(records), len(records) > 1
    thinking = [record.thinking_tokens for record in records if record.thinking_tokens is not None]
    return Cell(
        records=records,
        outcomes=outcomes,
        accuracy=outcomes.accuracy,
        tokens=float(outcomes.tokens.mean()),
        thinking_tokens=fmean(thinking) if len(thinking) == len(records) else None,
        capped=fmean(record.metrics()["capped"] for record in records),
        accuracy_spread=stdev(record.metrics()["accuracy"] for record in records) if several else None,
        tokens_spread=stdev(record.metrics()["tokens"] for record in records) if several else None,
    )
