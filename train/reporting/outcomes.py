"""How an arm did on each problem, and the paired difference between two arms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from train.reporting.intervals import Estimate, bootstrap, wilson
from train.reporting.records import Record


@dataclass(frozen=True)
class Change:
    """An arm less its reference, on the problems that both answered."""

    against: str  # the reference's label
    n: int
    accuracy: Estimate  # a difference
    saved: Estimate  # the share of the reference's tokens

    def columns(self) -> dict[str, float]:
        """Its figures, as comparison.csv and W&B name them."""
        return self.accuracy.columns("accuracy_change") | self.saved.columns("tokens_saved")

    def described(self) -> str:
        """Its figures in plain words, for a card."""
        low, high = (f"{100 * edge:+z.1f}" for edge in (self.accuracy.low, self.accuracy.high))
        return f"{100 * self.accuracy.value:+z.1f} points ({low} to {high}), {self.saved.value:z.0%} fewer tokens"


@dataclass(frozen=True)
class Outcomes:
    """For each problem, the mean over samples and seeds."""

    places: dict[str, int]  # of each problem's id in the arrays
    correct: np.ndarray
    tokens: np.ndarray

    @classmethod
    def pooled(cls, records: Sequence[Record]) -> "Outcomes":
        """The seeds of one arm on one test set."""
        places: dict[str, int] = {}
        rows = [places.setdefault(problem, len(places)) for record in records for problem in record.results]
        correct, tokens = np.concatenate([(r.means("correct"), r.means("tokens")) for r in records], axis=1)
        return cls(
            places, np.bincount(rows, correct) / np.bincount(rows), np.bincount(rows, tokens) / np.bincount(rows)
        )

    @property
    def accuracy(self) -> Estimate:
        """With its Wilson interval."""
        share = fmean(self.correct.tolist())
        return Estimate(share, *wilson(share, len(self.correct)))

    def only(self, problems: Iterable[str]) -> "Outcomes":
        """Those of `problems` that it has, in their order."""
        shared = [problem for problem in problems if problem in self.places]
        rows = [self.places[problem] for problem in shared]
        return Outcomes({problem: place for place, problem in enumerate(shared)}, self.correct[rows], self.tokens[rows])

    def change_from(self, reference: "Outcomes", label: str) -> Change | None:
        """None if they share no problem."""
        theirs = reference.only(self.places)
        ours = self.only(theirs.places)
        if not ours.places:
            return None
        accuracy, saved = bootstrap(
            [ours.correct - theirs.correct, ours.tokens, theirs.tokens],
            lambda gain, tokens, before: [gain, (before - tokens) / np.maximum(before, 1e-9)],
        )
        return Change(label, len(ours.places), accuracy, saved)
