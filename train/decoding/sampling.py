"""Choose each row's next token, with randomness that belongs to the row."""

import random
from collections.abc import Sequence

import torch

_LIKELIEST = 256  # nearly always holds the nucleus, and sorting a whole vocabulary costs half as much as a 3B model


def next_tokens(
    logits: torch.Tensor, rngs: Sequence[random.Random], temperature: float, top_p: float, top_k: int | None
) -> list[int]:
    """Temperature, then top-k, then top-p, in the order that transformers and vLLM apply them."""
    if not logits.amax(dim=-1).isfinite().all():
        raise FloatingPointError("the model gave logits that are not finite; try bfloat16 or float32")
    if temperature == 0:
        return logits.argmax(dim=-1).tolist()
    probabilities, tokens = _candidates(logits.float() / temperature, top_p, top_k)
    cumulative = probabilities.double().cumsum(dim=-1)
    last_kept = (cumulative < cumulative[:, -1:].clamp(max=top_p)).sum(dim=-1, keepdim=True)
    uniform = torch.tensor([[rng.random()] for rng in rngs], dtype=torch.double, device=logits.device)
    chosen = (cumulative <= uniform * cumulative.gather(1, last_kept)).sum(dim=-1, keepdim=True)
    return (chosen if tokens is None else tokens.gather(1, chosen))[:, 0].tolist()


def _candidates(logits: torch.Tensor, top_p: float, top_k: int | None) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Probabilities, sorted unless every token may be chosen, and their tokens."""
    vocabulary = logits.shape[-1]
    if top_k:
        logits, tokens = logits.topk(min(top_k, vocabulary))
        return logits.softmax(dim=-1), tokens
    probabilities = logits.softmax(dim=-1)
    if top_p == 1:
        return probabilities, None
    likeliest, tokens = probabilities.topk(min(_LIKELIEST, vocabulary))
    if not (likeliest.sum(dim=-1) > top_p).all():
        likeliest, tokens = probabilities.topk(vocabulary)
    return likeliest, tokens
