"""A cache for a left-padded batch whose rows come and go.

transformers' own copies every key on every step, which on a CPU costs as much as the model.
"""

from typing import Any

import torch
import torch.nn.functional as F
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer, LinearAttentionLayer

_SPARE_COLUMNS = 64


class _GrowingLayer(DynamicLayer):
    """`keys` and `values` are views of buffers with room to append."""

    keys: torch.Tensor
    values: torch.Tensor
    is_initialized: bool

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, ...]:
        if not self.is_initialized:
            self.device, self.is_initialized = keys.device, True
            self.store(keys, values)
            return self.keys, self.values
        rows, used = len(keys), self.keys.shape[2]
        end = used + keys.shape[2]
        if end > self.buffers[0].shape[2]:
            self.store(torch.cat([self.keys, keys], dim=2), torch.cat([self.values, values], dim=2))
        else:
            self.keys, self.values = (buffer[:rows, :, :end] for buffer in self.buffers)
            self.keys[:, :, used:], self.values[:, :, used:] = keys, values
        return self.keys, self.values

    def store(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        used = keys.shape[2]
        self.buffers = [F.pad(states, (0, 0, 0, max(_SPARE_COLUMNS, used // 8))) for states in (keys, values)]
        self.keys, self.values = (buffer[:, :, :used] for buffer in self.buffers)


class BatchCache:
    def __init__(self, config: Any) -> None:
        self.cache = DynamicCache(config=config)
        # Sliding layers keep everything too, so that all layers have the same columns; the mask applies the window.
        plain = (DynamicLayer, DynamicSlidingWindowLayer)
        self.cache.layers = [_GrowingLayer() if type(layer) in plain else layer for layer in self.cache.layers]
        self._attention = [layer for layer in self.cache.layers if type(layer) is _GrowingLayer]
        self._recurrent = [layer for layer in self.cache.layers if type(layer) is LinearAttentionLayer]
        others = [layer for layer in self.cache.layers if layer not in self._attention + self._recurrent]
        # Layers of other kinds can lose rows through `reorder_cache`, but we cannot join two of them.
        self._others = [layer for layer in others if type(layer).__name__ != "DummyLayer"]

    @property
    def can_join(self) -> bool:
        return not self._others

    def select(self, order: list[int]) -> None:
        """Make row `order[i]` row `i`. Only rows that change place are copied."""
        moved = [row for row, source in enumerate(order) if row != source]
        sources = [order[row] for row in moved]
        for layer in self._attention:
            if len(order) > len(layer.keys):
                layer.store(layer.keys[order], layer.values[order])
                continue
            for states in (layer.keys, layer.values):
                states[moved] = states[sources]
            layer.keys, layer.values = layer.keys[: len(order)], layer.values[: len(order)]
        for layer in self._recurrent + self._others:
            layer.reorder_cache(torch.tensor(order))

    def keep_last(self, columns: int) -> None:
        """Drop the padding that only rows which have left needed."""
        for layer in self._attention:
            start = layer.keys.shape[2] - columns
            layer.buffers = [buffer[:, :, start:] for buffer in layer.buffers]
            layer.keys, layer.values = layer.keys[:, :, start:], layer.values[:, :, start:]

    def join(self, other: "BatchCache", columns: int) -> None:
        """Append `other`'s rows. Both are cut or padded on the left to `columns`."""
        for ours, theirs in zip(self._attention, other._attention, strict=True):
            keys, values = (
                torch.cat([F.pad(states, (0, 0, columns - states.shape[2], 0)) for states in pair])
                for pair in ((ours.keys, theirs.keys), (ours.values, theirs.values))
            )
            ours.store(keys, values)
        for ours, theirs in zip(self._recurrent, other._recurrent, strict=True):
            for name in ("conv_states", "recurrent_states"):
                states = getattr(ours, name)
                for index, state in getattr(theirs, name).items():
                    if state is not None:
                        states[index] = torch.cat([states[index], state])
