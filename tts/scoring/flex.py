"""Tree attention for GPUs: one block-sparse `flex_attention` kernel for each layer.

Compiling for a new shape can take minutes. So queries are padded to the pass size and keys to a power of two
times that; the block mask skips the padding, and a whole run meets a handful of shapes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention

from tts.scoring.prefix_tree import Spans, visible_to_any

BLOCK = 128


def padded_lengths(keys: int, pass_tokens: int) -> tuple[int, int]:
    """The query and key lengths that a pass is padded to."""
    query_length = -(-pass_tokens // BLOCK) * BLOCK
    key_length = 2 * query_length
    while key_length < keys:
        key_length *= 2
    return query_length, key_length


class FlexAttention:
    """The attention of one pass. Its block mask is built once, for all the layers that call it."""

    def __init__(self, queries: Spans, keys: Spans, window: int, device: torch.device, pass_tokens: int) -> None:
        queries, keys = queries.to(device), keys.to(device)
        query_length, key_length = padded_lengths(len(keys), pass_tokens)
        # Padding has the empty span [-1, -1): it sees nothing and nothing sees it.
        self.mask = _block_mask(_pad_spans(queries, query_length), _pad_spans(keys, key_length), window)

    def __call__(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float,
        sinks: torch.Tensor | None,
        softcap: float | None,
    ) -> torch.Tensor:
        """[1, heads, tokens, dim] in, [1, tokens, heads, dim] out."""
        count = query.shape[2]
        query_length, key_length = self.mask.seq_lengths
        padded = _pad(query, query_length), _pad(key, key_length), _pad(value, key_length)
        options = {"block_mask": self.mask, "scale": scale, "enable_gqa": True, "score_mod": _capping(softcap)}
        # Each key length, device and kind of layer is a compilation, and the default allows only 8.
        with torch._dynamo.config.patch(recompile_limit=256):
            if sinks is None:
                return kernel()(*padded, **options)[:, :, :count].transpose(1, 2)
            output, aux = kernel()(*padded, **options, return_aux=AuxRequest(lse=True))
        share = torch.sigmoid(aux.lse[:, :, :count] - sinks.float().view(1, -1, 1))  # what the sink leaves
        return (output[:, :, :count] * share[..., None]).to(query.dtype).transpose(1, 2)


@cache
def kernel() -> Callable[..., Any]:
    """`flex_attention`, compiled on first use."""
    # Without fullgraph, a failure to compile falls back to dense attention and runs out of memory.
    return torch.compile(flex_attention, fullgraph=True, dynamic=False)


@cache
def _capping(softcap: float | None) -> Callable[..., torch.Tensor] | None:
    return None if softcap is None else lambda score, *_: softcap * torch.tanh(score / softcap)


def _block_mask(queries: Spans, keys: Spans, window: int) -> BlockMask:
    """Built from the spans, in memory linear in the keys; `create_block_mask` would evaluate every pair."""
    enter, depth = queries.enter.view(-1, BLOCK), queries.depth.view(-1, BLOCK)
    some = visible_to_any(enter, depth, keys, window).view(len(enter), -1, BLOCK).any(dim=2)
    full = (
        (keys.enter.view(-1, BLOCK).amax(dim=1) <= enter.amin(dim=1, keepdim=True))
        & (enter.amax(dim=1, keepdim=True) < keys.exit.view(-1, BLOCK).amin(dim=1))
        & (depth.amax(dim=1, keepdim=True) - keys.depth.view(-1, BLOCK).amin(dim=1) < window)
    )
    query_enter, query_horizon = queries.enter, queries.depth - window
    key_enter, key_exit, key_depth = keys.enter, keys.exit, keys.depth

    def sees(batch: torch.Tensor, head: torch.Tensor, q: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
        return (key_enter[k] <= query_enter[q]) & (query_enter[q] < key_exit[k]) & (key_depth[k] > query_horizon[q])

    return BlockMask.from_kv_blocks(
        *_listed(some & ~full), *_listed(full), BLOCK_SIZE=BLOCK, mask_mod=sees, seq_lengths=(len(queries), len(keys))
    )


def _listed(blocks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    flags = blocks[None, None].int()
    return flags.sum(dim=-1).int(), flags.argsort(dim=-1, descending=True, stable=True).int()


def _pad_spans(spans: Spans, length: int) -> Spans:
    columns = spans.enter, spans.exit, spans.depth
    return Spans(*(F.pad(column, (0, length - len(spans)), value=-1) for column in columns))


def _pad(states: torch.Tensor, length: int) -> torch.Tensor:
    # Always a new tensor, so that the strides, which the compiled kernel is specialised to, never change.
    padded = states.new_zeros(*states.shape[:2], length, states.shape[3])
    padded[:, :, : states.shape[2]] = states
    return padded
