"""Run a micro-batch as a prefix tree, so that what its rows start with runs once.

That is a system prompt, and for a preference the whole prompt of a pair. The trainer still sees its padded batch.
"""

from functools import partial
from typing import Any

import torch

from train.errors import RunError
from tts.scoring.prefix_tree import ROOT, PrefixTree, visible


def share_prefixes(network: Any) -> None:
    config = network.config.get_text_config()
    full = set(getattr(config, "layer_types", None) or ["full_attention"]) == {"full_attention"}
    if not full or getattr(config, "sliding_window", None) or config._attn_implementation != "sdpa":
        raise RunError("sft.share_prefix needs full attention in every layer, by sdpa; set it to false")
    decoder = network.get_decoder()
    decoder.forward = partial(_forward_as_tree, decoder.forward)


def _forward_as_tree(forward: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor, **options: Any) -> Any:
    present = attention_mask.bool()
    tree = PrefixTree()
    paths = [tree.path(ROOT, ids[kept].tolist())[1:] for ids, kept in zip(input_ids, present, strict=True)]
    nodes = torch.zeros_like(input_ids)  # padding reads the first node, and has no label
    nodes[present] = input_ids.new_tensor([node for path in paths for node in path])
    spans = tree.spans().to(input_ids.device)
    options |= {
        "input_ids": input_ids.new_tensor([tree.tokens]),
        "position_ids": input_ids.new_tensor([tree.depths]),
        "attention_mask": visible(spans, spans, window=len(tree))[None, None],
    }
    outputs = forward(**options)
    outputs.last_hidden_state = outputs.last_hidden_state[0, nodes]
    if getattr(outputs, "router_logits", None):  # a mixture of experts' balancing loss counts each row's tokens
        outputs.router_logits = tuple(logits[nodes.flatten()] for logits in outputs.router_logits)
    return outputs
