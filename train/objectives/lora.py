"""Which weights an adapter reaches."""

import re
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from safetensors.torch import load_file
from transformers.pytorch_utils import Conv1D

from train.config.settings import Lora, Model
from train.errors import RunError
from train.models.adapters import WEIGHTS

_ROUTERS = {"gate", "router", "shared_expert_gate"}


def lora_config(network: Any, model: Model, lora: Lora) -> Any:
    """The adapter's configuration, once every target is known to match something in the text model."""
    text = _text_prefix(network)
    adaptable = [name for name in _adaptable_modules(network) if name.startswith(text)]
    targets = list(model.lora_targets) or sorted({name.rpartition(".")[2] for name in adaptable})
    parameters = [name for name, _ in network.named_parameters() if name.startswith(text)]
    # PEFT is content if any one target matches, so a wrong name would leave a whole kind of layer untrained.
    for key, wanted, names in (("targets", targets, adaptable), ("parameters", model.lora_parameters, parameters)):
        for target in wanted:
            if not any(f".{name}".endswith(f".{target}") for name in names):
                known = ", ".join(sorted({name.rpartition(".")[2] for name in names}))
                raise RunError(f"model.lora_{key}: {target} matches nothing in this model, which has {known}")
    return LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules=targets,
        exclude_modules=rf"(?!{re.escape(text)}).*" if text else None,  # a tower has layers of the same names
        target_parameters=list(model.lora_parameters) or None,
        task_type="CAUSAL_LM",
        **lora.model_extra or {},
    )


def check_adapter(folder: Path) -> None:
    """Refuse an adapter that diverged, or that has a module which got no gradient: its B is still zero."""
    weights = load_file(folder / WEIGHTS)
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise RunError("training diverged: the adapter's weights are not finite; lower the learning rate")
    idle = [name for name, weight in weights.items() if "lora_B" in name and not weight.any()]
    if idle or not weights:
        kinds = sorted({re.sub(r"^.*\.\d+\.|\.lora_B.*", "", name) for name in idle})
        raise RunError(f"{len(idle)} adapted modules did not change in training: {', '.join(kinds)}")


def _text_prefix(network: Any) -> str:
    """What the text model's names start with, where there is also a vision or audio tower."""
    if not hasattr(network.config, "text_config"):
        return ""
    return next(f"{name}." for name, module in network.named_modules() if module is network.get_decoder())


def _adaptable_modules(network: Any) -> list[str]:
    """Every linear layer but the output head, the routers, and Mamba's out_proj, which its fused kernel bypasses."""
    bypassed = {f"{name}.out_proj" for name, module in network.named_modules() if "Mamba" in type(module).__name__}
    return [
        name
        for name, module in network.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D)
        and module is not network.get_output_embeddings()
        and name.rpartition(".")[2] not in _ROUTERS
        and name not in bypassed
    ]
