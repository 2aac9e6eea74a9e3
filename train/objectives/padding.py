"""Keep attention on its flash kernel in training, which takes no mask."""

from functools import partial
from typing import Any


def drop_padding_masks(network: Any) -> None:
    """Run right-padded batches without their mask: in a causal model no real token sees the padding after it.

    TRL's padding-free batches would not do. Under SDPA they need a mask between the rows, and recurrent layers
    would carry their state from one row into the next.
    """
    decoder = network.get_decoder()
    decoder.forward = partial(_forward, decoder.forward)


def _forward(forward: Any, *inputs: Any, attention_mask: Any = None, **options: Any) -> Any:
    padding_only = getattr(attention_mask, "ndim", 0) == 2 and (attention_mask.long().diff() <= 0).all()
    return forward(*inputs, attention_mask=None if padding_only else attention_mask, **options)
