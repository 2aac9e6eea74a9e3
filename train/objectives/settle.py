"""Teach where to close the thinking, and hold every other prediction to the model that training starts from."""

import random
from dataclasses import replace
from typing import Any

import torch
from datasets import Dataset
from torch.nn.functional import binary_cross_entropy_with_logits, kl_div
from trl import SFTConfig, SFTTrainer
from trl.trainer.utils import use_adapter

from train.methods.settle import closing_token
from train.objectives.arguments import config_arguments, model_arguments
from train.rows import TrainingRow
from train.runtime.worker import Job

ANCHORS = 512  # positions of a row that estimate its mean KL; each needs the whole vocabulary's logits


def trainer(job: Job, rows: list[TrainingRow]) -> Any:
    options, closing = job.settings.objective.options, closing_token(job.policy.chat)
    start = "ref" if job.settings.model.adapter else None

    class Trainer(SFTTrainer):
        def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
            ids, stops, anchors = inputs["input_ids"][None], inputs["stops"].float(), inputs["anchors"].long()
            row = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}
            row["logits_to_keep"], sizes = torch.cat([inputs["decisions"].long(), anchors]), [len(stops), len(anchors)]
            with torch.no_grad(), use_adapter(self.model, start):
                was_deciding, before = self.model(**row).logits[0].float().split(sizes)
            deciding, after = model(**row).logits[0].float().split(sizes)
            rest = torch.arange(deciding.shape[1], device=ids.device) != closing
            others = deciding[:, rest]
            odds = deciding[:, closing] - others.logsumexp(-1)
            weights = torch.where(stops.bool(), options["stop_weight"], 1.0)
            decision = binary_cross_entropy_with_logits(odds, stops, weights, reduction="sum")
            # Ending the whole response would also count as going on, unless the other tokens keep their shares.
            drift = _mean_kl(before, after) + _mean_kl(was_deciding[:, rest], others)
            self._metrics["train"]["kl"].append(self.accelerator.gather(drift.detach()).mean().item())
            return decision / max(1, len(stops)) + options["kl_weight"] * drift

    # One row in a pass, since the rows of a batch would have to keep the same positions.
    config = SFTConfig(
        **config_arguments(job, micro_batch_size=1),
        dataset_kwargs={"skip_prepare_dataset": True},
        remove_unused_columns=False,
    )
    rng, arguments = random.Random(job.settings.seed), model_arguments(job)
    if start:
        _keep_a_copy(arguments["model"], start)
    dataset = Dataset.from_list([_positions(row, rng) for row in rows])
    return Trainer(**arguments, args=config, train_dataset=dataset, data_collator=_as_tensors)


def _mean_kl(before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    return kl_div(after.log_softmax(-1), before.log_softmax(-1), reduction="sum", log_target=True) / max(1, len(after))


def _positions(row: TrainingRow, rng: random.Random) -> dict[str, list[int]]:
    """A prediction is read at the token before it, so the response's first is read at the prompt's last."""
    first = row.prompt_tokens - 1
    decisions = [first + count for count in (*row.go_on, *row.stop)]
    others = sorted(set(range(first, len(row.input_ids) - 1)).difference(decisions))
    return {
        "input_ids": row.input_ids,
        "decisions": decisions,
        "stops": [0] * len(row.go_on) + [1] * len(row.stop),
        "anchors": rng.sample(others, min(ANCHORS, len(others))),
    }


def _as_tensors(batch: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
    [row] = batch
    return {name: torch.tensor(values) for name, values in row.items()}


def _keep_a_copy(model: Any, name: str) -> None:
    from peft import get_peft_model_state_dict, set_peft_model_state_dict

    model.add_adapter(name, replace(model.peft_config["default"], lora_dropout=0.0, inference_mode=True))
    set_peft_model_state_dict(model, get_peft_model_state_dict(model), name)
