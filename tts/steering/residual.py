"""Read and change the residual stream. Layer l's is the output of decoder layer l, counted from 0."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tts.errors import UnsupportedModel


def decoder_layers(model: Any) -> torch.nn.ModuleList:
    """The model's decoder layers, in order."""
    count = model.config.get_text_config().num_hidden_layers
    for module in model.get_decoder().children():
        if isinstance(module, torch.nn.ModuleList) and len(module) == count:
            return module
    raise UnsupportedModel(f"cannot find the {count} decoder layers of {model.config.model_type}")


@contextmanager
def rewriting(model: Any, layer: int, rewrite: Callable[[torch.Tensor], torch.Tensor]) -> Iterator[None]:
    """Pass one layer's [batch, tokens, hidden] output through `rewrite`."""
    layers = decoder_layers(model)
    if not 0 <= layer < len(layers):
        raise ValueError(f"layer {layer} is not among this model's layers, 0 to {len(layers) - 1}")

    def hook(_: Any, __: Any, output: Any) -> Any:
        return (rewrite(output[0]), *output[1:]) if isinstance(output, tuple) else rewrite(output)

    with layers[layer].register_forward_hook(hook):
        yield


@contextmanager
def steer(model: Any, vector: torch.Tensor, layer: int, tokens: Iterable[int]) -> Iterator[None]:
    """Add `vector` to the residual stream after `layer`, at the token indices `tokens` of every row.

    Indices count from the start of the sequence, also when it is fed in pieces through a cache, as `generate` does.
    """
    chosen, start = torch.tensor(list(tokens), dtype=torch.long), 0
    if (chosen < 0).any():
        raise ValueError("tokens are counted from the start of the sequence, so they cannot be negative")

    def note_start(_: Any, __: Any, inputs: dict[str, Any]) -> None:
        nonlocal start
        start = 0 if inputs.get("cache") is None else int(inputs["cache"].get_seq_length())

    def add(hidden: torch.Tensor) -> torch.Tensor:
        steered = torch.isin(torch.arange(start, start + hidden.shape[1]), chosen).to(hidden.device)
        return torch.where(steered[:, None], hidden + vector.to(hidden), hidden)

    with model.get_decoder().register_forward_pre_hook(note_start, with_kwargs=True), rewriting(model, layer, add):
        yield
