"""Load a policy's weights and its adapter, the same way in every worker."""

import os
from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)
from transformers.integrations import is_deepspeed_zero3_enabled
from transformers.utils import logging as transformers_logging

from train.errors import RunError, first_line
from train.models.int8 import quantize
from train.models.policy import Policy

transformers_logging.disable_progress_bar()


def load_weights(policy: Policy, trainable: bool = False, **options: Any) -> Any:
    """Without any adapter."""
    model = policy.settings.model
    if model.quantize and torch.cuda.is_available():
        raise RunError("model.quantize=int8 is for CPUs; set it to null, or hide the GPUs with CUDA_VISIBLE_DEVICES=")
    quantization = getattr(policy.config, "quantization_config", None) or {}
    if quantization.get("quant_method") == "mxfp4":  # gpt-oss: its kernels have no backward pass
        from transformers import Mxfp4Config

        options["quantization_config"] = Mxfp4Config(dequantize=True)
    if attention := model.attn_implementation or _default_attention(policy, trainable):
        options["attn_implementation"] = attention
    random = policy.settings.task == "doctor"  # its checkpoint is empty
    if random and trainable and torch.cuda.is_available() and policy.settings.launch.strategy != "zero3":
        options["device_map"] = {"": int(os.environ.get("LOCAL_RANK", 0))}  # a CPU would draw for minutes
    widen_later = model.quantize and policy.dtype == "float32"  # or every weight would first be held in float32
    dtype = "auto" if widen_later else policy.dtype
    try:
        network, report = _loader(policy.config).from_pretrained(
            model.name, dtype=dtype, output_loading_info=True, **policy.hub_options, **options
        )
    except (OSError, ValueError, ImportError) as error:
        raise RunError(f"cannot load {model.name}: {first_line(error)}") from error
    if not random and (missing := sorted(report["missing_keys"])):
        raise RunError(f"{model.name} lacks {len(missing)} weights, such as {missing[0]}; they would be random")
    if model.quantize:
        quantize(network, trainable)
    return network.float() if widen_later else network


def _loader(config: Any) -> Any:
    """A model with a vision tower keeps the class that other tools load it as, so that its adapter fits there too."""
    causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    return AutoModelForImageTextToText if hasattr(config, "vision_config") and not causal else AutoModelForCausalLM


def _default_attention(policy: Policy, trainable: bool) -> str | None:
    """gpt-oss has no sdpa, and eager attention keeps every pair of tokens for the backward pass.

    Flash kernels differ in whether they differentiate its sinks. Flex does, but would compile all through decoding.
    """
    sinks = policy.config.model_type == "gpt_oss"
    return "flex_attention" if sinks and trainable and torch.cuda.is_available() else None


def load_for_inference(policy: Policy) -> Any:
    """On this process's GPUs, spread over them if it has several."""
    model = policy.settings.model
    network = load_weights(policy, device_map="auto" if torch.cuda.is_available() else None)
    if torch.cuda.is_available() and {"cpu", "disk"} & set(getattr(network, "hf_device_map", {}).values()):
        raise RunError(f"{model.name} does not fit in this process's GPUs; raise launch.gpus_per_model")
    if model.adapter is None:
        return network
    tuned = load_adapter(network, model.adapter)
    # Merging is faster, but in half precision it rounds a small update away.
    return tuned.merge_and_unload() if network.dtype == torch.float32 and not model.quantize else tuned


@torch.no_grad()
def load_adapter(network: Any, adapter: Path, trainable: bool = False) -> Any:
    """Apply an adapter, and prove that all of it was loaded and that it does something."""
    from peft import PeftModel, get_peft_model_state_dict
    from safetensors import safe_open

    ids = torch.arange(8, device=network.device)[None]
    # Partitioned weights cannot run before the trainer has them. They take only an earlier round's adapter.
    before = None if is_deepspeed_zero3_enabled() else network(input_ids=ids).logits
    try:
        tuned = PeftModel.from_pretrained(network, adapter, is_trainable=trainable).eval()
    except (ValueError, RuntimeError) as error:
        raise RunError(f"the adapter {adapter} does not fit this model: {first_line(error)}") from error
    with safe_open(adapter / "adapter_model.safetensors", "pt") as stored:
        unmatched = set(stored.keys()) ^ set(get_peft_model_state_dict(tuned))
    if unmatched:
        raise RunError(f"the adapter {adapter} does not fit this model: {min(unmatched)} is on one side only")
    if before is not None and torch.equal(before, tuned(input_ids=ids).logits):
        raise RunError(f"the adapter {adapter} does not change the model's logits")
    return tuned
