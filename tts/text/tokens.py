"""Steps as tokens. Their boundaries lie on token boundaries of the whole response."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from tts.text.chat import ChatFormat
from tts.text.steps import split_steps


@dataclass(frozen=True)
class TokenizedResponse:
    opening: str  # what the model sees between its prompt and the first step
    opening_ids: list[int]
    head: str  # head + steps + final is the response
    steps: list[str]
    step_ids: list[list[int]]
    final: str


def tokenize_response(chat: ChatFormat, response: str) -> TokenizedResponse:
    """Split a response into steps that keep the tokens which the model wrote."""
    parts = chat.split(response)
    opening = chat.opening(parts)
    text = opening + parts.reasoning + parts.final
    ids, tokens_before = _token_boundaries(chat, [text])
    edges = [len(opening), len(opening + parts.reasoning)] if parts.tagged else [len(opening)]
    # A marker that is no token of this vocabulary may merge with the word beside it, and so enter a step.
    if merged := [edge for edge in edges if _merges_text(edge, list(tokens_before), text)]:
        ids, tokens_before = _token_boundaries(chat, [text[a:b] for a, b in pairwise([0, *merged, len(text)])])
    boundaries = list(tokens_before)
    wanted = accumulate(map(len, split_steps(parts.reasoning)), initial=len(opening))
    cuts = sorted({_snap(cut, boundaries, text) for cut in wanted})
    # The first token of the reasoning may have swallowed whitespace that the opening ends with.
    shift = cuts[0] - len(opening)
    head = parts.head + text[len(opening) : cuts[0]] if shift >= 0 else parts.head[:shift]
    steps = [text[start:end] for start, end in pairwise(cuts)]
    if shift < 0 and not parts.head.endswith(opening[shift:]):
        head = parts.head
        steps[:1] = [step[-shift:] for step in steps[:1]]
    return TokenizedResponse(
        opening=text[: cuts[0]],
        opening_ids=ids[: tokens_before[cuts[0]]],
        head=head,
        steps=steps,
        step_ids=[ids[tokens_before[start] : tokens_before[end]] for start, end in pairwise(cuts)],
        final=response[len(head) + sum(map(len, steps)) :],
    )


def encode_in_context(chat: ChatFormat, pieces: Sequence[str]) -> list[list[int]]:
    """Each piece's tokens within the joined text; a piece whose edge falls inside a token is encoded alone.

    Alone, a piece often ends in other whitespace tokens, and a probe would then measure that difference too.
    """
    ids, tokens_before = _token_boundaries(chat, ["".join(pieces)])
    edges = pairwise(accumulate(map(len, pieces), initial=0))
    return [
        ids[tokens_before[start] : tokens_before[end]]
        if start in tokens_before and end in tokens_before
        else chat.encode(piece)
        for piece, (start, end) in zip(pieces, edges, strict=True)
    ]


def _token_boundaries(chat: ChatFormat, pieces: Sequence[str]) -> tuple[list[int], dict[int, int]]:
    """The tokens of each piece in turn, and for each position between two tokens the number of tokens before it."""
    ids: list[int] = []
    tokens_before, offset = {0: 0}, 0
    for piece in pieces:
        encoded = chat.tokenizer(piece, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        for count, ((_, end), (start, _)) in enumerate(pairwise(encoded["offset_mapping"]), start=len(ids) + 1):
            if start >= end:  # the bytes of one character overlap
                tokens_before.setdefault(offset + end, count)
        ids += encoded["input_ids"]
        offset += len(piece)
        tokens_before[offset] = len(ids)
    return ids, tokens_before


def _merges_text(cut: int, boundaries: list[int], text: str) -> bool:
    return bool(text[cut : _snap(cut, boundaries, text)].strip())


def _snap(cut: int, boundaries: list[int], text: str) -> int:
    after = bisect_left(boundaries, cut)
    if boundaries[after] == cut:
        return cut
    before = boundaries[after - 1]
    return before if text[before:cut].isspace() else boundaries[after]
