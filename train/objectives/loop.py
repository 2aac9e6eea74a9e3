"""Run a trainer from its last whole checkpoint to a checked adapter."""

import random
import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, TrainerCallback

from train.export.files import use_ordinary_modes
from train.models.int8 import count_quantized
from train.objectives.lora import check_adapter
from train.runtime.shards import progress
from train.runtime.worker import Job
from train.store.files import write_json, write_jsonl

_WHOLE = "whole"


def schedule(lengths: list[int], steps: int, batch_size: int, seed: int) -> list[int]:
    """The rows of every global batch, in order: shuffled epochs, one after another.

    Trainer pads an epoch's last batch to the process count, which would make the adapter depend on that count.
    """
    rng = random.Random(seed)
    order: list[int] = []
    while len(order) < steps * batch_size:
        order += rng.sample(range(len(lengths)), len(lengths))
    batches = (order[step * batch_size : (step + 1) * batch_size] for step in range(steps))
    return [row for batch in batches for row in sorted(batch, key=lengths.__getitem__)]  # sorted, to pad less


def train_and_save(job: Job, trainer: Any) -> None:
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_Recorder(job, trainer))
    checkpoints = [marker.parent for marker in Path(trainer.args.output_dir).glob(f"checkpoint-*/{_WHOLE}")]
    latest = max(checkpoints, key=lambda folder: int(folder.name.partition("-")[2]), default=None)
    trainer.train(resume_from_checkpoint=str(latest) if latest else None)
    adapter = job.folder / "adapter"
    trainer.save_model(str(adapter))
    trainer.accelerator.wait_for_everyone()
    if job.rank == 0:
        (adapter / "training_args.bin").unlink(missing_ok=True)  # a pickle, of no use to an adapter
        (adapter / "README.md").unlink(missing_ok=True)  # PEFT's empty form
        job.policy.chat.tokenizer.save_pretrained(adapter)  # the trainer's may be a changed copy
        use_ordinary_modes(adapter)
        shutil.rmtree(adapter / "ref", ignore_errors=True)  # TRL's frozen copy of the adapter that it started from
        check_adapter(adapter)
        write_json(job.folder / "training.json", _facts(job, trainer, latest))
        shutil.rmtree(job.folder / "checkpoints", ignore_errors=True)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def _facts(job: Job, trainer: Any, resumed_from: Path | None) -> dict[str, Any]:
    """What really ran, read from the objects and not from the settings."""
    total = trainer.model.get_nb_trainable_parameters()[1] + count_quantized(trainer.model)
    partitioned = [weight for weight in trainer.model.parameters() if hasattr(weight, "ds_tensor")]
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return {
        "engine": type(trainer.model_wrapped).__name__,
        "zero_stage": int(trainer.deepspeed.zero_optimization_stage()) if trainer.is_deepspeed_enabled else None,
        "processes": job.world_size,
        "parameters": total,
        "parameters_on_rank_0": total - sum(weight.ds_numel - weight.ds_tensor.numel() for weight in partitioned),
        "steps": trainer.state.global_step,
        "resumed_from": resumed_from and resumed_from.name,
        "first_loss": losses[0],
        "last_loss": losses[-1],
    }


class _Recorder(TrainerCallback):
    """Shows progress, keeps log.jsonl for the command to follow, and marks checkpoints once they are whole."""

    def __init__(self, job: Job, trainer: Any) -> None:
        self._job, self._trainer = job, trainer

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar = progress(self._job, state.max_steps, initial=state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" in logs and self._job.rank == 0:
            self._bar.set_postfix(loss=f"{logs['loss']:.3f}", refresh=False)
            self._bar.update()
            write_jsonl(self._job.folder / "log.jsonl", (entry for entry in state.log_history if "loss" in entry))

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer.accelerator.wait_for_everyone()
        if self._job.rank == 0:
            (Path(args.output_dir) / f"checkpoint-{state.global_step}" / _WHOLE).touch()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()
