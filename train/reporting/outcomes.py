"""How an arm did on each problem, and the paired difference between two arms."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from statistics import stdev

import numpy as np

from train.reporting.intervals import Estimate, paired_difference, ratio, wilson
from train.reporting.records import Record

CHANGE_COLUMNS = (
    *("accuracy_change", "accuracy_change_low", "accuracy_change_high"),
    *("tokens_saved", "tokens_saved_low", "tokens_saved_high"),
    *("accuracy_change_least", "accuracy_change_most", "with_caps_low", "with_caps_high"),
    *("caps_decide", "tokens_saved_is"),
)


@dataclass(frozen=True)
class Change:
    """An arm less its reference, on the problems that both answered and that were graded alike."""

    against: str  # the reference's name
    n: int
    accuracy: Estimate  # the difference, with capped responses counted as wrong
    least: float  # the difference if every capped response of the reference would have ended right
    most: float  # and if every one of the arm's would
    with_caps: Estimate  # the difference, with an interval from the low end of `least`'s to the high end of `most`'s
    saved: Estimate  # the share of the reference's tokens
    saved_is: str  # "exact", or with capped responses "at least", "at most" or, where both have some, "about"

    @property
    def caps_decide(self) -> bool:
        """Whether a higher token cap could change the sign of the difference."""
        return bool(np.sign(round(self.least, 9)) != np.sign(round(self.most, 9)))

    def within(self, tolerance: float) -> bool:
        """Whether the whole interval, with capped responses allowed for, loses no more than `tolerance`."""
        return self.with_caps.low >= -tolerance

    def columns(self) -> dict[str, float | str]:
        """Its figures, as comparison.csv and W&B name them."""
        caps = self.least, self.most, self.with_caps.low, self.with_caps.high, self.caps_decide, self.saved_is
        return dict(zip(CHANGE_COLUMNS, (*astuple(self.accuracy), *astuple(self.saved), *caps), strict=True))

    def described(self) -> str:
        """Its figures in plain words."""
        return f"{self.accuracy_described()}, {self.tokens_described()}"

    def accuracy_described(self) -> str:
        """The difference in points with its interval. Where caps decide its sign, only the range that they allow."""
        interval = f"95% interval {points(self.with_caps.low)} to {points(self.with_caps.high)}"
        if self.caps_decide:
            return f"{points(self.least)} to {points(self.most)} points, as capped responses leave open ({interval})"
        capped = ", capped responses allowed for" if self.least < self.most else ""
        return f"{points(self.accuracy.value)} points ({interval}{capped})"

    def tokens_described(self) -> str:
        """Such as "at least 66% fewer tokens"."""
        saved, bound = self.saved.value, self.saved_is
        if saved < 0:
            bound = {"at least": "at most", "at most": "at least"}.get(bound, bound)
        return f"{bound} {abs(saved):.0%} {'more' if saved < 0 else 'fewer'} tokens".removeprefix("exact ")


@dataclass(frozen=True)
class Outcomes:
    """For each problem, the mean over an arm's samples and seeds."""

    places: dict[str, int]  # of each problem's id in the arrays
    correct: np.ndarray
    tokens: np.ndarray
    capped: np.ndarray
    unsettled: np.ndarray  # capped and counted as wrong, so that a higher cap might make it right
    gradings: np.ndarray  # a hash of `Result.grading`; NaN, which equals nothing, where seeds were graded differently

    @classmethod
    def pooled(cls, records: Sequence[Record]) -> "Outcomes":
        """Pool the records of one arm: its seeds, or its benchmarks."""
        places: dict[str, int] = {}
        results = [result for record in records for result in record.results.values()]
        problems = np.array([places.setdefault(problem, len(places)) for r in records for problem in r.results])
        sizes = np.array([len(result.samples) for result in results])
        rows, weights = np.repeat(problems, sizes), np.repeat(1 / sizes, sizes)
        correct, tokens, finished = np.array([(s.correct, s.tokens, s.finished) for r in records for s in r.samples]).T
        figures = correct, tokens, 1 - finished, (1 - finished) * (1 - correct)
        hashes, gradings = np.array([hash(result.grading) for result in results], dtype=float), np.empty(len(places))
        gradings[problems] = hashes
        gradings[problems[gradings[problems] != hashes]] = np.nan
        correct, tokens, capped, unsettled = (np.bincount(rows, f * weights) / np.bincount(problems) for f in figures)
        return cls(places, correct, tokens, capped, unsettled, gradings)

    @property
    def accuracy(self) -> Estimate:
        """The share that is right, with its Wilson interval."""
        return wilson(float(self.correct.mean()), len(self.correct))

    def only(self, problems: Iterable[str]) -> "Outcomes":
        """The outcomes of those of `problems` that it has, in their order."""
        shared = [problem for problem in problems if problem in self.places]
        rows = np.array([self.places[problem] for problem in shared], dtype=int)
        arrays = self.correct, self.tokens, self.capped, self.unsettled, self.gradings
        return Outcomes({problem: place for place, problem in enumerate(shared)}, *(array[rows] for array in arrays))

    def graded_differently(self, reference: "Outcomes") -> int:
        """How many shared problems cannot be paired, because their gold or grader differs."""
        theirs = reference.only(self.places)
        return int((self.only(theirs.places).gradings != theirs.gradings).sum())

    def change_from(self, reference: "Outcomes", name: str, comparisons: int = 1) -> Change | None:
        """The paired difference from the arm called `name`, or None if no problem pairs."""
        theirs = reference.only(self.places)
        ours = self.only(theirs.places)
        if not (alike := ours.gradings == theirs.gradings).any():
            return None
        gains = (ours.correct - theirs.correct)[alike]
        accuracy, least, most = (
            paired_difference(gains + doubt, comparisons)
            for doubt in (0, -theirs.unsettled[alike], ours.unsettled[alike])
        )
        with_caps = Estimate(accuracy.value, min(accuracy.low, least.low), max(accuracy.high, most.high))
        kept = ratio(ours.tokens[alike], theirs.tokens[alike])
        saved = Estimate(1 - kept.value, 1 - kept.high, 1 - kept.low)
        saved_is = ("exact", "at least", "at most", "about")[theirs.capped[alike].any() + 2 * ours.capped[alike].any()]
        return Change(name, len(gains), accuracy, least.value, most.value, with_caps, saved, saved_is)


def distinct_seeds(records: Sequence[Record]) -> list[Record]:
    """An arm's records, less repeats: a greedy base model has one evaluation, however many seeds list it."""
    by_size = sorted(records, key=lambda record: len(record.results))
    return sorted({(r.evaluation or r.key, r.benchmark): r for r in by_size}.values(), key=lambda record: record.seed)


def spread(seeds: Sequence[Record], figure: str) -> float | None:
    """The standard deviation over seeds of the mean `correct` or `tokens`, on the problems that all of them have."""
    shared = len(seeds) > 1 and set.intersection(*(set(record.results) for record in seeds))
    return stdev(float(np.mean(record.only(sorted(shared)).means(figure))) for record in seeds) if shared else None


def points(share: float) -> str:
    """A difference of two shares, in signed percentage points."""
    return f"{100 * share:+z.1f}"
