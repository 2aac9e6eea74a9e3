"""Batched generation with transformers: finished rows leave at once, and waiting rows take their places."""

import os
import random
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F

from train.decoding.batch_cache import BatchCache
from train.decoding.request import Completion, Request
from train.decoding.sampling import next_tokens

_PREFILL_TOKENS = 8192  # bounds the activations of long prompts


@dataclass
class _Row:
    request: Request
    rng: random.Random
    ids: list[int] = field(default_factory=list)


class _Batch:
    """Rows in step with each other, and the logits for their next tokens."""

    def __init__(self, model: Any, requests: Sequence[Request]) -> None:
        self.model = model
        self.rows = [_Row(request, random.Random(request.seed)) for request in requests]
        self.cache = BatchCache(model.config)
        self.mask = torch.zeros(len(requests), 0, dtype=torch.long, device=model.device)
        prompts = [request.prompt_ids for request in requests]
        shared = _shared_prefix(model, prompts)
        if shared:
            self.mask = self.mask[:1]
            self.feed([shared])
            self.mask = self.mask.expand(len(prompts), -1)
            self.cache.select([0] * len(prompts))
        self.feed([prompt[len(shared) :] for prompt in prompts])

    def feed(self, tokens: Sequence[list[int]]) -> None:
        width = max(map(len, tokens))
        ids = torch.tensor([[-1] * (width - len(row)) + row for row in tokens], device=self.mask.device)
        self.mask = torch.cat([self.mask, (ids >= 0).long()], dim=1)
        self.logits = self.model(
            input_ids=ids.clamp(min=0),
            attention_mask=self.mask,
            position_ids=(self.mask.cumsum(dim=1)[:, -width:] - 1).clamp(min=0),
            cache=self.cache.cache,
            use_cache=True,
            logits_to_keep=1,
        ).logits[:, -1]

    def remove(self, finished: Collection[int]) -> None:
        """The last rows fill the holes, so that few rows move."""
        count = len(self.rows) - len(finished)
        spare = [row for row in range(count, len(self.rows)) if row not in finished]
        order = [spare.pop() if row in finished else row for row in range(count)]
        self.rows = [self.rows[row] for row in order]
        if order:
            self.mask = self.mask[order]
            self.cache.select(order)

    def join(self, other: "_Batch") -> None:
        columns = max(mask.shape[1] - int(mask.any(dim=0).int().argmax()) for mask in (self.mask, other.mask))
        self.cache.join(other.cache, columns)
        self.mask = torch.cat([F.pad(mask, (columns - mask.shape[1], 0)) for mask in (self.mask, other.mask)])
        self.logits = torch.cat([self.logits, other.logits])
        self.rows += other.rows


@torch.no_grad()
def generate(
    model: Any,
    requests: Sequence[Request],
    *,
    stop_ids: Collection[int],
    batch_size: int,
    temperature: float = 0.0,
    top_p: float = 1.0,
    top_k: int | None = None,
) -> Iterator[Completion]:
    """Yield each completion as it finishes."""
    waiting = deque(sorted(requests, key=lambda request: -len(request.prompt_ids)))
    batch: _Batch | None = None
    while waiting or batch:
        # Joining copies the cache, so wait until a quarter of the batch is free.
        if batch is None or (batch.cache.can_join and len(batch.rows) <= batch_size * 3 // 4):
            batch = _fill(model, batch, waiting, batch_size)
        tokens = next_tokens(batch.logits, [row.rng for row in batch.rows], temperature, top_p, top_k)
        finished = set()
        for index, (row, token) in enumerate(zip(batch.rows, tokens, strict=True)):
            stopped = token in stop_ids
            if not stopped:
                row.ids.append(token)
            if stopped or len(row.ids) == row.request.max_tokens:
                finished.add(index)
                yield Completion(row.request.key, row.ids, finished=stopped)
        if finished:
            batch.remove(finished)
        if batch.rows:
            batch.feed([row.ids[-1:] for row in batch.rows])
        else:
            batch = None


def _fill(model: Any, batch: _Batch | None, waiting: deque[Request], batch_size: int) -> _Batch:
    while waiting and (batch is None or (batch.cache.can_join and len(batch.rows) < batch_size)):
        free = batch_size - (len(batch.rows) if batch else 0)
        count = min(len(waiting), free, max(1, _PREFILL_TOKENS // len(waiting[0].prompt_ids)))
        arrivals = _Batch(model, [waiting.popleft() for _ in range(count)])
        if batch:
            batch.join(arrivals)
        else:
            batch = arrivals
    assert batch
    return batch


def _shared_prefix(model: Any, prompts: Sequence[list[int]]) -> list[int]:
    """The system prompt and exemplars, which need to run only once.

    The padding then sits in the middle of each row, where only full attention can skip it.
    """
    config = model.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ["full_attention"])
    if len(prompts) == 1 or layer_types != {"full_attention"} or getattr(config, "sliding_window", None):
        return []
    return list(os.path.commonprefix([prompt[:-1] for prompt in prompts]))  # noqa: RUF071
