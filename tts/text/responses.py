"""Where the reasoning and the answer sit in a response, whichever family wrote it.

Each function takes the `markers` of a model whose tags are of no known family or shape.
"""

import re
from dataclasses import dataclass

from tts.grading.answers import find_answer
from tts.text.markers import (
    FINAL_CHANNEL,
    HARMONY,
    THINK,
    GivenMarkers,
    Markers,
    as_markers,
    find_markers,
    without_end_tokens,
)
from tts.text.steps import split_steps

_LONGEST_PREAMBLE = 80  # characters before the opening tag, such as a role's header or "Sure!"


@dataclass(frozen=True)
class Parts:
    """A response in three pieces that rejoin to it exactly."""

    head: str  # an opening tag, any empty block, and the whitespace around them
    reasoning: str
    final: str  # from the closing tag on, or from the sentence that gives the answer
    tagged: bool  # whether tags, not the answer's position, delimit the reasoning
    markers: Markers | None = None  # those that the response uses


def split_response(response: str, markers: GivenMarkers = None) -> Parts:
    """Split a response around its reasoning. Text after an empty block is reasoning too."""
    used = find_markers(response, as_markers(markers))
    head = _head(response, used)
    body = response[len(head) :]
    if used and (head.rstrip().endswith(used.open) or used.close in without_end_tokens(body)):
        reasoning, tag, rest = body.partition(used.close)
        return Parts(head, reasoning, tag + rest, True, used)
    answer, end = find_answer(without_end_tokens(body)), 0
    for step in split_steps(body):
        if answer and end + len(step) > answer.position:
            break
        end += len(step)
    return Parts(head, body[:end], body[end:], False, used)


def is_thinking(response: str, markers: GivenMarkers = None) -> bool:
    """Whether the response opens a block that it does not close."""
    used = find_markers(response, as_markers(markers))
    return used is not None and used.find_open(response.rpartition(used.close)[2]) >= 0


def visible_text(response: str, markers: GivenMarkers = None) -> str:
    """What follows the thinking, without markers or end tokens. A response that never stops thinking has none."""
    text = without_end_tokens(response)
    used = find_markers(response, as_markers(markers))
    if used is None:
        return text.strip()
    *before, text = FINAL_CHANNEL.split(text) if used == HARMONY else text.split(used.close)
    text = text.strip()
    if used.find_open(text) >= 0 or (used == HARMONY and not before):
        return ""
    return text.removeprefix(used.after_close.strip()).removesuffix(used.ending.strip()).strip()


def final_answer(response: str, markers: GivenMarkers = None) -> str | None:
    """The answer given after the reasoning. A response that never stops thinking has none."""
    answer = find_answer(visible_text(response, markers))
    return answer.text if answer else None


def has_reasoning(response: str, markers: GivenMarkers = None, original: str | None = None) -> bool:
    """Whether any reasoning is left in a response.

    Given the `original` that it was pruned from, an emptied block is told from one that the model left empty
    to reason after it: the summary that follows the first is not reasoning.
    """
    if original is not None:
        parts = split_response(original, markers)
        if "".join(response.split()) == "".join((parts.head + parts.final).split()):
            return False
    return bool(split_response(response, markers).reasoning.strip())


def join_response(reasoning: str, final: str) -> str:
    """One response from reasoning that was stored apart from the answer."""
    return f"{THINK.opening}{reasoning.strip()}{THINK.closing}{final.strip()}"


def _head(response: str, used: Markers | None) -> str:
    start, tags = 0, []
    if used:
        tags = [*map(re.escape, filter(None, [used.open, used.close, used.after_close.strip()])), FINAL_CHANNEL.pattern]
        if 0 < (place := used.find_open(response)) <= _LONGEST_PREAMBLE and place < response.find(used.close):
            start = place
    layout = re.compile("(?:" + "|".join([*tags, r"\s"]) + ")*+").match(response, start)
    assert layout
    return response[: layout.end()]
