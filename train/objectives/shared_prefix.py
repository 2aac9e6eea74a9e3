"""Train a micro-batch as one sequence, in which the start that its prompts share runs once."""

import os
from collections.abc import Callable
from typing import Any

import torch

from train.errors import RunError

IGNORED = -100

Rows = list[dict[str, list[int]]]


def share_prefixes(network: Any) -> Callable[[Rows], dict[str, torch.Tensor]]:
    """Make `network` read packed rows, and return the collator that packs them."""
    config = network.config.get_text_config()
    full = set(getattr(config, "layer_types", None) or ["full_attention"]) == {"full_attention"}
    if not full or getattr(config, "sliding_window", None) or config._attn_implementation != "sdpa":
        raise RunError("sft.share_prefix needs full attention in every layer, by sdpa; set it to false")
    # By a hook, because the trainer counts its tokens from any mask that the collator gives it.
    network.get_decoder().register_forward_pre_hook(_add_mask, with_kwargs=True)
    return _pack


def _pack(rows: Rows) -> dict[str, torch.Tensor]:
    # A prompt's last token predicts the response's first, so each row keeps its own.
    prompts = [row["input_ids"][: row["labels"].count(IGNORED) - 1] for row in rows]
    starts = [0, *[len(os.path.commonprefix(prompts))] * (len(rows) - 1)]  # noqa: RUF071
    placed = [row | {"position_ids": list(range(len(row["labels"])))} for row in rows]
    return {
        key: torch.tensor([[value for row, start in zip(placed, starts, strict=True) for value in row[key][start:]]])
        for key in placed[0]
    }


def _add_mask(_: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    positions = options["position_ids"][0]
    restarts = positions.diff(prepend=positions[:1] - 1) != 1
    row, index = restarts.cumsum(dim=0), torch.arange(len(positions), device=positions.device)
    shared = index < (positions[restarts][0] if restarts.any() else 0)
    mask = (index[:, None] >= index) & ((row[:, None] == row) | shared)
    return arguments, options | {"attention_mask": mask[None, None]}
