"""A scored trace: the four probe results of each step, and the scores that follow from them."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, fields
from html import escape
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
        """S(C,s) - S(C,s'): the step's effect with the earlier steps intact."""
        return math.exp(self.logp[0]) - math.exp(self.logp[1])

    @property
    def sufficiency(self) -> float:
        """S(C',s) - S(C',s'): the step's effect with the earlier steps perturbed."""
        return math.exp(self.logp[2]) - math.exp(self.logp[3])

    @property
    def tts(self) -> float:
        """The mean size of the two effects."""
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
        """The step with its numbers moved; empty if it is perturbed by dropping it."""
        return self.draws[0].perturbed

    @property
    def logp(self) -> tuple[float, float, float, float]:
        """The target's log-probability after (C,s), (C,s'), (C',s) and (C',s')."""
        return self.draws[0].logp

    @property
    def necessity(self) -> float:
        """How much probability the answer loses when this step alone is perturbed."""
        return fmean(draw.necessity for draw in self.draws)

    @property
    def sufficiency(self) -> float:
        """The same loss, with the earlier steps perturbed."""
        return fmean(draw.sufficiency for draw in self.draws)

    @property
    def tts(self) -> float:
        """The True Thinking Score, from 0 to 1."""
        return fmean(draw.tts for draw in self.draws)

    @property
    def tts_stderr(self) -> float | None:
        """The standard error of `tts`, or None for a single draw."""
        count = len(self.draws)
        return stdev(draw.tts for draw in self.draws) / math.sqrt(count) if count > 1 else None

    @property
    def decorative(self) -> bool:
        """Whether the score is at most the paper's threshold."""
        return self.tts <= DECORATIVE

    def to_dict(self) -> dict[str, Any]:
        """The step with its scores, ready for JSON."""
        derived = ("tts", "necessity", "sufficiency", "tts_stderr", "perturbed", "logp")
        stored = {"tokens": self.tokens, "draws": [asdict(draw) for draw in self.draws]}
        return {"text": self.text, **{name: getattr(self, name) for name in derived}, **stored}

    @classmethod
    def from_dict(cls, row: Mapping[str, Any]) -> "Step":
        """Read `to_dict`'s output."""
        draws = tuple(Draw(draw["perturbed"], tuple(draw["logp"])) for draw in row["draws"])
        return cls(row["text"], row["tokens"], draws)


@dataclass(frozen=True)
class ScoredTrace:
    """A response and the scores of its steps. Print it, or show it in a notebook, for a table of them."""

    question: str
    prompt: str  # all the text that the model sees before the first step
    head: str  # the response before its first step
    steps: tuple[Step, ...]
    final: str  # the response after its last step
    cue: str
    answer: str  # y*
    answer_source: str  # "early_exit" or "given"; "response" if the exit closed no brace, "overruled" if it disagreed
    answer_logp: float  # of the target, after the whole reasoning
    prompt_logp: float  # of the target, before any reasoning
    target_start: str = ""  # the opening brace, where the tokenizer merges it with the answer; `cue` then lacks it

    @property
    def target(self) -> str:
        """The text after `cue` whose probability is measured."""
        # With the brace, so that 1 is not a prefix of 18.
        return self.target_start + self.answer + "}"

    @property
    def response(self) -> str:
        """The response, exactly as it was given."""
        return self.head + "".join(step.text for step in self.steps) + self.final

    def __str__(self) -> str:
        rows = [f"{step.tts:.3f} {'-' if step.decorative else ' '} {_one_line(step.text)}" for step in self.steps]
        return "\n".join([_one_line(self.question), _one_line(self._summary()), "  TTS   Step (- decorative)", *rows])

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr style="opacity:{0.6 if step.decorative else 1}">'
            f'<td style="background:rgba(255,140,0,{math.sqrt(step.tts):.2f})">{step.tts:.3f}</td>'
            f'<td style="text-align:left;white-space:pre-wrap">{escape(step.text.strip())}</td></tr>'
            for step in self.steps
        )
        # The classes keep a notebook from typesetting what lies between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.question)}</b></p>'
            f"<p>{escape(self._summary())}</p>"
            f'<table><tr><th>TTS</th><th style="text-align:left">Step</th></tr>{rows}</table></div>'
        )

    def _summary(self) -> str:
        decorative = sum(step.decorative for step in self.steps)
        return (
            f"Answer: {self.answer} (probability {math.exp(self.prompt_logp):.3f} before the reasoning, "
            f"{math.exp(self.answer_logp):.3f} after it). Decorative steps: {decorative} of {len(self.steps)}."
        )

    def to_dict(self) -> dict[str, Any]:
        """A line of scores.jsonl."""
        row = {field.name: getattr(self, field.name) for field in fields(self)}
        return row | {"steps": [step.to_dict() for step in self.steps]}

    @classmethod
    def from_dict(cls, row: Mapping[str, Any]) -> "ScoredTrace":
        """Read `to_dict`'s output, such as a line of scores.jsonl."""
        values = {field.name: row[field.name] for field in fields(cls) if field.name in row or field.default is MISSING}
        values["steps"] = tuple(Step.from_dict(step) for step in row["steps"])
        return cls(**values)


def _one_line(text: str) -> str:
    """Control characters are spelled out, so that a model's text cannot steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in " ".join(text.split()))
