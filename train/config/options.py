"""Every built-in method, decoder and objective, with its options. Any other function is a user's."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from train.config.settings import Strict
from tts.pruning.variants import VARIANTS


class Variant(Strict):
    score: str

    @field_validator("score")
    @classmethod
    def _is_known(cls, score: str) -> str:
        if score not in VARIANTS:
            raise ValueError(f"it must be one of {', '.join(VARIANTS)}")
        return score


class TokenSkip(Strict):
    ratios: list[Annotated[float, Field(gt=0, le=1)]] | None
    keep_digits: Literal[True, False]


class Concise(Strict):
    request: str


class Budget(Strict):
    tokens: int
    explain: bool


class EarlyExit(Strict):
    before: Annotated[list[Annotated[str, Field(pattern=r"\S")]], Field(min_length=1)]
    confidence: float = Field(ge=0, le=1)
    explain: bool


class Preference(Strict):
    beta: PositiveFloat
    sft_weight: NonNegativeFloat


OPTIONS: dict[str, type[Strict]] = {
    **{f"methods.ranking.{name}": Strict for name in ("tts", "random", "unpruned", "surprisal", "entropy")},
    **{f"methods.{name}": Strict for name in ("chain.tts_chain", "chain.links", "st_icl.shortest")},
    # The `check` of these methods reads their options.
    **{f"methods.{name}": Strict for name in ("core.tts_core", "core.core_random", "core_measure.measure")},
    "methods.ranking.variant": Variant,
    "methods.tokenskip.compress": TokenSkip,
    "decoding.decoders.plain": Strict,
    "decoding.decoders.no_think": Strict,
    "decoding.decoders.concise": Concise,
    "decoding.decoders.budget": Budget,
    "decoding.decoders.early_exit": EarlyExit,
    "objectives.sft.trainer": Strict,
    "objectives.preference.trainer": Preference,
}
