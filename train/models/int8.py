"""Linear layers on the int8 kernels that torch ships for CPUs, forwards and backwards.

Weights have a scale for each output and activations one for each token. A few channels are far larger than the rest and
would use up the range, so both sides are first rotated by Hadamard blocks, which spreads them and needs no calibration.
"""

import ctypes
import math
import platform
from functools import cache, partial
from typing import Any

import torch

_BLOCK = 64
_ZERO = 128  # the kernels take unsigned activations
_CHUNK = 256  # rows that are quantised at once, so that the temporaries stay in the processor's cache


def quantize(network: Any, trainable: bool = False) -> None:
    """Replace the weights of every linear layer, in place.

    A `trainable` network also holds each matrix transposed, for gradients, and its output head stays as it is, because
    TRL reads that layer's weight itself.
    """
    head, network.is_int8 = network.get_output_embeddings(), True
    for module in network.modules():
        if type(module) is torch.nn.Linear and not (trainable and module is head):
            weight = module.weight.detach()
            matrices = Int8Matrix(weight), Int8Matrix(weight.T) if trainable else None
            # Empty and not absent: PEFT asks it for its device.
            module.weight = torch.nn.Parameter(weight.new_empty(0), requires_grad=False)
            module.forward = partial(_linear, module, *matrices)  # type: ignore[method-assign]
    if platform.libc_ver()[0] == "glibc":  # it would keep the gaps between the matrices, nearly as large as they are
        ctypes.CDLL(None).malloc_trim(0)


def count_quantized(network: Any) -> int:
    """The weights that `quantize` took out of the network's parameters."""
    layers = (module for module in network.modules() if getattr(module.forward, "func", None) is _linear)
    return sum(layer.in_features * layer.out_features for layer in layers)


class Int8Matrix:
    """Calling it multiplies rows by the transpose of `weight`, as a linear layer does."""

    def __init__(self, weight: torch.Tensor) -> None:
        chunks = [_quantized(rows, _largest_weight()) for rows in weight.split(_CHUNK)]
        signed = torch.cat([(values ^ _ZERO).view(torch.int8) for values, _ in chunks])
        self._packed = torch.ops.onednn.qlinear_prepack(signed, None)
        self._scales = torch.cat([scales[:, 0] for _, scales in chunks])
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        # Given a zero point, the kernel would sum every weight again in each call.
        sums = torch.cat([rows.sum(dim=1, dtype=torch.int32) for rows in signed.split(_CHUNK)])
        self._offsets = -_ZERO * self._scales * sums

    @torch.autocast("cpu", enabled=False)  # a trainer's would round the rotated rows to 8 bits before we do
    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        outputs = rows.new_empty(len(rows), len(self._scales))
        for chunk, output in zip(rows.split(_CHUNK), outputs.split(_CHUNK), strict=True):
            values, scales = _quantized(chunk)
            output.copy_(_multiply(values, self._packed, self._scales, self._zeros, self._offsets).mul_(scales))
        return outputs.view(*inputs.shape[:-1], -1)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, matrix: Int8Matrix, transposed: Int8Matrix) -> torch.Tensor:
        context.transposed = transposed
        return matrix(inputs)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        return context.transposed(gradients[0]), None, None


def _linear(module: Any, matrix: Int8Matrix, transposed: Int8Matrix | None, inputs: torch.Tensor) -> torch.Tensor:
    product = _Product.apply(inputs, matrix, transposed) if transposed else matrix(inputs.detach())
    return product if module.bias is None else product + module.bias


def _multiply(values: torch.Tensor, *weights: torch.Tensor | None) -> torch.Tensor:
    """`weights` are the packed matrix, its scales, its zero points and a bias."""
    return torch.ops.onednn.qlinear_pointwise(values, 1.0, 0, *weights, 1.0, 0, torch.float32, "none", [], "")


def weight_bits() -> int:
    """How many bits of each weight this processor can use."""
    return 8 if _largest_weight() == 127 else 7


@cache
def _largest_weight() -> int:
    """A processor without VNNI adds two products in 16 bits and clips the sum, so there weights give up a bit."""
    packed = torch.ops.onednn.qlinear_prepack(torch.full((_BLOCK, _BLOCK), 127, dtype=torch.int8), None)
    values, scales = torch.full((_BLOCK, _BLOCK), 255, dtype=torch.uint8), torch.ones(_BLOCK)
    sums = _multiply(values, packed, scales, torch.zeros(_BLOCK, dtype=torch.long), None)
    return 127 if (sums == _BLOCK * 255 * 127).all() else 64


def _quantized(rows: torch.Tensor, largest: int = 127) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotated rows as unsigned bytes around `_ZERO`, and the scale of each."""
    rotation = _hadamard(math.gcd(rows.shape[1], _BLOCK))
    rows = rows.to(torch.float32, memory_format=torch.contiguous_format)
    # By oneDNN, because `@` goes to MKL, which is half as fast on AMD processors.
    rotated = torch.ops.mkldnn._linear_pointwise(rows.reshape(-1, len(rotation)), rotation, None, "none", [], "")
    rotated = rotated.view(rows.shape)
    extremes = torch.maximum(rotated.amax(dim=1, keepdim=True), -rotated.amin(dim=1, keepdim=True))
    scales = extremes.clamp_(min=1e-30) / largest
    return rotated.div_(scales).add_(_ZERO + 0.5).int().to(torch.uint8), scales  # twice as fast as in one cast


@cache
def _hadamard(size: int) -> torch.Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), _hadamard(size // 2))
