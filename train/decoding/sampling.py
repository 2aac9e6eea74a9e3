"""Choose each row's next token, with randomness that belongs to the row."""

import random
from collections.abc import Sequence

import torch


def next_tokens(
    logits: torch.Tensor, rngs: Sequence[random.Random], temperature: float, top_p: float, top_k: int | None
) -> list[int]:
    """Temperature, then top-k, then top-p, in the order that transformers and vLLM apply them."""
    if not logits.amax(dim=-1).isfinite().all():
        raise FloatingPointError("the model gave logits that are not finite; try bfloat16 or float32")
    if temperature == 0:
        return logits.argmax(dim=-1).tolist()
    logits, tokens = logits.float() / temperature, None
    if top_k or top_p < 1:
        logits, tokens = logits.topk(min(top_k or logits.shape[-1], logits.shape[-1]))
    cumulative = logits.softmax(dim=-1).double().cumsum(dim=-1)
    last_kept = (cumulative < top_p * cumulative[:, -1:]).sum(dim=-1, keepdim=True)
    uniform = torch.tensor([[rng.random()] for rng in rngs], dtype=torch.double, device=logits.device)
    chosen = (cumulative <= uniform * cumulative.gather(1, last_kept)).sum(dim=-1, keepdim=True)
    return (chosen if tokens is None else tokens.gather(1, chosen))[:, 0].tolist()
