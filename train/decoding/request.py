"""What both engines take and give."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    key: str
    prompt_ids: list[int]
    max_tokens: int  # including the stop token
    seed: int  # its own, so that a response does not depend on its batch or its process


@dataclass(frozen=True)
class Completion:
    key: str
    ids: list[int]  # without the stop token
    finished: bool  # false if it hit the cap
