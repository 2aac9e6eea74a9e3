"""Put tree attention in place of a model's own, for the length of a `with` block."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import AttentionInterface, PreTrainedConfig

from tts.errors import UnsupportedModel
from tts.scoring.blocked import attention_weights, weighted_values
from tts.scoring.prefix_tree import Spans, visible

NO_WINDOW = 2**30
_NAME = "tts_prefix_tree"

Kernel = Callable[..., torch.Tensor]
KernelFactory = Callable[[Spans, Spans, int, torch.device], Kernel]  # queries, keys, window, device


@dataclass
class PassLayout:
    """The nodes that one pass runs, and the nodes whose keys it holds."""

    nodes: torch.Tensor
    key_nodes: torch.Tensor
    queries: Spans
    keys: Spans
    factory: KernelFactory
    adjust: Callable[[int, torch.Tensor, "AttentionWeights"], None] | None = None  # edits a layer's output in place
    _kernels: dict[tuple[torch.device, int], Kernel] = field(default_factory=dict)

    def kernel(self, device: torch.device, window: int) -> Kernel:
        """This pass's attention for a layer on `device` with this sliding window."""
        # Masks are built once for all the layers that share a device and a window.
        if (device, window) not in self._kernels:
            self._kernels[device, window] = self.factory(self.queries, self.keys, window, device)
        return self._kernels[device, window]


@dataclass(frozen=True)
class AttentionWeights:
    """One layer's attention, written out for a few rows. The kernels never form these weights."""

    layout: PassLayout
    window: int
    query: torch.Tensor  # already scaled
    key: torch.Tensor
    value: torch.Tensor
    sinks: torch.Tensor | None
    softcap: float | None

    def of(self, rows: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        """[1, heads, rows, keys], with `bias` added to each key's logit."""
        device = self.query.device
        mask = visible(self.layout.queries[rows], self.layout.keys, self.window).to(device)
        return attention_weights(self.query[:, :, rows], self.key, mask, self.sinks, self.softcap, bias.to(device))

    def attend(self, rows: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        """The attention output of `rows` under `bias`: [1, rows, heads, dim]."""
        return weighted_values(self.of(rows, bias), self.value).transpose(1, 2)


_layout: ContextVar[PassLayout] = ContextVar("layout")


@contextmanager
def tree_attention(model: torch.nn.Module, layout: PassLayout) -> Iterator[None]:
    """Make every attention layer of `model` follow `layout`."""
    # `set_attn_implementation` would validate on each call, and may fetch a kernel when switching back.
    configs = {id(c): c for m in model.modules() if isinstance(c := vars(m).get("config"), PreTrainedConfig)}
    previous = [(config, config._attn_implementation) for config in configs.values()]
    token = _layout.set(layout)
    try:
        for config, _ in previous:
            config._attn_implementation_internal = _NAME
        yield
    finally:
        _layout.reset(token)
        for config, name in previous:
            config._attn_implementation_internal = name


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if attention_mask is not None or options.get("position_bias") is not None:
        raise UnsupportedModel("its attention adds a mask or a bias of its own")
    window = (options["sliding_window"] if "sliding_window" in options else _configured_window(module)) or NO_WINDOW
    layout, sinks, softcap = _layout.get(), options.get("s_aux"), options.get("softcap")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    output = layout.kernel(query.device, window)(query, key, value, scale, sinks, softcap)
    if layout.adjust:
        layout.adjust(
            module.layer_idx, output, AttentionWeights(layout, window, query * scale, key, value, sinks, softcap)
        )
    return output, None


def _configured_window(module: Any) -> int | None:
    """The window of a layer that leaves it to the mask, which a short check would never reach."""
    config = getattr(module, "config", None)
    layer_types = getattr(config, "layer_types", None)
    if layer_types and layer_types[module.layer_idx] != "sliding_attention":
        return None
    return getattr(config, "sliding_window", None)


AttentionInterface.register(_NAME, _attend)
