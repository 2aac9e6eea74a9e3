"""Faster decoding on a CPU, where each small matrix product otherwise spends half its time repacking the weights."""

from functools import partial
from typing import Any

import torch

_MAX_PARAMETERS = 2 * 10**9  # packing keeps a second copy of the weights
_TYPICAL_ROWS = 32


def pack_linear_layers(model: Any) -> None:
    """Pack the weights once, for oneDNN. Afterwards the model is good for inference only."""
    suitable = model.device.type == "cpu" and model.num_parameters() < _MAX_PARAMETERS
    suitable &= model.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    if not (
        suitable and torch.backends.cpu.get_cpu_capability().startswith("AVX") and torch.backends.mkldnn.is_available()
    ):
        return
    for module in model.modules():
        if type(module) is torch.nn.Linear and module.weight.numel() and module.weight.dtype == model.dtype:
            packed = torch.ops.mkldnn._reorder_linear_weight(module.weight.detach(), _TYPICAL_ROWS)
            module.forward = partial(_linear, packed, module.bias)  # type: ignore[method-assign]


def _linear(packed: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), packed, bias, "none", [], "")
