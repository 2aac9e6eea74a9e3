"""Load a policy's weights and its adapter, the same way in every worker."""

import logging
import os
from typing import Any, Protocol

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, BitsAndBytesConfig, Mxfp4Config
from transformers.utils import logging as transformers_logging

from train.config.settings import Settings
from train.errors import RunError, first_line
from train.models.adapters import is_multimodal, load_adapter
from train.models.device import missing_kernels
from train.models.int8 import quantize

transformers_logging.disable_progress_bar()
log = logging.getLogger(__name__)


class Checkpoint(Protocol):
    """What loading reads from a `Policy`."""

    @property
    def settings(self) -> Settings: ...
    @property
    def config(self) -> Any: ...
    @property
    def dtype(self) -> str: ...


def load_weights(policy: Checkpoint, trainable: bool = False, **options: Any) -> Any:
    """Load the base model's weights, with no adapter attached."""
    model = policy.settings.model
    if model.quantize == "int8" and torch.cuda.is_available():
        raise RunError("model.quantize=int8 is for CPUs; set it to null, or hide the GPUs with CUDA_VISIBLE_DEVICES=")
    if slow := " and ".join(missing_kernels(policy.config)):
        log.warning("  recurrent layers are slow without %s; see docs/models.md", slow)
    quantization = getattr(policy.config, "quantization_config", None) or {}
    if quantization.get("quant_method") == "mxfp4":  # gpt-oss: its kernels have no backward pass
        options["quantization_config"] = Mxfp4Config(dequantize=True)
    if model.quantize == "nf4":
        if quantization:
            raise RunError(f"{model.name} is quantised already; set model.quantize to null")
        options["quantization_config"] = _nf4(policy)
    if attention := model.attn_implementation or _default_attention(policy, trainable):
        options["attn_implementation"] = attention
    random = policy.settings.task == "doctor"  # its checkpoint is empty
    if random and trainable and torch.cuda.is_available() and policy.settings.launch.strategy != "zero3":
        options["device_map"] = {"": int(os.environ.get("LOCAL_RANK", 0))}  # a CPU would draw for minutes
    widen_later = model.quantize == "int8" and policy.dtype == "float32"  # or all would first be held in float32
    dtype = "auto" if widen_later else policy.dtype
    # As the checkpoint's own class, so that our adapters and merged models fit wherever the base model does.
    loader = AutoModelForImageTextToText if is_multimodal(policy.config) else AutoModelForCausalLM
    options |= model.model_dump(include={"revision", "trust_remote_code"})
    try:
        network, report = loader.from_pretrained(model.name, dtype=dtype, output_loading_info=True, **options)
    except (OSError, ValueError, ImportError) as error:
        raise RunError(f"cannot load {model.name}: {first_line(error)}") from error
    if not random and (missing := sorted(report["missing_keys"])):
        raise RunError(f"{model.name} lacks {len(missing)} weights, such as {missing[0]}; they would be random")
    if model.quantize == "int8":
        quantize(network, trainable)
    for layer in network.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):  # bitsandbytes would repack it in a form with no gradient
            layer.support_avx512bf16_for_cpu = False
    return network.float() if widen_later else network


def _nf4(policy: Checkpoint) -> Any:
    """QLoRA's settings. Mamba's fused kernel reads the weights of `out_proj` itself, so they stay as they are."""
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=policy.dtype,
        llm_int8_skip_modules=["lm_head", "mixer.out_proj", "mamba.out_proj"],
    )


def _default_attention(policy: Checkpoint, trainable: bool) -> str | None:
    """gpt-oss has no sdpa, and eager attention keeps every pair of tokens for the backward pass.

    Flash kernels differ in whether they differentiate its sinks. Flex does, but would compile all through decoding.
    """
    sinks = policy.config.model_type == "gpt_oss"
    return "flex_attention" if sinks and trainable and torch.cuda.is_available() else None


def load_for_inference(policy: Checkpoint) -> Any:
    """Load the model with its adapter, spread over this process's GPUs if it has several."""
    model = policy.settings.model
    network = load_weights(policy, device_map="auto" if torch.cuda.is_available() else None)
    if torch.cuda.is_available() and {"cpu", "disk"} & set(getattr(network, "hf_device_map", {}).values()):
        raise RunError(f"{model.name} does not fit in this process's GPUs; raise launch.gpus_per_model")
    if model.adapter is None:
        return network
    tuned = load_adapter(network, model.adapter, scale=model.adapter_scale)
    # Merging is faster, but in half precision it rounds a small update away.
    return tuned.merge_and_unload() if network.dtype == torch.float32 and not model.quantize else tuned
