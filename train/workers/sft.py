"""Fine-tune a LoRA adapter with TRL's SFTTrainer."""

from typing import Any

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from train.models.loading import load_chat, load_weights
from train.objectives.distributed import trainer_options
from train.objectives.loop import schedule, train_and_save
from train.objectives.lora import lora_config
from train.runtime.store import ROWS, Row, read_jsonl
from train.runtime.worker import Job

IGNORED = -100


def work(job: Job) -> None:
    trainer = build_trainer(job)
    train_and_save(job, trainer)


def build_trainer(job: Job) -> Any:
    settings, sft = job.settings, job.settings.sft
    rows = read_jsonl(settings.out / job.arguments["dataset"] / ROWS)
    # Before the model: under ZeRO-3 this is what makes the weights load already partitioned.
    config = SFTConfig(
        **trainer_options(job, sft.batch_size, sft.micro_batch_size),
        max_steps=job.arguments["steps"],
        learning_rate=sft.learning_rate,
        lr_scheduler_type=sft.schedule,
        warmup_steps=int(sft.warmup * job.arguments["steps"]),
        activation_checkpointing=sft.activation_checkpointing,
        save_steps=sft.checkpoint_steps,
        train_sampling_strategy="sequential",
        max_length=None,  # the default would cut every row at 1,024 tokens
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    order = schedule([len(row["input_ids"]) for row in rows], job.arguments["steps"], sft.batch_size, settings.seed)
    model = load_weights(settings.model)
    return SFTTrainer(
        model=model,
        args=config,
        train_dataset=Dataset.from_list([_labelled(row) for row in rows]).select(order),
        processing_class=load_chat(settings.model).tokenizer,
        peft_config=lora_config(model, settings.model, sft.lora),
    )


def _labelled(row: Row) -> Row:
    ids, start = row["input_ids"], row["prompt_tokens"]
    return {"input_ids": ids, "labels": [IGNORED] * start + ids[start:]}
