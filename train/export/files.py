"""Mend what the libraries leave in a saved model's folder."""

import json
import shutil
from pathlib import Path

from train.store.files import write_text


def use_ordinary_modes(folder: Path) -> None:
    """safetensors writes for the owner alone. The config beside the weights has the mode that the umask gives."""
    config = next(file for name in ("adapter_config.json", "config.json") if (file := folder / name).exists())
    for weights in folder.glob("*.safetensors"):
        if weights.stat().st_mode != config.stat().st_mode:
            shutil.copymode(config, weights)


def stop_on(folder: Path, stop_ids: list[int]) -> None:
    """A checkpoint's config may lack the token that ends a turn in its template, which is the one that we train."""
    file = folder / "generation_config.json"
    config = json.loads(file.read_bytes()) if file.exists() else {}
    declared = config.get("eos_token_id")
    declared = declared if isinstance(declared, list) else [] if declared is None else [declared]
    if missing := [token for token in stop_ids if token not in declared]:
        config.pop("_from_model_config", None)
        write_text(file, json.dumps(config | {"eos_token_id": declared + missing}, indent=2) + "\n")
