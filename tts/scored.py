"""A scored trace: the four probe results of each step, and the scores that follow from them."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, fields
from statistics import fmean, stdev
from typing import Any

DECORATIVE = 0.005  # the paper's threshold


@dataclass(frozen=True)
class Draw:
    """One perturbation of a step and its probes."""

    perturbed: str  # "" for a step that is dropped
    logp: tuple[float, float, float, float]  # (C,s), (C,s'), (C',s), (C',s')

    @property
    def necessity(self) -> float:
        return math.exp(self.logp[0]) - math.exp(self.logp[1])

    @property
    def sufficiency(self) -> float:
        return math.exp(self.logp[2]) - math.exp(self.logp[3])

    @property
    def tts(self) -> float:
        # Unsigned: a step that misleads the model is still a step it uses.
        return (abs(self.necessity) + abs(self.sufficiency)) / 2


@dataclass(frozen=True)
class Step:
    """A step's scores are means over its draws; `perturbed` and `logp` are those of the first draw."""

    text: str
    tokens: int
    draws: tuple[Draw, ...]

    @property
    def perturbed(self) -> str:
        return self.draws[0].perturbed

    @property
    def logp(self) -> tuple[float, float, float, float]:
        return self.draws[0].logp

    @property
    def necessity(self) -> float:
        return fmean(draw.necessity for draw in self.draws)

    @property
    def sufficiency(self) -> float:
        return fmean(draw.sufficiency for draw in self.draws)

    @property
    def tts(self) -> float:
        return fmean(draw.tts for draw in self.draws)

    @property
    def tts_stderr(self) -> float | None:
        """The standard error of `tts`, or None for a single draw."""
        count = len(self.draws)
        return stdev(draw.tts for draw in self.draws) / math.sqrt(count) if count > 1 else None

    @property
    def decorative(self) -> bool:
        return self.tts <= DECORATIVE

    def to_dict(self) -> dict[str, Any]:
        derived = ("tts", "necessity", "sufficiency", "tts_stderr", "perturbed", "logp")
        stored = {"tokens": self.tokens, "draws": [asdict(draw) for draw in self.draws]}
        return {"text": self.text, **{name: getattr(self, name) for name in derived}, **stored}

    @classmethod
    def from_dict(cls, row: Mapping[str, Any]) -> "Step":
        draws = tuple(Draw(draw["perturbed"], tuple(draw["logp"])) for draw in row["draws"])
        return cls(row["text"], row["tokens"], draws)


@dataclass(frozen=True)
class ScoredTrace:
    question: str
    prompt: str  # all the text that the model sees before the first step
    head: str  # the response before its first step
    steps: tuple[Step, ...]
    final: str  # the response after its last step
    cue: str
    answer: str  # y*
    answer_source: str  # "early_exit", "given", or "response" when the early exit closed no brace
    answer_logp: float  # of the target, after the whole reasoning
    prompt_logp: float  # of the target, before any reasoning
    target_start: str = ""  # the opening brace, where the tokenizer merges it with the answer; `cue` then lacks it

    @property
    def target(self) -> str:
        # With the brace, so that 1 is not a prefix of 18.
        return self.target_start + self.answer + "}"

    @property
    def response(self) -> str:
        return self.head + "".join(step.text for step in self.steps) + self.final

    def to_dict(self) -> dict[str, Any]:
        row = {field.name: getattr(self, field.name) for field in fields(self)}
        return row | {"steps": [step.to_dict() for step in self.steps]}

    @classmethod
    def from_dict(cls, row: Mapping[str, Any]) -> "ScoredTrace":
        """Read `to_dict`'s output, such as a line of scores.jsonl."""
        values = {field.name: row[field.name] for field in fields(cls) if field.name in row or field.default is MISSING}
        values["steps"] = tuple(Step.from_dict(step) for step in row["steps"])
        return cls(**values)
