"""Arrange records for comparison: a panel for each model, way of evaluating it and benchmark."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from train.reporting.intervals import Estimate
from train.reporting.labels import Name, arm_names, described, differing, grouped
from train.reporting.outcomes import Change, Outcomes, distinct_seeds
from train.reporting.records import Record
from train.store.files import digest


@dataclass(frozen=True, eq=False)
class Arm:
    """An arm on one benchmark, averaged over its seeds."""

    name: Name
    style: int  # which colour and marker it has in every plot and table; 0 for base
    records: list[Record]  # one for each seed

    @cached_property
    def label(self) -> str:
        return str(self.name)

    @property
    def method(self) -> str:
        return self.records[0].method

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes.pooled(self.records)

    def mean(self, figure: str) -> float | None:
        """The mean over seeds of a record's `achieved_rate` or `thinking_tokens`, unless one of them lacks it."""
        values = [getattr(record, figure) for record in self.records]
        return None if None in values else fmean(values)


@dataclass(frozen=True)
class Panel:
    """The arms that were evaluated in one way on one benchmark."""

    table: str  # the model, and how it was evaluated
    benchmark: str
    arms: list[Arm]
    against: list[str]  # methods or names, besides base, that its arms are compared with

    @property
    def title(self) -> str:
        return f"{self.benchmark}: {self.table}"

    def named(self, name: str) -> list[Arm]:
        """The arms of a method, the one with this name, or those of a method at a rate, such as `tts_core 0`."""
        return (
            [arm for arm in self.arms if arm.method == name]
            or [arm for arm in self.arms if arm.label == name]
            or [arm for arm in self.arms if f"{arm.method} {arm.records[0].rate:g}" == name]
        )

    def reference(self, arm: Arm, name: str) -> Arm | None:
        """The arm called `name` that `arm` is paired with. Of a method's arms, that is the one most like it."""

        def distance(other: Arm) -> tuple[float, ...]:
            ours, theirs = arm.records[0], other.records[0]
            removed = abs((theirs.achieved_rate or 0) - (ours.achieved_rate or 0))
            decoder = (theirs.decode != ours.decode, theirs.decode != "plain")
            return (*decoder, theirs.rate != ours.rate, other.name.details != arm.name.details, removed)

        candidates = self.named(name)
        return None if arm in candidates else min(candidates, key=distance, default=None)

    @cached_property
    def changes(self) -> dict[Arm, Change]:
        """The difference from base of each arm that pairs with it."""
        pairs = ((arm, base) for arm in self.arms if (base := self.reference(arm, "base")))
        return {arm: change for arm, base in pairs if (change := arm.outcomes.change_from(base.outcomes, "base"))}

    def place(self, arm: Arm) -> tuple[float, Estimate]:
        """An arm's tokens and accuracy as base's plus the paired difference, so that arms of any size line up."""
        if not (change := self.changes.get(arm)):
            return float(arm.outcomes.tokens.mean()), arm.outcomes.accuracy
        (tokens, accuracy), gain = self.place(self.named("base")[0]), change.with_caps
        return tokens * (1 - change.saved.value), Estimate(
            accuracy.value + gain.value, accuracy.value + gain.low, accuracy.value + gain.high
        )

    @cached_property
    def unbeaten(self) -> list[Arm]:
        """The arms on the frontier of accuracy against tokens. One that does not pair with base is not ranked."""
        ranked = [*self.named("base"), *self.changes] if self.changes else self.arms
        places = {arm: (tokens, round(right.value, 9)) for arm in ranked for tokens, right in [self.place(arm)]}
        best = frontier(places.values())
        return [arm for arm in ranked if places[arm] in best]

    def by_interest(self) -> list[Arm]:
        """For views with no room for every arm: the references first, then the frontier, then each method in turn."""
        asked = [arm for name in self.against for arm in self.named(name)]
        turn = {arm: i for arms in grouped(self.arms, lambda arm: arm.method).values() for i, arm in enumerate(arms)}
        return sorted(self.arms, key=lambda a: (a.method != "base", a not in asked, a not in self.unbeaten, turn[a]))


def compare(records: Sequence[Record], against: Sequence[str] = ()) -> list[Panel]:
    """A panel for each model, way of evaluating it and benchmark."""
    names = arm_names(records)
    styles = list(dict.fromkeys(["base", *(names[record.key].series for record in records)]))
    tables = list(grouped(records, lambda record: digest(record.conditions)).values())
    others = [name for name in dict.fromkeys(against) if name != "base"]
    panels = []
    for table in tables:
        title = _title(table[0], [other[0] for other in tables])
        for benchmark, members in sorted(grouped(table, lambda record: record.benchmark).items()):
            seeds = grouped(members, lambda record: str(names[record.key])).values()
            arms = [Arm(name := names[s[0].key], styles.index(name.series), distinct_seeds(s)) for s in seeds]
            panels.append(Panel(title, benchmark, arms, others))
    return panels


def frontier(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (tokens, accuracy) points that no other matches in both and beats in one."""
    best: list[tuple[float, float]] = []
    for tokens, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if not best or accuracy > best[-1][1]:
            best.append((tokens, accuracy))
    return best


def base_for(record: Record, records: Sequence[Record]) -> Record | None:
    """The untuned model's record under the same conditions, and of the same seed if there is one."""
    alike = ("base", record.benchmark, record.conditions)
    bases = [other for other in records if (other.method, other.benchmark, other.conditions) == alike]
    return max(bases, key=lambda base: base.seed == record.seed, default=None)


def against_base(record: Record, records: Sequence[Record]) -> tuple[Record, Change] | None:
    """The untuned model's record that is most like `record`, and the paired change from it. None if none pairs."""
    base = base_for(record, records) if record.method != "base" else None
    change = base and Outcomes.pooled([record]).change_from(Outcomes.pooled([base]), "base")
    return (base, change) if base and change else None


def _title(record: Record, firsts: list[Record]) -> str:
    """The model and the cap, with whatever else tells this table from one that shares them."""
    cap = record.conditions["evaluate.max_tokens"]
    alike = [r.conditions for r in firsts if (r.model, r.conditions["evaluate.max_tokens"]) == (record.model, cap)]
    distinction = described(record.conditions, differing(alike))
    return f"{record.model}, at most {cap:,} tokens" + f" ({distinction})" * bool(distinction)
