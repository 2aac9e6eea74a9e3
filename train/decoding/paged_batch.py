"""A batch for CPUs that keeps keys and values in pages: no row is padded, and a shared prompt is held once.

A CPU's attention kernels are made for many queries, and with one they take as long as all of a 3B model's int8 layers.
Both products of attention are weighted sums of table rows, which `embedding_bag` does nearly twice as fast.
"""

import math
import os
from collections.abc import Hashable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from transformers import AttentionInterface

ATTENTION = "ttsprune_paged"
_PAGE = 128
_PASS_TOKENS = 512
_PLAIN_ATTENTION = {"llama", "smollm3", "qwen2", "qwen3", "qwen3_moe"}


def suits(model: Any) -> bool:
    config = model.config
    plain = config.model_type in _PLAIN_ATTENTION and not getattr(config, "sliding_window", None)
    return plain and model.device.type == "cpu"


def cache_dtype(model: Any) -> np.dtype[Any]:
    """float16 sums faster than bfloat16, and is finer than what int8 layers give it."""
    return np.dtype("float32" if model.dtype == torch.float32 and not getattr(model, "is_int8", False) else "float16")


class PagedBatch:
    def __init__(self, model: Any, capacity: int, prefix: list[int]) -> None:
        self._model, self._pages = model, capacity // _PAGE + 2
        self._tables: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._rows: dict[Hashable, tuple[list[int], list[int]]] = {}  # the tokens that have run, and their pages
        self._free = list(reversed(range(self._pages)))
        self._prefix: tuple[list[int], list[int]] = ([], [])
        if prefix:
            self.next_logits({"prefix": prefix})
            self._prefix = self._rows.pop("prefix")
        self._shared = len(prefix) // _PAGE

    def fits(self, lengths: Sequence[int]) -> bool:
        return sum(-(-length // _PAGE) - self._shared for length in lengths) + len(self._prefix[1]) <= self._pages

    def next_logits(self, rows: Mapping[Hashable, list[int]], guesses: Sequence[list[int]] = ()) -> torch.Tensor:
        """The logits after each row's tokens, and then after each token of its guess at what follows.

        Only those tokens run that differ from the row's last.
        """
        for key in self._rows.keys() - rows.keys():
            self._free += set(self._rows.pop(key)[1]) - set(self._prefix[1])
        kept = {key: self._rewind(key, tokens) for key, tokens in rows.items()}
        queries = []
        for key, guess in zip_longest(rows, guesses):
            tokens, pages = self._rows[key]
            last = len(tokens) - 1
            tokens += guess or []
            pages += [self._free.pop() for _ in range(-(-len(tokens) // _PAGE) - len(pages))]
            queries += [(tokens[at], at, pages, at >= last) for at in range(kept[key], len(tokens))]
        passes = (queries[first : first + _PASS_TOKENS] for first in range(0, len(queries), _PASS_TOKENS))
        return torch.cat([self._run(*zip(*part, strict=True)) for part in passes])

    def _rewind(self, key: Hashable, tokens: list[int]) -> int:
        """How many of a row's tokens need not run again."""
        if key not in self._rows:
            known, pages = self._prefix[0], self._prefix[1][: len(self._prefix[0]) // _PAGE]
            for source in self._prefix[1][len(pages) :]:  # the row writes into this page, so it gets a copy
                pages.append(self._free.pop())
                for table in (table for pair in self._tables.values() for table in pair):
                    table[pages[-1]] = table[source]
        else:
            known, pages = self._rows[key]
        kept = len(known) if known == tokens[:-1] else len(os.path.commonprefix([known, tokens[:-1]]))  # noqa: RUF071
        self._free += pages[-(-len(tokens) // _PAGE) :]
        self._rows[key] = list(tokens), pages[: -(-len(tokens) // _PAGE)]
        return kept

    def _run(
        self, ids: Sequence[int], positions: Sequence[int], pages: Sequence[list[int]], read: Sequence[bool]
    ) -> torch.Tensor:
        # By page, so that one which many queries see is read from memory once.
        visits = sorted(
            (page, query, at - index * _PAGE)
            for query, (at, own) in enumerate(zip(positions, pages, strict=True))
            for index, page in enumerate(own[: at // _PAGE + 1])
        )
        self._visited, self._visitor, last_seen = torch.tensor(visits).unbind(dim=1)
        self._mask = torch.where(torch.arange(_PAGE) > last_seen[:, None, None], -torch.inf, 0.0)
        self._slots = torch.tensor([(own[at // _PAGE], at % _PAGE) for at, own in zip(positions, pages, strict=True)])
        self._indices: dict[int, torch.Tensor] = {}
        wanted = torch.tensor(read).nonzero()[:, 0]
        return self._model(
            input_ids=torch.tensor([ids]),
            position_ids=torch.tensor([positions]),
            use_cache=False,
            logits_to_keep=wanted if len(wanted) else 1,
            paged_batch=self,
        ).logits[0, : len(wanted)]

    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """Each is [tokens, heads, width], and the query is scaled."""
        if layer not in self._tables:
            # numpy's zeros take memory only once they are written.
            dtype, (_, heads, width) = cache_dtype(self._model), key.shape
            shapes = (self._pages, heads, width, _PAGE), (self._pages, heads, _PAGE, width)
            self._tables[layer] = tuple(torch.from_numpy(np.zeros(shape, dtype)) for shape in shapes)  # type: ignore[assignment]
        keys, values = self._tables[layer]
        page, place = self._slots.unbind(dim=1)
        keys[page, :, :, place], values[page, :, place] = key.to(keys.dtype), value.to(keys.dtype)
        scores = self._sum_rows(keys, query.to(keys.dtype).index_select(0, self._visitor)).add_(self._mask)
        visitor = self._visitor[:, None].expand(-1, query.shape[1])
        highest = torch.full(query.shape[:2], -torch.inf).scatter_reduce_(0, visitor, scores.amax(dim=2), "amax")
        weights = scores.sub_(highest[self._visitor, :, None]).mul_(math.log2(math.e)).exp2_()  # exp_ is slower
        total = torch.zeros_like(highest).index_add_(0, self._visitor, weights.sum(dim=2))
        sums = self._sum_rows(values, weights.div_(total[self._visitor, :, None]).to(keys.dtype))
        return torch.zeros(query.shape).index_add_(0, self._visitor, sums).to(query.dtype)

    def _sum_rows(self, table: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """For each visit and head, the weighted sum of the rows of its page."""
        (visits, heads, rows), shared_heads = weights.shape, table.shape[1]
        if rows not in self._indices:
            first = (self._visited[:, None] * shared_heads + torch.arange(heads) * shared_heads // heads) * rows
            self._indices[rows] = first.view(-1, 1).int() + torch.arange(rows, dtype=torch.int32)
        sums = F.embedding_bag(
            self._indices[rows], table.flatten(0, 2), per_sample_weights=weights.view(-1, rows), mode="sum"
        )
        return sums.view(visits, heads, -1).float()


def _attention(module: Any, *states: Any, scaling: float, paged_batch: PagedBatch, **_: Any) -> tuple[Any, None]:
    query, key, value = (state[0].transpose(0, 1) for state in states[:3])
    return paged_batch.attend(module.layer_idx, query.float() * scaling, key, value)[None].to(query.dtype), None


AttentionInterface.register(ATTENTION, _attention)
