"""Make a recurrent mixer cheap to call on many short runs of one pass."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from transformers import Cache

Mix = Callable[[torch.Tensor, Cache], torch.Tensor]  # from [runs, length] positions in the pass, and the runs' states


@contextmanager
def replacing_forward(module: Any, replacement: Callable[..., Any]) -> Iterator[None]:
    """Call `replacement(forward, ...)` in place of the module's `forward(...)`."""
    # A device map already wraps `forward` on the instance; keep that wrapper, and put it back afterwards.
    wrapper = vars(module).get("forward")
    module.forward = partial(replacement, module.forward)
    try:
        yield
    finally:
        del module.forward
        if wrapper:
            module.forward = wrapper


@contextmanager
def mixing(layer: Any, forward: Callable[..., torch.Tensor], hidden: torch.Tensor) -> Iterator[Mix]:
    """The mixer on runs of `hidden`, up to any `out_proj`, which the caller applies once to the whole pass.

    Input projections also run once: a run has a few tokens, so each call would wait for their weights to load.
    """
    inputs = positions = torch.empty(0)

    def project(whole: list[torch.Tensor], projection: Callable[..., torch.Tensor], x: torch.Tensor) -> torch.Tensor:
        if x is not inputs:  # some mixers scale their input first
            return projection(x)
        if not whole:
            whole.append(projection(hidden)[0])
        return whole[0][positions]

    def mix(rows: torch.Tensor, cache: Cache) -> torch.Tensor:
        nonlocal inputs, positions
        inputs, positions = hidden[0][rows], rows
        with _fitted_chunks(layer, inputs) as options:
            return forward(inputs, cache=cache, **options)

    with ExitStack() as replaced:
        for name, child in layer.named_children():
            if name.startswith("in_proj"):
                replaced.enter_context(replacing_forward(child, partial(project, [])))
            elif name == "out_proj":
                replaced.enter_context(replacing_forward(child, lambda _, mixed: mixed))
        yield mix


@contextmanager
def _fitted_chunks(layer: Any, inputs: torch.Tensor) -> Iterator[dict[str, int]]:
    """A scan pads its input to whole chunks of 64 or more, and a chunk costs the square of its length."""
    length = inputs.shape[1]
    size = -(-length // -(-length // 64))
    if inputs.device.type != "cpu":  # GPU kernels are compiled for their chunk size
        yield {}
    elif hasattr(layer, "chunk_size"):  # Mamba-2
        configured, layer.chunk_size = layer.chunk_size, size
        try:
            yield {}
        finally:
            layer.chunk_size = configured
    else:
        yield {"chunk_size": size} if hasattr(layer, "head_k_dim") else {}  # the delta rule takes it as an argument
