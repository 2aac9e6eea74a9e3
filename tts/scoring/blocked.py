"""Tree attention for any device: each block of queries attends to just the keys that it can see."""

import torch
import torch.nn.functional as F

from tts.scoring.prefix_tree import Spans, visible, visible_to_any

# Larger blocks pay for more masked pairs among themselves; smaller ones gather the trunk more often.
BLOCK = 192


class BlockedAttention:
    """The attention of one pass. Its masks are built once, for all the layers that call it."""

    def __init__(self, queries: Spans, keys: Spans, window: int, device: torch.device) -> None:
        # Blocks are planned on the host, since each would otherwise wait for the device.
        self._blocks = []
        for rows in _blocks(queries, keys):
            block = queries[rows]
            columns = visible_to_any(block.enter[None], block.depth[None], keys, window)[0].nonzero()[:, 0]
            mask = visible(block.to(device), keys[columns].to(device), window)
            self._blocks.append((rows.to(device), columns.to(device), mask))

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
        output = query.new_empty(1, query.shape[2], query.shape[1], value.shape[3])
        for rows, columns, mask in self._blocks:
            q, k, v = query[:, :, rows], key.index_select(2, columns), value.index_select(2, columns)
            if sinks is None and softcap is None:
                attended = _grouped_attention(q, k, v, mask, scale)
            else:
                attended = weighted_values(attention_weights(q * scale, k, mask, sinks, softcap), v)
            output[:, rows] = attended.transpose(1, 2)
        return output


def _grouped_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor, scale: float
) -> torch.Tensor:
    """SDPA with each head of keys as a batch row. `enable_gqa` with a mask would get a GPU's slowest kernel."""
    q = q[0].unflatten(0, (k.shape[1], -1))
    k, v = (states.transpose(0, 1).expand(-1, q.shape[1], -1, -1) for states in (k, v))
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scale).flatten(0, 1)[None]


def _blocks(queries: Spans, keys: Spans) -> list[torch.Tensor]:
    """Group the queries in depth-first order, where neighbours see nearly the same keys, and never across trunks."""
    enter, order = queries.enter.sort()
    keys_between = torch.searchsorted(keys.enter.sort().values, enter).diff()
    trunks = order.tensor_split(((keys_between > 4 * BLOCK).nonzero()[:, 0] + 1).tolist())
    return [rows for trunk in trunks for rows in trunk.split(BLOCK)]


def attention_weights(
    query: torch.Tensor,
    key: torch.Tensor,
    mask: torch.Tensor,
    sinks: torch.Tensor | None,
    softcap: float | None,
    bias: torch.Tensor | float = 0.0,
) -> torch.Tensor:
    """[1, heads, queries, keys] in float32, from queries that are already scaled."""
    groups = query.shape[1] // key.shape[1]
    logits = (query @ key.repeat_interleave(groups, dim=1).mT).float()
    if softcap is not None:
        logits = softcap * torch.tanh(logits / softcap)
    logits = (logits + bias).masked_fill(~mask, -torch.inf)
    total = logits.logsumexp(dim=-1, keepdim=True)
    if sinks is not None:
        total = torch.logaddexp(total, sinks.float().view(1, -1, 1, 1))
    return (logits - total).exp()


def weighted_values(weights: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """[1, heads, queries, dim], where several heads may share one head of values."""
    return weights.to(value.dtype) @ value.repeat_interleave(weights.shape[1] // value.shape[1], dim=1)
