"""The cue that makes a model answer early, and the tokens in which that answer is measured.

Tokenizers merge the cue's brace with what follows it (`{\\`, `{-`, `{(`). A model never writes such an answer after a
bare brace, so there the brace belongs to the target.
"""

import os
from functools import cached_property

from tts.text.chat import ChatFormat
from tts.text.tokens import encode_in_context


class Cue:
    """A text that ends with an opening brace. `ids` are its tokens when nothing follows."""

    def __init__(self, chat: ChatFormat, text: str) -> None:
        if not text.endswith("{"):
            raise ValueError(f"the cue must end with an opening brace; got {text!r}")
        self.chat, self.text, self.ids = chat, text, chat.encode(text)

    def probe_ids(self, answer: str) -> tuple[list[int], list[int]]:
        """The natural tokens of cue + answer + brace, cut before the first one that depends on the answer."""
        whole = self.chat.encode(self.text + answer + "}")
        if shared := list(os.path.commonprefix([self.ids, whole])):  # noqa: RUF071 (of tokens)
            return shared, whole[len(shared) :]
        return self.ids, self.after_bare_brace(answer)  # a probe needs one token of cue

    def after_bare_brace(self, answer: str) -> list[int]:
        """The tokens of answer + brace after all of `ids`."""
        return encode_in_context(self.chat, [self.text, answer + "}"])[1]

    def split(self, answer: str) -> tuple[str, str]:
        """The text of the probe's cue, and the rest of `text`, with which its target begins."""
        count = len(self.probe_ids(answer)[0])
        if count == len(self.ids):
            return self.text, ""
        encoded = self.chat.tokenizer(self.text, add_special_tokens=False, return_offsets_mapping=True)
        cut = encoded["offset_mapping"][count - 1][1]
        return self.text[:cut], self.text[cut:]

    @cached_property
    def openers(self) -> dict[int, str]:
        """The tokens that may stand in place of the cue's last, each with the start of the answer that it holds."""
        last = self.ids[-1]
        piece, length = self.chat.tokenizer.convert_ids_to_tokens(last), len(self.chat.decode([last]))
        merged = [token for other, token in self._brace_pieces if other.startswith(piece) and len(self.ids) > 1]
        starts = {token: self.chat.decode([token])[length:] for token in merged}
        # An empty box is no answer.
        return {last: ""} | {token: start for token, start in starts.items() if not start.startswith("}")}

    def closers(self, last: int) -> list[int]:
        """The other tokens that begin as a target's `last` does, such as `}.` for `}`."""
        text = self.chat.decode([last])
        return [token for token, other in self._closing_texts if token != last and other.startswith(text)]

    @cached_property
    def _closing_texts(self) -> list[tuple[int, str]]:
        return [(token, self.chat.decode([token])) for piece, token in self._brace_pieces if "}" in piece]

    @cached_property
    def _brace_pieces(self) -> list[tuple[str, int]]:
        vocabulary = self.chat.tokenizer.get_vocab().items()
        return sorted((entry for entry in vocabulary if "{" in entry[0] or "}" in entry[0]), key=lambda entry: entry[1])
