"""The options of each built-in method, decoder and objective. One that is not listed here has none."""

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
    "variant": Variant,
    "compress": TokenSkip,
    "concise": Concise,
    "budget": Budget,
    "early_exit": EarlyExit,
    "preference": Preference,
}
