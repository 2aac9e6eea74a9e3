"""The tokens of responses in flight, from which an interrupted stage goes on.

Starting them again would bias the result. The short responses have ended and stay, while rounding makes each long one a
new draw, which is likely to be shorter.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from train.decoding.request import Completion, Request
from train.store.files import digest, json_line, read_jsonl

_PIECE = 16  # tokens in a line, and so the most that a kill takes from a response


def turn_name(request: Request) -> str:
    """Equal for two requests that draw the same tokens, however many each may write."""
    return digest([request.key, request.prompt_ids, request.seed])


class Journal:
    """Stores tokens as they are written, and gives them back to the same request in a later process."""

    def __init__(self, folder: Path, keys: Collection[str], turns: Mapping[str, list[int]] | None = None) -> None:
        """`keys` are the responses that this process writes, and `turns` what they wrote under a lower cap."""
        self.turns: dict[str, dict[str, list[int]]] = defaultdict(dict)  # by key: its completions, by `turn_name`
        self._file = folder / f"tokens-{uuid.uuid4().hex}.jsonl"  # a new one, so that nothing follows a torn line
        # A turn's last token is drawn again, since the engine must see it to pause or stop there.
        self._earlier = defaultdict(list, {name: ids[:-1] for name, ids in (turns or {}).items()})
        self._stored: dict[str, tuple[str, int]] = {}  # by key: the current request's name, and its tokens on disk
        pieces = (piece for file in folder.glob("tokens-*.jsonl") for piece in read_jsonl(file) if piece["key"] in keys)
        for piece in sorted(pieces, key=lambda piece: piece["start"]):
            if piece["start"] == len(ids := self._earlier[piece["request"]]):  # a power cut may have left a gap
                ids += piece["ids"]

    def resume(self, request: Request) -> Request:
        """The request, with what an earlier process had written for it."""
        if request.greedy:  # its log-probabilities are not stored, and it is short
            self._stored.pop(request.key, None)
            return request
        begun = self._earlier.pop(name := turn_name(request), [])[: request.max_tokens - 1]
        self._stored[request.key] = name, len(begun)
        return replace(request, begun=tuple(begun))

    def ended(self, done: Completion) -> None:
        """Remember a completion among its response's turns."""
        if done.key in self._stored:
            self.turns[done.key][self._stored[done.key][0]] = list(done.ids)

    def note(self, key: str, ids: Sequence[int], least: int = _PIECE) -> None:
        """`ids` are all that the current request has written, and it goes on after them."""
        name, start = self._stored.get(key, ("", len(ids)))
        if len(ids) - start >= least:
            with self._file.open("a", encoding="utf-8") as file:
                file.write(json_line({"key": key, "request": name, "start": start, "ids": list(ids[start:])}))
            self._stored[key] = name, len(ids)
