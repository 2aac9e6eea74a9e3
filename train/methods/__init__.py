"""A method is a function `(Example, Context) -> str | Rewrite` that turns a correct response into training text."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from train.config.settings import Settings
from tts import ChatFormat, ScoredTrace
from tts.pruning.removal import lowest, ranked, remove_steps, within_share


@dataclass(frozen=True)
class Example:
    """One response to rewrite, split into steps, with whatever the method asked for in its YAML file."""

    question: str
    gold: str
    head: str  # head + steps + final is the response
    steps: list[str]
    final: str
    scored: ScoredTrace | None  # with `needs: [scores]`
    uncertainty: dict[str, list[float]]  # with `needs: [uncertainty]`: each step's "surprisal" and "entropy"
    samples: list[str]  # with `search`: further correct responses
    measured: Any = None  # with `measure`: what its function returned for this example
    finished: bool = True  # false only with `unfinished: true`
    tokens: list[int] | None = None  # of each step, when the rate counts tokens

    @property
    def response(self) -> str:
        """The whole response, as it was written."""
        return self.head + "".join(self.steps) + self.final

    def without_lowest(self, scores: Sequence[float], rate: float) -> str:
        """The response without the share `rate` of its steps, or of their tokens, given a score for each."""
        if len(scores) != len(self.steps):
            raise ValueError(f"{len(scores)} scores for {len(self.steps)} steps")
        removed = lowest(scores, rate) if self.tokens is None else within_share(ranked(scores), self.tokens, rate)
        return remove_steps(self.head, self.steps, self.final, removed)


@dataclass(frozen=True)
class Context:
    """What a method may use besides its example."""

    settings: Settings
    chat: ChatFormat
    rng: random.Random  # seeded by the run's seed and the example

    @property
    def rate(self) -> float:
        """The share to remove; 0 for a method with `uses_rate: false`."""
        return self.settings.effective_rate


@dataclass(frozen=True)
class Rewrite:
    """A method's result, where the training text alone would not say enough."""

    response: str
    suffix: str = ""  # follows the question in the prompt
    note: str | None = None  # rows are counted by their notes
    dropped: str | None = None  # why the example is not trained on; these are counted too
    failed: bool = False  # the method found nothing to prune here. A run in which that holds for every row stops
