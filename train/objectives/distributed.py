"""Turn the launch settings into Trainer's and DeepSpeed's."""

import warnings
from typing import Any

import torch
from trl.trainer import utils as trl_utils

from train.config.settings import Launch
from train.runtime.worker import Job


def trainer_options(job: Job, batch_size: int, micro_batch_size: int) -> dict[str, Any]:
    """Join the process group, and return the TRL options for this launch. `batch_size` counts all processes."""
    launch, on_cpu = job.settings.launch, not torch.cuda.is_available()
    per_process = batch_size // job.world_size
    micro = max(size for size in range(1, micro_batch_size + 1) if per_process % size == 0)
    # DeepSpeed's optimiser state is stored by rank, so only the same layout can resume from it.
    layout = f"{launch.strategy}x{job.world_size}" if launch.uses_deepspeed else "plain"
    options: dict[str, Any] = {
        "output_dir": str(job.folder / "checkpoints" / layout),
        "per_device_train_batch_size": micro,
        "gradient_accumulation_steps": per_process // micro,
        "seed": job.settings.seed,
        "use_cpu": on_cpu,
        "bf16": job.policy.dtype == "bfloat16",
        "save_total_limit": 2,  # the newest may be torn
        "logging_steps": 1,
        "report_to": "none",  # the command logs, once for all ranks
        "disable_tqdm": True,
        "pad_to_multiple_of": None,  # TRL pads for cuDNN's attention, which we switch off
    }
    if on_cpu:
        project_labelled_tokens_only()
    if launch.uses_deepspeed:
        _start_deepspeed(on_cpu)
        options["deepspeed"] = deepspeed_config(launch, on_cpu)
    elif launch.strategy == "ddp":
        options |= {"ddp_backend": "gloo" if on_cpu else "nccl", "ddp_find_unused_parameters": False}
    return options


def project_labelled_tokens_only() -> None:
    """Make TRL's output head skip prompts and padding on a CPU, as on a GPU. It has no public switch for this."""
    trl_utils._use_triton = lambda _: True


def deepspeed_config(launch: Launch, on_cpu: bool) -> dict[str, Any]:
    """ZeRO's settings. Trainer fills in each "auto"."""
    zero: dict[str, Any] = {"stage": 2, "overlap_comm": not on_cpu, "reduce_bucket_size": "auto"}
    if launch.strategy == "zero3":
        zero |= {
            "stage": 3,
            "stage3_prefetch_bucket_size": "auto",
            "stage3_param_persistence_threshold": "auto",
            "stage3_gather_16bit_weights_on_model_save": True,  # the adapter's only; without it the file is empty
        }
    if launch.offload:
        offloaded = ["offload_optimizer", "offload_param"] if launch.strategy == "zero3" else ["offload_optimizer"]
        zero |= {key: {"device": "cpu", "pin_memory": not on_cpu} for key in offloaded}
    from_trainer = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
    return {
        **dict.fromkeys([*from_trainer, "gradient_clipping"], "auto"),
        "zero_optimization": zero,
        "bf16": {"enabled": "auto"},
        # An adapter is small, so torch's AdamW does; DeepSpeed's own would need a compiler.
        "zero_force_ds_cpu_optimizer": False,
    }


def _start_deepspeed(on_cpu: bool) -> None:
    import deepspeed

    # DeepSpeed calls these by their old names, and ZeRO-3 would say so for every weight.
    renamed = r"`torch\.distributed\.(all_gather_into_tensor|reduce_scatter_tensor)` is deprecated"
    warnings.filterwarnings("ignore", renamed, FutureWarning)
    if on_cpu:  # this optional op would compile for minutes
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed("gloo" if on_cpu else "nccl")
