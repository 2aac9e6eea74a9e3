"""What every objective on training rows gives its TRL trainer."""

from typing import Any

from train.models.adapters import load_adapter
from train.models.loading import load_weights
from train.objectives.distributed import trainer_options
from train.objectives.lora import lora_config
from train.objectives.padding import drop_padding_masks
from train.objectives.shared_prefix import share_prefixes
from train.runtime.worker import Job


def config_arguments(job: Job) -> dict[str, Any]:
    """Arguments for a TRL config. Build it before the model: under ZeRO-3 it makes the weights load partitioned."""
    sft, steps = job.settings.sft, job.arguments["steps"]
    ours = trainer_options(job, sft.batch_size, sft.micro_batch_size) | {
        "max_steps": steps,
        "learning_rate": sft.learning_rate,
        "lr_scheduler_type": sft.schedule,
        "warmup_steps": int(sft.warmup * steps),
        "activation_checkpointing": sft.activation_checkpointing,
        "save_steps": sft.checkpoint_steps,
        "train_sampling_strategy": "sequential",
        "max_length": None,  # the default would cut every row at 1,024 tokens
        "router_aux_loss_coef": sft.router_loss,  # the default is the checkpoint's, which is 0.9 for gpt-oss
    }
    return ours | sft.trainer


def model_arguments(job: Job) -> dict[str, Any]:
    """Arguments for a TRL trainer: the model with a new adapter, or in a later round with the adapter so far."""
    model, network = job.settings.model, load_weights(job.policy, trainable=True)
    if job.settings.sft.share_prefix:
        share_prefixes(network)
    else:
        drop_padding_masks(network)
    return {
        "model": load_adapter(network, model.adapter, trainable=True) if model.adapter else network,
        "peft_config": None if model.adapter else lora_config(network, model, job.settings.sft.lora),
        "processing_class": job.policy.chat.tokenizer,
    }
