"""Where a model runs, and in which precision."""

from pathlib import Path

import torch

from train.runtime.store import locked, read_json, write_json

_NARROWEST_FOR_BFLOAT16 = 256  # below this width a CPU spends its time on converting


def auto_dtype(width: int, out: Path) -> str:
    """The faster precision here. Stages are named without asking the device, so a folder keeps its first answer."""
    note = out / "auto_dtype.json"
    with locked(out, note.name):
        if not note.exists():
            write_json(note, {"dtype": fastest_dtype(width)})
    return str(read_json(note)["dtype"])


def fastest_dtype(width: int) -> str:
    if torch.cuda.is_available():
        return "bfloat16" if torch.cuda.is_bf16_supported(False) else "float32"
    features = torch.cpu.get_capabilities()
    native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return "bfloat16" if native and width >= _NARROWEST_FOR_BFLOAT16 else "float32"


def device_name() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
