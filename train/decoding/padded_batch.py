"""A left-padded batch on a model's own attention, for GPUs and for every kind of layer."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from train.decoding.batch_cache import BatchCache

_PREFILL_TOKENS = 8192  # bounds the activations of long prompts
_SPARE = 1.25  # the cache's room to grow, and the copy of a layer while it does


class PaddedBatch:
    def __init__(self, model: Any, capacity: int, prefix: list[int]) -> None:
        self._model, self._capacity = model, capacity
        config = model.config.get_text_config()
        # After a shared prefix the padding sits in the middle of each row, where only full attention can skip it.
        full = set(getattr(config, "layer_types", None) or ["full_attention"]) == {"full_attention"}
        self._prefix = prefix if full and not getattr(config, "sliding_window", None) else []
        self._groups: list[_Group] = []  # several only if the caches cannot be joined

    def fits(self, lengths: Sequence[int]) -> bool:
        return len(lengths) * max(lengths) * _SPARE <= self._capacity

    def next_logits(self, rows: Mapping[Hashable, list[int]]) -> torch.Tensor:
        """The logits after each row's tokens. A row that did not just grow by one token runs from its start."""
        self._groups = [group for group in self._groups if group.advance(rows)]
        held = {key for group in self._groups for key in group.rows}
        arrivals = sorted((key for key in rows if key not in held), key=lambda key: -len(rows[key]))
        while arrivals:
            count = max(1, _PREFILL_TOKENS // (len(rows[arrivals[0]]) - len(self._prefix)))
            group, arrivals = (
                _Group(self._model, {k: rows[k] for k in arrivals[:count]}, self._prefix),
                arrivals[count:],
            )
            if self._groups and group.cache.can_join:
                self._groups[0].join(group)
            else:
                self._groups.append(group)
        logits = {key: row for group in self._groups for key, row in zip(group.rows, group.logits, strict=True)}
        return torch.stack([logits[key] for key in rows])


class _Group:
    """Rows in step with each other, and the logits for their next tokens."""

    def __init__(self, model: Any, rows: dict[Hashable, list[int]], prefix: list[int]) -> None:
        self.model, self.cache = model, BatchCache(model.config)
        self.rows = {key: list(tokens) for key, tokens in rows.items()}
        self.mask = torch.zeros(1 if prefix else len(rows), 0, dtype=torch.long, device=model.device)
        if prefix:
            self._feed([prefix])
            self.mask = self.mask.expand(len(rows), -1)
            self.cache.select([0] * len(rows))
        self._feed([tokens[len(prefix) :] for tokens in rows.values()])

    def advance(self, rows: Mapping[Hashable, list[int]]) -> bool:
        """Run the new token of each row that goes on, and drop the others. False if none is left."""
        keys = list(self.rows)
        going = [index for index, key in enumerate(keys) if rows.get(key, [])[:-1] == self.rows[key]]
        if going and len(going) < len(keys):
            spare = [index for index in going if index >= len(going)]  # they fill the holes, so that few rows move
            going = [index if index in going else spare.pop() for index in range(len(going))]
            self.cache.select(going)
            self.mask = self.mask[going]
            if self.cache.can_join:
                self.cache.keep_last(columns := _used_columns(self.mask))
                self.mask = self.mask[:, -columns:]
        self.rows = {keys[index]: list(rows[keys[index]]) for index in going}
        if going:
            self._feed([tokens[-1:] for tokens in self.rows.values()])
        return bool(going)

    def join(self, other: "_Group") -> None:
        columns = max(map(_used_columns, (self.mask, other.mask)))
        self.cache.join(other.cache, columns)
        self.mask = torch.cat([F.pad(mask, (columns - mask.shape[1], 0)) for mask in (self.mask, other.mask)])
        self.logits: torch.Tensor = torch.cat([self.logits, other.logits])
        self.rows |= other.rows

    def _feed(self, tokens: Sequence[list[int]]) -> None:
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


def _used_columns(mask: torch.Tensor) -> int:
    return mask.shape[1] - int(mask.any(dim=0).int().argmax())
