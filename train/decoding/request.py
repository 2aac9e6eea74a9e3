"""What every engine takes and gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Request:
    key: str
    prompt_ids: list[int]
    max_tokens: int  # including the stop token
    seed: int  # its own, so that a response does not depend on its batch or its process
    pause: frozenset[int] = frozenset()  # further tokens to stop after
    greedy: bool = False  # whatever the sampling settings; the completion then has `logps`
    written: int = 0  # how many of the prompt's last tokens are the response so far
    begun: tuple[int, ...] = ()  # the start of its completion, from a run that was interrupted


@dataclass(frozen=True)
class Completion:
    key: str
    ids: list[int]  # without the stop token, but with one that it paused after
    finished: bool  # false if it paused or hit the cap
    logps: list[float] = field(default_factory=list)  # of `ids`


# Given each completion, the request that takes its place, or None if it is the last under its key.
Follow = Callable[[Completion], Request | None]


@dataclass(frozen=True)
class Callbacks:
    """What an engine calls as it writes."""

    follow: Follow = lambda _: None
    count_tokens: Callable[[int], object] = lambda _: None  # told how many tokens were just written
    # Told a request's key and all of its tokens so far, after each one that does not end it.
    note: Callable[[str, Sequence[int]], object] = lambda *_: None
