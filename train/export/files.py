"""Mend what the libraries leave in a saved model's folder."""

import json
import shutil
from pathlib import Path

from train.store.files import write_text

_PROCESSOR_FILES = ["*processor_config.json", "audio_tokenizer_config.json", "processing_*.py", "*_processing_*.py"]


def copy_processor_files(name: str, revision: str | None, folder: Path) -> None:
    """Copy the base checkpoint's processor files. vLLM refuses a multimodal model without them, even for text."""
    from huggingface_hub import snapshot_download

    source = (
        name if Path(name).is_dir() else snapshot_download(name, revision=revision, allow_patterns=_PROCESSOR_FILES)
    )
    for pattern in _PROCESSOR_FILES:
        for file in Path(source).glob(pattern):
            shutil.copyfile(file, folder / file.name)


def use_ordinary_modes(folder: Path) -> None:
    """Give the weights the config's file mode, since safetensors makes them readable by the owner alone."""
    config = next(file for name in ("adapter_config.json", "config.json") if (file := folder / name).exists())
    for weights in folder.glob("*.safetensors"):
        if weights.stat().st_mode != config.stat().st_mode:
            shutil.copymode(config, weights)


def stop_on(folder: Path, stop_ids: list[int]) -> None:
    """Add the stop tokens to the generation config, which may lack the one that ends a turn in the template."""
    file = folder / "generation_config.json"
    config = json.loads(file.read_bytes()) if file.exists() else {}
    declared = config.get("eos_token_id")
    declared = declared if isinstance(declared, list) else [] if declared is None else [declared]
    if missing := [token for token in stop_ids if token not in declared]:
        config.pop("_from_model_config", None)
        write_text(file, json.dumps(config | {"eos_token_id": declared + missing}, indent=2) + "\n")
