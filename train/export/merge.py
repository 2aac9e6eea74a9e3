"""Merge an adapter into its model, and save a folder that loads wherever the base model does."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING

from train.errors import RunError
from train.export.files import copy_processor_files, stop_on, use_ordinary_modes
from train.models.policy import Policy
from train.runtime.worker import Job

if TYPE_CHECKING:
    from torch import Tensor


def merge(job: Job) -> None:
    """In a worker: write `model` in the job's folder, then load it again and check that it is the tuned model."""
    from train.models.adapters import sample_logits
    from train.models.loading import load_weights

    folder = job.folder / "model"
    # A sum in bfloat16 or in 4 bits would round much of a small update away.
    settings = job.settings.with_model(dtype="float32", quantize=None)
    policy = Policy(settings)
    base, tuned = _save(policy, folder)
    gc.collect()  # so that only one copy of the weights is held
    saved = Policy(settings.with_model(name=str(folder), revision=None, adapter=None))
    error, effect = ((logits - tuned).abs().max() for logits in (sample_logits(load_weights(saved)), base))
    if not error <= max(0.05 * effect, 1e-5 * tuned.abs().max()):
        raise RunError(f"the merged model's logits are {error:.2g} from the adapter's, whose effect is {effect:.2g}")
    ours, theirs = (chat.encode(chat.prompt("What is 1 + 2?")) for chat in (policy.chat, saved.chat))
    if ours != theirs:
        raise RunError("the merged model's tokenizer does not give the prompt that the adapter was trained with")


def _save(policy: Policy, folder: Path) -> tuple["Tensor", "Tensor"]:
    """Returns sample logits without and with the adapter, from before the merge."""
    from train.models.adapters import load_adapter, sample_logits
    from train.models.loading import load_weights

    model, network = policy.settings.model, load_weights(policy)
    assert model.adapter
    base = sample_logits(network)
    network = load_adapter(network, model.adapter, scale=model.adapter_scale)
    tuned = sample_logits(network)
    network.merge_and_unload(safe_merge=True).save_pretrained(folder)
    policy.chat.tokenizer.save_pretrained(folder)
    if hasattr(policy.config, "vision_config"):
        copy_processor_files(model.name, model.revision, folder)
    stop_on(folder, policy.stop_ids)
    use_ordinary_modes(folder)
    return base, tuned
