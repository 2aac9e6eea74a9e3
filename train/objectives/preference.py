"""Prefer each pruned response to the full one that it came from, with TRL's DPOTrainer."""

from typing import Any

from datasets import Dataset
from trl import DPOConfig, DPOTrainer

from train.errors import RunError
from train.objectives.arguments import config_arguments, model_arguments
from train.rows import TrainingRow
from train.runtime.worker import Job


class _Trainer(DPOTrainer):
    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset  # TRL would render the rows with the template, which may strip their reasoning


def trainer(job: Job, rows: list[TrainingRow]) -> Any:
    chat, options, sft = job.policy.chat, job.settings.objective.options, job.settings.sft
    if all(row.response == row.original for row in rows):
        raise RunError("objective=preference has nothing to prefer: the method left every response as it was")
    pairs = []
    for row in rows:
        prompt, full = row.input_ids[: row.prompt_tokens], chat.encode(chat.completion(row.original))
        # Only a response that ended gets an end token. The full one is what is pushed down, so its start will do.
        ended = [] if chat.is_thinking(row.original) else [chat.end_token_id]
        rejected = [*full, *ended][: min(sft.max_length, job.policy.context_length) - len(prompt)]
        pairs.append({"prompt_ids": prompt, "chosen_ids": row.input_ids[len(prompt) :], "rejected_ids": rejected})
    losses = {"loss_type": ["sigmoid", "sft"], "loss_weights": [1.0, options["sft_weight"]]}
    config = DPOConfig(**config_arguments(job), beta=options["beta"], **losses)
    return _Trainer(**model_arguments(job), args=config, train_dataset=Dataset.from_list(pairs))
