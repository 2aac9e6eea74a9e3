"""Stored LoRA adapters: attach one to a model, or copy it for an engine or a user. Copying needs no torch."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from safetensors import safe_open

from train.errors import RunError, first_line

if TYPE_CHECKING:
    from torch import Tensor

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
_TEXT_MODEL_ALONE, _BESIDE_A_TOWER = "base_model.model.model.layers.", "base_model.model.model.language_model.layers."
_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the sizes that vLLM has kernels for


@dataclass(frozen=True)
class Adapter:
    folder: Path
    scale: float = 1.0  # multiplies its update to the weights

    @property
    def config(self) -> dict[str, Any]:
        """PEFT's settings for it. The scale goes into alpha, which every loader multiplies the update by."""
        config = json.loads((self.folder / CONFIG).read_bytes())
        if self.scale == 1:
            return config
        if others := sorted(name for name in self.weight_names if not name.endswith(("_A.weight", "_B.weight"))):
            raise RunError(f"model.adapter_scale needs a plain LoRA adapter; {self.folder} also holds {others[0]}")
        if isinstance(start := config.get("init_lora_weights"), str) and start not in ("gaussian", "orthogonal", "eva"):
            raise RunError(f"model.adapter_scale needs a plain LoRA adapter; {start} also changes the base weights")
        alphas = {name: alpha * self.scale for name, alpha in (config.get("alpha_pattern") or {}).items()}
        return config | {"lora_alpha": config["lora_alpha"] * self.scale, "alpha_pattern": alphas}

    @property
    def vllm_rank(self) -> int:
        """The least `max_lora_rank` with which vLLM takes it."""
        rank = max([self.config["r"], *(self.config.get("rank_pattern") or {}).values()])
        return next((size for size in _VLLM_RANKS if size >= rank), rank)

    @property
    def weight_names(self) -> set[str]:
        with safe_open(self.folder / WEIGHTS, "numpy") as stored:
            return set(stored.keys())

    def copy_to(self, folder: Path, model_config: Any = None) -> "Adapter":
        """Copy its files, with the scale built in.

        Given a multimodal model's config, weights that were trained on its text model alone are renamed to fit it.
        """
        folder.mkdir(parents=True, exist_ok=True)
        for file in filter(Path.is_file, self.folder.iterdir()):
            if file.name in (WEIGHTS, CONFIG) or file.suffix not in (".pt", ".pth", ".bin"):  # no optimiser state
                shutil.copyfile(file, folder / file.name)
        (folder / CONFIG).write_text(json.dumps(self.config, indent=2) + "\n")
        if is_multimodal(model_config) and any(name.startswith(_TEXT_MODEL_ALONE) for name in self.weight_names):
            from safetensors.torch import load_file, save_file

            weights = load_file(self.folder / WEIGHTS)
            renamed = {name.replace(_TEXT_MODEL_ALONE, _BESIDE_A_TOWER): weights[name] for name in weights}
            save_file(renamed, folder / WEIGHTS)
        return Adapter(folder)


def is_multimodal(config: Any) -> bool:
    """Whether the checkpoint's own class has a vision tower beside its language model."""
    if not hasattr(config, "vision_config"):
        return False
    return not any(
        name.endswith("ForCausalLM") for name in [*(config.architectures or ()), *getattr(config, "auto_map", ())]
    )


def load_adapter(network: Any, adapter: Path, trainable: bool = False, scale: float = 1.0) -> Any:
    """Attach an adapter, and check that all of it was loaded and that it changes the logits."""
    from peft import PeftModel, get_peft_model_state_dict
    from transformers.integrations import is_deepspeed_zero3_enabled

    # Partitioned weights cannot run before the trainer has them. They take only an earlier round's adapter.
    before = None if is_deepspeed_zero3_enabled() else sample_logits(network)
    with TemporaryDirectory() as scratch:
        stored = Adapter(adapter, scale).copy_to(Path(scratch), network.config).weight_names
        try:
            tuned = PeftModel.from_pretrained(network, scratch, is_trainable=trainable).eval()
        except (ValueError, RuntimeError) as error:
            raise RunError(f"the adapter {adapter} does not fit this model: {first_line(error)}") from error
    if unmatched := stored ^ set(get_peft_model_state_dict(tuned)):
        raise RunError(f"the adapter {adapter} does not fit this model: {min(unmatched)} is on one side only")
    if before is not None and before.equal(sample_logits(tuned)):
        raise RunError(f"the adapter {adapter} does not change the model's logits")
    return tuned


def sample_logits(network: Any) -> "Tensor":
    """The logits of a short fixed input, for telling whether two models are the same."""
    import torch

    with torch.no_grad():
        return network(input_ids=torch.arange(8, device=network.device)[None]).logits.cpu()
