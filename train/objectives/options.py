"""Check the user's own options for TRL (`+sft.trainer.KEY`) and PEFT (`+sft.lora.KEY`) before any work."""

import re
from difflib import get_close_matches
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from train.config.settings import Settings, Training
from train.errors import RunError, first_line

_TRAINER_REFUSALS = {
    "rows and completions are never cut, packed or encoded again": (
        "max_length|truncation_mode|.*packing.*|padding_free|dataset_.*|.*_only_loss|chat_template_.*|(eos|pad)_token"
        "|remove_unused_columns|label_names|generation_kwargs|vllm_max_model_length"
    ),
    "the order of the rows is fixed, so that the adapter is the same on any number of processes": (
        "shuffle_dataset|train_sampling_strategy|data_seed|dataloader_(drop_last|in_order)|auto_find_batch_size"
        "|average_tokens_across_devices|generation_batch_size|steps_per_generation"
    ),
    "the run does its own saving, resuming, evaluating, logging and uploading": (
        "output_dir|save_.*|.*_checkpoint|ignore_data_skip|.*eval.*|do_.*|.*best_model.*|logging_.*|disable_tqdm"
        "|report_to|trackio_.*|log_completions.*|.*hub.*"
    ),
    "it has a setting of its own, under sft, grpo, objective, model or launch": (
        "per_device_.*|gradient_accumulation_steps|num_train_epochs|max_steps|learning_rate|seed|[bf][fp]16|use_cpu"
        "|(activation|gradient)_checkpointing|router_aux_loss_coef|deepspeed|fsdp.*|(parallelism|accelerator)_config"
        "|ddp_backend|local_rank|model_init_kwargs|trust_remote_code|beta|loss_weights|num_generations|temperature"
        "|max_completion_length|use_vllm|vllm_(mode|server_.*|gpu_memory_utilization)"
    ),
}
# With any other, the adapter would need more than LoRA's weights on the unchanged base model.
_LORA_OPTIONS = (
    *("use_rslora", "use_dora", "init_lora_weights"),
    *("rank_pattern", "alpha_pattern", "layers_to_transform", "layers_pattern"),
)


def check(settings: Settings) -> None:
    """Refuse unknown keys, bad values, and keys that would break what a run guarantees."""
    preference = settings.objective.function == "train.objectives.preference.trainer"
    if preference and "loss_type" in settings.sft.trainer:
        raise RunError("sft.trainer.loss_type: objective=preference sets its losses itself")
    for name, config in (("sft", "DPOConfig" if preference else "SFTConfig"), ("grpo", "GRPOConfig")):
        training: Training = getattr(settings, name)
        if training.trainer:
            _check_trainer(f"{name}.trainer", training.trainer, config)
        if training.lora.model_extra:
            _check_lora(f"{name}.lora", training.lora.model_extra, settings)


def _check_trainer(section: str, options: dict[str, Any], config: str) -> None:
    for key in options:
        for reason, keys in _TRAINER_REFUSALS.items():
            if re.fullmatch(keys, key):
                raise RunError(f"{section}.{key} cannot be set: {reason}")
    import trl

    with TemporaryDirectory() as scratch:
        _check_values(section, options, getattr(trl, config), output_dir=scratch, use_cpu=True, bf16=False)


def _check_lora(section: str, options: dict[str, Any], settings: Settings) -> None:
    if refused := sorted(options.keys() - _LORA_OPTIONS):
        raise RunError(
            f"{section}.{refused[0]} cannot be set; there are rank, alpha, dropout, {', '.join(_LORA_OPTIONS)}"
        )
    if options.get("init_lora_weights", True) not in (True, "gaussian"):
        raise RunError(f"{section}.init_lora_weights is true or gaussian; others do not start from a zero update")
    if options.get("use_dora"):
        model, engine = settings.model, settings.generate.engine
        if engine in ("vllm", "server") or (engine == "auto" and not model.quantize and find_spec("vllm")):
            raise RunError(f"{section}.use_dora: vLLM cannot run DoRA; set generate.engine=transformers")
        if model.quantize == "int8" or model.adapter_scale != 1 or model.lora_parameters:
            raise RunError(
                f"{section}.use_dora goes with none of model.quantize=int8, adapter_scale and lora_parameters"
            )
    from peft import LoraConfig

    _check_values(section, options, LoraConfig)


def _check_values(section: str, options: dict[str, Any], config: type, **others: Any) -> None:
    """These configs are dataclasses, which check some values but no types."""
    types = get_type_hints(config)
    for key, value in options.items():
        if key not in types:
            guesses = "".join(f"; did you mean {guess}?" for guess in get_close_matches(key, types, n=1))
            raise RunError(f"{section}.{key}: {config.__name__} has no such option{guesses}")
        try:
            TypeAdapter(types[key], config=ConfigDict(arbitrary_types_allowed=True)).validate_python(value, strict=True)
        except ValidationError as error:
            raise RunError(f"{section}.{key}={value!r}: {error.errors()[0]['msg']}") from None
    try:
        config(**others, **options)
    except (ValueError, TypeError, ImportError) as error:
        raise RunError(f"{section}: {first_line(error)}") from None
