"""Which arm to use: the shortest that stays within a tolerance of base's accuracy, and how sure that is."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path

from pydantic_core import to_json

from train.reporting.intervals import resolution, rounded_up
from train.reporting.labels import arm_names, grouped
from train.reporting.outcomes import Change, Outcomes, distinct_seeds, points
from train.reporting.records import Record, read_all
from train.store.files import Row, digest, write_json

DECISION = "decision.json"
_TOTALS = attrgetter("correct"), attrgetter("tokens")  # if these are as they were, so is the decision
_WEAK_GROUPS = 3  # named in the verdict


@dataclass(frozen=True)
class Candidate:
    """An arm that was considered, with its figures on the problems used for choosing."""

    name: str
    left: str | None  # why it was not chosen
    change: Change | None = None  # from base; None if it never ran, or does not pair
    accuracy: float | None = None
    tokens: float | None = None
    adapter: str | None = None  # a folder in `out`
    decode: str = "plain"
    decoding: Row = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)  # of its records


@dataclass(frozen=True)
class Decision:
    """The content of decision.json."""

    tolerance: float
    chosen: str | None  # a candidate's name
    candidates: list[Candidate]
    after_the_fact: bool  # chosen from whatever a folder held, and not by a race that was planned
    chosen_on: list[str]  # benchmarks
    tested_on: list[str] = field(default_factory=list)
    held_out: bool = False  # whether none of the test problems was used for choosing
    confirmed: bool = False
    test: Change | None = None  # the chosen arm against base
    over_no_think: Change | None = None  # and against thinking off; where none was chosen, the nearest arm's
    weak_groups: dict[str, Change] = field(default_factory=dict)  # those that lose more than the whole, worst first
    earlier_choices: int = 0  # other arms with results on the test problems
    settle: str | None = None  # the command that would settle it
    basis: dict[str, str] = field(default_factory=dict)  # a digest of the figures of each record that it rests on

    @property
    def arm(self) -> Candidate | None:
        """The chosen candidate."""
        return next((candidate for candidate in self.candidates if candidate.name == self.chosen), None)

    @property
    def ruled_out(self) -> bool:
        """Whether the test shows that the chosen arm loses more than the tolerance."""
        return bool(self.test and self.test.with_caps.high < -self.tolerance)

    @property
    def nearest(self) -> Candidate | None:
        """Of the arms that are shorter than base, the one that loses least."""
        ranks = {c.name: (d.least, d.saved.value) for c in self.candidates if (d := c.change) and d.saved.value > 0}
        return max((c for c in self.candidates if c.name in ranks), key=lambda c: ranks[c.name], default=None)

    @property
    def problems_needed(self) -> int | None:
        """About how many test problems would confirm the arm if its result held. None if no number would."""
        if not self.test or (margin := self.test.least + self.tolerance) <= 1e-9:
            return None
        return rounded_up(self.test.n * ((self.test.least - self.test.with_caps.low) / margin) ** 2)

    def is_outdated(self, records: Sequence[Record]) -> bool:
        """Whether results that it rests on have since been added to or graded again."""
        return _basis([record for record in records if record.key in self.basis]) != self.basis

    def sentences(self) -> list[str]:
        """The verdict in plain words. The first sentence can stand alone."""
        limit, count = f"{100 * self.tolerance:g} points", sum(bool(c.keys) for c in self.candidates)
        basis = f"{'after the fact ' * self.after_the_fact}from {count} arm{'s' * (count != 1)}"
        if (arm := self.arm) and arm.change:
            said = self._verdict(arm.name, self.test or arm.change, limit) + self._cautions()
            where = f"{arm.change.n:,} problems of {', '.join(self.chosen_on)}"
            said.append(f"Chosen {basis} on {where}; {self._holding_out()}.")
        else:
            said = [f"No arm was both shorter than base and within {limit} of its accuracy."]
            if (nearest := self.nearest) and (change := nearest.change):
                said += [f"The nearest is {nearest.name}: {change.described()}.", *self._cautions()]
                said.append(f"{change.n:,} problems resolve about {100 * resolution(change.n):.0f} points.")
            said.append(f"Judged {basis} on {', '.join(self.chosen_on)}.")
        unbuilt = dict[str, list[str]]()
        for candidate in self.candidates:
            if not candidate.keys:  # the cause alone; its remedy is in `left`
                unbuilt.setdefault(str(candidate.left).partition(". ")[0], []).append(candidate.name)
        said += [f"Could not be built: {', '.join(names)} ({cause})." for cause, names in unbuilt.items()]
        return said + [f"To settle it: {self.settle}"] * bool(self.settle and not self.confirmed)

    def _verdict(self, name: str, change: Change, limit: str) -> list[str]:
        benchmarks = ", ".join(self.tested_on or self.chosen_on)
        figures = f"Against base on {change.n:,} problems of {benchmarks}: {change.described()}."
        if self.confirmed:
            return [f"Use {name}: it is confirmed to lose at most {limit}.", figures]
        if self.ruled_out:
            return [f"Do not use {name}: it was chosen, but the test shows that it loses more than {limit}.", figures]
        if not self.test:
            doubt = "It has not been tested on held-out problems."
        elif change.accuracy.low >= -self.tolerance:
            doubt = "Capped responses leave it open, so a higher token cap could settle it."
        elif needed := self.problems_needed:
            doubt = f"If this result holds, about {needed:,} test problems would confirm it."
        else:
            doubt = f"It lost up to {-100 * change.least:.1f} points here, so more problems may well rule it out."
        return [f"{name} is the best choice, but it is not confirmed to lose at most {limit}.", figures, doubt]

    def _cautions(self) -> list[str]:
        said = []
        if self.arm and self.arm.decode == "no_think" and not self.arm.adapter:
            said.append("That is the untuned model with thinking off, which needs no training.")
        if lead := self.over_no_think:
            clear = {lead.with_caps.low > 0: "Its lead is outside", lead.with_caps.high < 0: "It trails by more than"}
            said.append(f"Against thinking off: {lead.described()}.")
            said.append(f"{clear.get(True, 'The difference in accuracy is inside')} the margin of error.")
        if worst := list(self.weak_groups.items())[:_WEAK_GROUPS]:
            groups = "; ".join(f"{group} (n={change.n}), {change.accuracy_described()}" for group, change in worst)
            said.append(f"It loses more on {len(self.weak_groups)} of the groups, most clearly on {groups}.")
        if self.earlier_choices:
            said.append(
                f"Other choices tested on the same problems: {self.earlier_choices}. Each adds a chance of luck."
            )
        return said

    def _holding_out(self) -> str:
        if self.test and not self.held_out:
            return "none were held out" + ", so the interval is widened for the choice" * (len(self.candidates) > 1)
        return f"{', '.join(self.tested_on)} was held out" if self.tested_on else "being the best on them flatters it"


def decide(
    records: Sequence[Record], tolerance: float, raced: Sequence[Record], left: Mapping[str, str] | None = None
) -> Decision:
    """Choose the shortest arm of `raced` whose loss, with base's capped responses counted as right, is tolerated.

    `records` are all of the folder's, from which arms take their names, and `raced` are base's and the candidates'.
    `left` says why an arm left the race, by the key of its record, or by its name if it has none.
    """
    arms, left = _by_arm(raced, records), dict(left or {})
    base = Outcomes.pooled(arms.pop("base"))
    candidates = [_candidate(name, seeds, base, tolerance, left) for name, seeds in arms.items()]
    saved = {c.name: c.change.saved.value for c in candidates if c.change and not c.left}
    chosen = max(saved, key=saved.__getitem__, default=None)
    candidates = [c if c.left or c.name == chosen else replace(c, left=f"{chosen} is shorter") for c in candidates]
    keys = {record.key for record in raced}
    candidates += [Candidate(name, reason) for name, reason in left.items() if name not in keys]
    basis = _basis([record for record in records if record.key in keys])
    decision = Decision(tolerance, chosen, candidates, False, _benchmarks(raced), basis=basis)
    nearest = None if chosen else decision.nearest
    return replace(decision, over_no_think=_over_no_think(arms, nearest.name)) if nearest else decision


def confirm(decision: Decision, records: Sequence[Record], tested: Sequence[Record]) -> Decision:
    """Add the test. `tested` are the test records of base, the chosen arm and, if there is one, thinking off."""
    if not decision.arm:
        return decision
    arms = _by_arm(tested, records)
    [name] = _by_arm([record for record in records if record.key == decision.arm.keys[0]], records)
    if name not in arms or "base" not in arms:
        return decision
    ours, base = Outcomes.pooled(arms[name]), Outcomes.pooled(arms["base"])
    held_out = all(ours.places.keys().isdisjoint(r.results) for r in records if r.key in decision.arm.keys)
    if not (test := ours.change_from(base, "base", 1 if held_out else len(decision.candidates))):
        return decision
    keys = {record.key for record in tested}
    # The same arm under another seed or cap was another look at these problems too.
    others = [r for r in records if r.key not in keys and r.method not in ("base", "no_think")]
    others = [record for record in others if not ours.places.keys().isdisjoint(record.results)]
    return replace(
        decision,
        tested_on=_benchmarks(arms[name]),
        held_out=held_out,
        confirmed=test.within(decision.tolerance) and test.saved.value > 0,
        test=test,
        over_no_think=_over_no_think(arms, name),
        weak_groups=_weak_groups(arms[name], ours, base, test),
        earlier_choices=len(_by_arm(others, records)) if held_out else 0,
        basis=decision.basis | _basis([record for record in records if record.key in keys]),
    )


def decide_after_the_fact(records: Sequence[Record], tolerance: float) -> Decision | None:
    """The verdict on any folder: chosen on validation problems if it has some, and on its largest comparison.

    None if no arm was evaluated beside base.
    """
    sets = grouped(
        (r for r in records if not r.is_former), lambda record: (digest(record.conditions), record.is_validation)
    )
    paired = [same for same in sets.values() if {record.method == "base" for record in same} == {True, False}]
    if not paired:
        return None
    raced = max(paired, key=lambda same: (same[0].is_validation, sum(len(record.results) for record in same)))
    decision = replace(decide(records, tolerance, raced), after_the_fact=True)
    return confirm(decision, records, sets.get((digest(raced[0].conditions), False), []))


def save_decision(out: Path, decision: Decision) -> None:
    """Write decision.json. An interval without an end, which one problem gives, is stored as text."""
    write_json(out / DECISION, json.loads(to_json(decision, inf_nan_mode="strings")))


def load_decision(out: Path) -> Decision | None:
    """Read decision.json, if the folder has one."""
    return next(iter(read_all(out, Decision, DECISION)), None)


def _by_arm(some: Sequence[Record], records: Sequence[Record]) -> dict[str, list[Record]]:
    names = arm_names([*records, *some])
    return {name: distinct_seeds(same) for name, same in grouped(some, lambda r: str(names[r.key])).items()}


def _candidate(name: str, seeds: list[Record], base: Outcomes, tolerance: float, left: dict[str, str]) -> Candidate:
    ours, first = Outcomes.pooled(seeds), seeds[0]
    change, reason = ours.change_from(base, "base"), None
    if not change:
        reason = "it shares no problem with base that was graded alike"
    elif change.least < -tolerance - 1e-9:
        capped = " if base's capped responses are right" * (change.least < change.accuracy.value)
        reason = f"{points(change.least)} points{capped}, which is outside the tolerance"
    elif change.saved.value <= 0:
        reason = "it is no shorter than base"
    reason = next((left[record.key] for record in seeds if record.key in left), reason)
    figures = ours.accuracy.value, float(ours.tokens.mean())
    return Candidate(
        name, reason, change, *figures, first.adapter, first.decoder, first.decoding, [r.key for r in seeds]
    )


def _over_no_think(arms: dict[str, list[Record]], name: str) -> Change | None:
    off = next((seeds for other, seeds in arms.items() if seeds[0].method == "no_think" and other != name), None)
    return Outcomes.pooled(arms[name]).change_from(Outcomes.pooled(off), "no_think") if off else None


def _weak_groups(seeds: list[Record], ours: Outcomes, base: Outcomes, whole: Change) -> dict[str, Change]:
    """Of several benchmarks, each is a group too."""
    several = len(_benchmarks(seeds)) > 1
    group_of = {
        problem: " ".join(filter(None, [record.benchmark * several, result.group]))
        for record in seeds
        for problem, result in record.results.items()
    }
    groups = {group: problems for group, problems in grouped(group_of, group_of.__getitem__).items() if group}
    changes = {group: change for group in groups if (change := ours.only(groups[group]).change_from(base, "base"))}
    weak = [group for group, change in changes.items() if change.least < min(0, whole.least) - 1e-9]
    return {group: changes[group] for group in sorted(weak, key=lambda group: changes[group].with_caps.high)}


def _benchmarks(records: Sequence[Record]) -> list[str]:
    return sorted({record.benchmark for record in records})


def _basis(records: Sequence[Record]) -> dict[str, str]:
    return {r.key: digest([len(r.samples), *(sum(map(figure, r.samples)) for figure in _TOTALS)]) for r in records}
