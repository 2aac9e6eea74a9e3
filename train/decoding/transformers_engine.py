"""Batched generation with transformers: finished rows leave at once, and waiting rows enter as memory allows."""

import os
import random
import warnings
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import psutil
import torch

from train.config.settings import Sampling
from train.decoding import paged_batch
from train.decoding.padded_batch import PaddedBatch
from train.decoding.repetition import LONGEST_GUESS, repetition
from train.decoding.request import Callbacks, Completion, Request
from train.decoding.sampling import next_tokens

GREEDY = Sampling(temperature=0, top_p=1, top_k=None, presence_penalty=0)
_NO_CALLBACKS = Callbacks()
_HEADROOM = 256  # tokens that every row must be able to grow by, for another to enter
_FEW_ROWS = 8  # up to here a CPU's step mostly waits for the weights, so guessed tokens cost little
_CACHE_SHARE = 0.6  # of the free memory; the rest is for activations and logits


@dataclass(eq=False)
class _Row:
    request: Request
    logps: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rng, self.ids = random.Random(self.request.seed), list(self.request.begun)
        for _ in self.ids:
            self.rng.random()

    def length(self, more: int = 0) -> int:
        return len(self.request.prompt_ids) + min(len(self.ids) + more, self.request.max_tokens)


@torch.no_grad()
def generate(
    model: Any,
    requests: Sequence[Request],
    sampling: Sampling = GREEDY,
    callbacks: Callbacks = _NO_CALLBACKS,
    *,
    stop_ids: Collection[int],
    batch_size: int,
    capacity: int | None = None,
) -> Iterator[Completion]:
    """Yield the last completion of each key. `capacity` is the tokens that the cache may hold; None asks the device.

    A request that follows another must begin with the same prompt.
    """
    waiting = deque(_Row(request) for request in sorted(requests, key=lambda request: -len(request.prompt_ids)))
    prefix = list(os.path.commonprefix([request.prompt_ids[:-1] for request in requests]))  # noqa: RUF071
    capacity = capacity or _capacity(model, batch_size)
    paged, attention = paged_batch.suits(model), model.config._attn_implementation
    rows: list[_Row] = []
    batch: Any = None
    try:
        if paged:
            model.set_attn_implementation(paged_batch.ATTENTION)
        while waiting or rows:
            try:
                batch = batch or (paged_batch.PagedBatch if paged else PaddedBatch)(model, capacity, prefix)
                # Joining copies a padded cache, so wait until a quarter of the batch is free.
                _admit(batch, rows, waiting, batch_size if paged or len(rows) <= batch_size * 3 // 4 else 0)
                texts = {row.request.key: row.request.prompt_ids + row.ids for row in rows}
                guesses = _guesses(batch, rows) if paged else []
                logits = batch.next_logits(texts, guesses) if guesses else batch.next_logits(texts)
            except torch.OutOfMemoryError:
                if len(rows) < 2:
                    raise
                capacity, batch = len(rows) * max(row.length() for row in rows) * 3 // 4, None
                warnings.warn(f"out of memory with {len(rows)} rows; going on with fewer", stacklevel=1)
                continue
            rows, finished = _advance(rows, guesses or [[] for _ in rows], logits, sampling, stop_ids, callbacks)
            yield from finished
    finally:
        if paged:
            model.set_attn_implementation(attention)


def _admit(batch: Any, rows: list[_Row], waiting: deque[_Row], most: int) -> None:
    """The youngest rows make way when the cache is full. They keep their tokens, which run again later."""
    while len(rows) > 1 and not batch.fits([row.length() for row in rows]):
        waiting.appendleft(rows.pop())
    while waiting and len(rows) < most:
        if rows and not batch.fits([row.length(_HEADROOM) for row in [*rows, waiting[0]]]):
            break
        rows.append(waiting.popleft())
    if isinstance(batch, paged_batch.PagedBatch) and not batch.fits([row.length() for row in rows]):
        raise MemoryError


def _choose(logits: torch.Tensor, rows: list[_Row], sampling: Sampling) -> list[int]:
    logits = logits.float()
    for own, row in zip(logits, rows, strict=True):
        if sampling.presence_penalty and not row.request.greedy:
            prompt = row.request.prompt_ids
            own[list({*prompt[len(prompt) - row.request.written :], *row.ids})] -= sampling.presence_penalty
    tokens = next_tokens(logits, [row.rng for row in rows], sampling.temperature, sampling.top_p, sampling.top_k)
    for index, row in enumerate(rows):
        if row.request.greedy:
            logp, token = logits[index].log_softmax(dim=0).max(dim=0)
            row.logps.append(float(logp))
            tokens[index] = int(token)
    return tokens


def _guesses(batch: paged_batch.PagedBatch, rows: list[_Row]) -> list[list[int]]:
    """What each row may write next, if it repeats itself. The last responses of a run are often such loops."""
    if len(rows) > _FEW_ROWS or not batch.fits([row.length(LONGEST_GUESS) for row in rows]):
        return []
    return [repetition(row.request.prompt_ids + row.ids)[: row.request.max_tokens - len(row.ids) - 1] for row in rows]


def _advance(
    rows: list[_Row],
    guesses: list[list[int]],
    logits: torch.Tensor,
    sampling: Sampling,
    stop_ids: Collection[int],
    callbacks: Callbacks,
) -> tuple[list[_Row], list[Completion]]:
    """Each row takes a token, and another whenever that was the guessed one. So guesses never change a sample."""
    going, finished = {row.request.key: row for row in rows}, []
    places = accumulate((1 + len(guess) for guess in guesses), initial=0)
    turn = list(zip(rows, guesses, places, strict=False))
    while turn:
        callbacks.count_tokens(len(turn))
        tokens, guessed = _choose(logits[[place for *_, place in turn]], [row for row, *_ in turn], sampling), []
        for (row, guess, place), token in zip(turn, tokens, strict=True):
            request, stopped = row.request, token in stop_ids
            if not stopped:
                row.ids.append(token)
            if not (stopped or token in request.pause or len(row.ids) == request.max_tokens):
                callbacks.note(request.key, row.ids)
                guessed += [(row, guess[1:], place + 1)] if guess[:1] == [token] else []
                continue
            completion = Completion(request.key, row.ids, stopped, row.logps[: len(row.ids)])
            if following := callbacks.follow(completion):
                going[request.key] = _Row(following)
            else:
                del going[request.key]
                finished.append(completion)
        turn = guessed
    return list(going.values()), finished


def _capacity(model: Any, batch_size: int) -> int:
    """How many tokens' keys and values fit beside the weights."""
    config = model.config.get_text_config()
    types = getattr(config, "layer_types", None) or ["full_attention"] * config.num_hidden_layers
    layers = max(1, sum(kind not in ("linear_attention", "mlp", "moe") for kind in types))
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    gpus = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    if gpus:
        torch.cuda.empty_cache()
        free = len(gpus) * min(torch.cuda.mem_get_info(gpu)[0] for gpu in gpus)
    else:
        free = psutil.virtual_memory().available
    context = getattr(config, "max_position_embeddings", None) or 2**20
    size = (paged_batch.cache_dtype(model) if paged_batch.suits(model) else model.dtype).itemsize
    return min(int(_CACHE_SHARE * free / (2 * layers * heads * width * size)), 2 * batch_size * context)
