"""TokenSkip (Xia et al. 2025): train on reasoning that LLMLingua-2 has compressed word by word.

llmlingua rebuilds its output from subword tokens, which breaks `3.14` and `\\frac`. So we take only its
keep-or-drop labels and cut the original text by them.
"""

import re
import unicodedata
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch

from train.methods import Context, Example, Rewrite
from tts import ChatFormat

_ATOM = re.compile(r"\d+(?:[.,]\d+)*|\\[A-Za-z]+|\S")  # kept or dropped whole
_SKIP_AHEAD = 200  # characters that the compressor's vocabulary may have lost between two words


def compress(example: Example, context: Context) -> Rewrite:
    method = context.settings.method
    # As published, each example draws its own ratio and is told it in the prompt.
    ratios = method.options["ratios"]
    rate = round(1 - context.rng.choice(ratios), 6) if ratios else context.rate
    reasoning = "".join(example.steps)
    if rate == 0 or not reasoning.strip():
        return Rewrite(example.response, method.suffix(rate))
    short = compress_text(reasoning, rate, context.settings.compressor, context.chat, method.options["keep_digits"])
    if not short:
        return Rewrite(example.response, note="compressed to nothing, so left whole", failed=True)
    return Rewrite(example.head + short + reasoning[len(reasoning.rstrip()) :] + example.final, method.suffix(rate))


def compress_text(text: str, rate: float, name: str, chat: ChatFormat, keep_digits: bool) -> str:
    compressor = load_compressor(name)
    # It weights each word by its token count; with the policy's tokens, the rate is in the units that we report.
    compressor.oai_tokenizer = SimpleNamespace(encode=lambda word: chat.encode(" " + word.lstrip("▁ ")))
    result = compressor.compress_prompt_llmlingua2(
        [text], rate=1 - rate, force_reserve_digit=keep_digits, return_word_label=True, word_sep="\n", label_sep=" "
    )
    labels = [line.rpartition(" ") for line in result["fn_labeled_original_prompt"].split("\n")]
    return cut_by_labels(text, [(word, label == "1") for word, _, label in labels])


@cache
def load_compressor(name: str) -> Any:
    from llmlingua import PromptCompressor

    class Compressor(PromptCompressor):
        """llmlingua 0.2's set-up for LLMLingua-2, but it fetches no tiktoken vocabulary and reseeds no generator."""

        def __init__(self) -> None:
            self.model_name, self.use_llmlingua2 = name, True
            self.load_model(name, "cuda" if torch.cuda.is_available() else "cpu", {"trust_remote_code": False})
            self.max_batch_size, self.max_seq_len, self.max_force_token = 50, 512, 100
            special = self.tokenizer.special_tokens_map
            self.special_tokens = {token for kind, token in special.items() if kind != "additional_special_tokens"}
            self.added_tokens = [f"[NEW{index}]" for index in range(self.max_force_token)]
            self.tokenizer.add_special_tokens({"additional_special_tokens": self.added_tokens})
            self.model.resize_token_embeddings(len(self.tokenizer))

    return Compressor()


def cut_by_labels(text: str, labels: list[tuple[str, bool]]) -> str:
    """The kept words of `text`, spelt as they were. Characters that the compressor could not read stay."""
    letters = [(letter, place) for place, char in enumerate(text) for letter in _normalized(char)]
    stream = "".join(letter for letter, _ in letters)
    kept, cursor = [True] * len(text), 0
    for word, keep in labels:
        word = _normalized(word)
        start = stream.find(word, cursor, cursor + len(word) + _SKIP_AHEAD)
        if start >= 0:
            cursor = start + len(word)
            for _, place in letters[start:cursor]:
                kept[place] = keep
    pieces, end = [], 0
    for atom in _ATOM.finditer(text):
        if 2 * sum(kept[atom.start() : atom.end()]) >= len(atom[0]):
            pieces.append((" " if atom.start() > end else "") + atom[0])
            end = atom.end()
    return "".join(pieces).strip()


def _normalized(text: str) -> str:
    return "".join(unicodedata.normalize("NFKD", text).split())
