"""The tokens of responses in flight, from which an interrupted stage goes on.

Starting them again would bias the result. The short responses have ended and stay, while rounding makes each long one a
new draw, which is likely to be shorter.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from train.decoding.request import Request
from train.store.files import digest, json_line, read_jsonl

_PIECE = 16  # tokens in a line, and so the most that a kill takes from a response


class Journal:
    def __init__(self, folder: Path, keys: Collection[str]) -> None:
        """`keys` are those of the responses that this process writes."""
        self._file = folder / f"tokens-{uuid.uuid4().hex}.jsonl"  # a new one, so that nothing follows a torn line
        self._earlier: dict[str, list[int]] = defaultdict(list)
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
        name = digest([request.key, request.prompt_ids, request.seed])
        begun = self._earlier.pop(name, [])
        self._stored[request.key] = name, len(begun)
        return replace(request, begun=tuple(begun))

    def note(self, key: str, ids: Sequence[int], least: int = _PIECE) -> None:
        """`ids` are all that the current request has written, and it goes on after them."""
        name, start = self._stored.get(key, ("", len(ids)))
        if len(ids) - start >= least:
            with self._file.open("a", encoding="utf-8") as file:
                file.write(json_line({"key": key, "request": name, "start": start, "ids": list(ids[start:])}))
            self._stored[key] = name, len(ids)
