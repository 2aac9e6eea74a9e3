"""Supervised fine-tuning, with TRL's SFTTrainer."""

from typing import Any

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from train.objectives.arguments import config_arguments, model_arguments
from train.rows import TrainingRow
from train.runtime.worker import Job

IGNORED = -100


def trainer(job: Job, rows: list[TrainingRow]) -> Any:
    config = SFTConfig(**config_arguments(job), dataset_kwargs={"skip_prepare_dataset": True})
    labels = [[IGNORED] * row.prompt_tokens + row.input_ids[row.prompt_tokens :] for row in rows]
    dataset = Dataset.from_dict({"input_ids": [row.input_ids for row in rows], "labels": labels})
    return SFTTrainer(**model_arguments(job), args=config, train_dataset=dataset)
