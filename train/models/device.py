"""Where a model runs, and in which precision."""

from importlib import import_module
from typing import Any

import torch

from train.errors import RunError, first_line
from train.runtime.gpus import has_gpu

_NARROWEST_FOR_BFLOAT16 = 256  # below this width a CPU spends its time on converting


def set_up_device() -> None:
    """Switch off cuDNN's attention, and refuse a GPU that torch cannot use, which would mean a silent CPU run."""
    # cuDNN's attention plans anew for every length, and is reported to give NaN in GRPO and corrupt output on a B200.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if torch.cuda.is_available() or not has_gpu():
        return
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # a CPU build; a driver that is too old
        raise RunError(
            f"this machine has a GPU that torch {torch.__version__} cannot use: {first_line(error)}\n"
            "Install a build of torch for its driver, or choose the CPU by setting CUDA_VISIBLE_DEVICES to nothing."
        ) from error


def fastest_dtype(width: int) -> str:
    """What `model.dtype=auto` means on this machine."""
    if torch.cuda.is_available():
        return "bfloat16" if torch.cuda.is_bf16_supported(False) else "float32"
    features = torch.cpu.get_capabilities()
    native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return "bfloat16" if native and width >= _NARROWEST_FOR_BFLOAT16 else "float32"


def missing_kernels(config: Any) -> list[str]:
    """The packages of fused kernels that this model's recurrent layers would use on this GPU, and cannot import."""
    text, missing = config.get_text_config(), []
    if not torch.cuda.is_available() or "linear_attention" not in (getattr(text, "layer_types", None) or ()):
        return []
    scan = ("fla", "flash-linear-attention") if hasattr(text, "linear_key_head_dim") else ("mamba_ssm", "mamba-ssm")
    for module, package in (scan, ("causal_conv1d", "causal-conv1d")):
        try:
            import_module(module)
        except Exception:  # as transformers does: a build for another torch fails in many ways
            missing.append(package)
    return missing


def device_name() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
