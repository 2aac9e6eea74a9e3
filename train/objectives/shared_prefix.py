"""Run a micro-batch as a prefix tree, so that what its rows start with runs once.

That is a system prompt, and for a preference the whole prompt of a pair. The trainer still sees its padded batch.
"""

from functools import partial
from typing import Any

import torch

from train.errors import RunError


def share_prefixes(network: Any) -> None:
    config = network.config.get_text_config()
    full = set(getattr(config, "layer_types", None) or ["full_attention"]) == {"full_attention"}
    if not full or getattr(config, "sliding_window", None) or config._attn_implementation != "sdpa":
        raise RunError("sft.share_prefix needs full attention in every layer, by sdpa; set it to false")
    decoder = network.get_decoder()
    decoder.forward = partial(_forward_as_tree, decoder.forward)


def _forward_as_tree(forward: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor, **options: Any) -> Any:
    present = attention_mask.bool()
    paths = _paths([ids[kept].tolist() for ids, kept in zip(input_ids, present, strict=True)])
    nodes = torch.zeros_like(input_ids)  # padding reads the first node, and has no label
    nodes[present] = torch.cat(paths).to(nodes.device)
    tokens, depths = input_ids.new_empty(2, int(nodes.max()) + 1)
    tokens[nodes[present]], depths[nodes[present]] = input_ids[present], present.cumsum(dim=1)[present] - 1
    related = torch.zeros(len(tokens), len(tokens), dtype=torch.bool)
    for path in paths:
        related[path[:, None], path] = True
    ancestors = related.tril_().to(tokens.device)  # a node's number is above its parent's
    tree = {"input_ids": tokens[None], "position_ids": depths[None], "attention_mask": ancestors[None, None]}
    outputs = forward(**options | tree)
    outputs.last_hidden_state = outputs.last_hidden_state[0, nodes]
    if getattr(outputs, "router_logits", None):  # a mixture of experts' balancing loss counts each row's tokens
        outputs.router_logits = tuple(logits[nodes.flatten()] for logits in outputs.router_logits)
    return outputs


def _paths(rows: list[list[int]]) -> list[torch.Tensor]:
    """Each row's nodes, numbered as they first appear."""
    nodes, paths = dict[tuple[int, int], int](), []
    for row in rows:
        path = [-1]
        for token in row:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
        paths.append(torch.tensor(path[1:]))
    return paths
