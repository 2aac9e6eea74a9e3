"""What a method did to a response, worked out from the two texts alone, so that it holds for any method."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

_WORD = re.compile(r"\s*(?:\d+|[^\W\d]+|\S)\s*|\s+")

Mark = bool | list[tuple[str, bool]]  # a piece is kept, removed, or cut into runs that are each one or the other


@dataclass(frozen=True)
class Edit:
    """Whitespace aside, the kept text followed by `added` is the new response."""

    marks: list[Mark]
    added: str


def find_edit(pieces: Sequence[str], after: str, scores: Sequence[float] = ()) -> Edit:
    """`pieces` are the original's head, steps and final part. Of equal steps, the higher score counts as kept."""
    kept, rest = _whole_pieces(pieces, after, scores or [0.0] * len(pieces))
    marks: list[Mark] = [index in kept or not piece.strip() for index, piece in enumerate(pieces)]
    if not rest.strip():
        return Edit(marks, "")
    if len(pieces) - 1 not in kept and (final := _words(pieces[-1:], rest)):
        return Edit(marks[:-1] + final, "")
    return Edit(words, "") if (words := _words(pieces, after)) else Edit(marks, rest)


def _whole_pieces(pieces: Sequence[str], after: str, scores: Sequence[float]) -> tuple[set[int], str]:
    """The pieces that spell the longest start of `after`, and the rest of it."""
    target = "".join(after.split())
    reached: dict[int, tuple[float, int]] = {0: (0.0, 0)}  # letters spelt: the best score, and its pieces as bits
    for index, piece in enumerate(pieces):
        if letters := "".join(piece.split()):
            for start, (score, chosen) in list(reached.items()):
                if target.startswith(letters, start):
                    end, way = start + len(letters), (score + scores[index], chosen | 1 << index)
                    reached[end] = max(way, reached.get(end, way))
    end = max(reached)
    spelt = re.match(rf"(?:\s*\S){{{end}}}", after) if end < len(target) else None
    kept = {index for index in range(len(pieces)) if reached[end][1] >> index & 1}
    return kept, after[spelt.end() :] if spelt else ""


def _words(pieces: Sequence[str], after: str) -> list[Mark] | None:
    """None unless `after` is the pieces less some words."""
    wanted = [word.strip() for word in reversed(_WORD.findall(after.strip()))]
    marks: list[Mark] = []
    for piece in pieces:
        words = []
        for word in _WORD.findall(piece):
            words.append((word, kept := bool(wanted) and wanted[-1] == word.strip()))
            if kept:
                wanted.pop()
        runs = [("".join(word for word, _ in run), kept) for kept, run in groupby(words, lambda pair: pair[1])]
        marks.append(not piece.strip() or (runs[0][1] if len(runs) == 1 else runs))
    return None if wanted else marks
