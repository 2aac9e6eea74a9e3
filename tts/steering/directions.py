"""Directions in the residual stream: the mean state of one set of steps, minus that of another."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from tts.scoring.runner import inference
from tts.steering.residual import decoder_layers, rewriting
from tts.text.chat import ChatFormat
from tts.text.tokens import tokenize_response

FORMAT = 1

StepId = tuple[int, int]  # a trace's index, and a step's in it


@dataclass(frozen=True)
class Directions:
    """Named steering vectors for every layer of one model."""

    vectors: dict[str, torch.Tensor]  # each [layers, hidden]
    metadata: dict[str, Any]  # the model and settings that they came from

    def save(self, path: Path | str) -> None:
        """Write a safetensors file."""
        save_file(self.vectors, path, {"format": str(FORMAT), "metadata": json.dumps(self.metadata)})

    @classmethod
    def load(cls, path: Path | str) -> "Directions":
        """Read what `save` wrote; a file of another format is a ValueError."""
        with safe_open(path, "pt") as stored:
            header = stored.metadata() or {}
            if header.get("format") != str(FORMAT):
                raise ValueError(
                    f"{path} has format {header.get('format')}; this ttsprune reads directions of {FORMAT}"
                )
            return cls({name: stored.get_tensor(name) for name in stored.keys()}, json.loads(header["metadata"]))  # noqa: SIM118


def step_states(model: Any, chat: ChatFormat, question: str, response: str) -> torch.Tensor:
    """The residual stream at the last token of each step: [steps, layers, hidden]."""
    split = tokenize_response(chat, response)
    prompt = chat.encode(chat.prompt(question)) + split.opening_ids
    last_tokens = list(accumulate(map(len, split.step_ids), initial=len(prompt) - 1))[1:]
    ids = torch.tensor([prompt + [token for step in split.step_ids for token in step]], device=model.device)
    states = []

    def keep(hidden: torch.Tensor) -> torch.Tensor:
        states.append(hidden[0, last_tokens].float().cpu())
        return hidden

    with inference(model), ExitStack() as hooks:
        for layer in range(len(decoder_layers(model))):
            hooks.enter_context(rewriting(model, layer, keep))
        model(input_ids=ids, use_cache=False, logits_to_keep=1)
    return torch.stack(states, dim=1)


def difference_of_means(
    states: Iterable[torch.Tensor], contrasts: Mapping[str, Sequence[Collection[StepId]]]
) -> dict[str, torch.Tensor]:
    """For each named pair (high steps, low steps), the direction from low to high. `states` is read once."""
    terms = defaultdict(list)
    for name, (high, low) in contrasts.items():
        if not high or not low:
            raise ValueError(f"the direction {name} needs steps on both sides; it has {len(high)} and {len(low)}")
        for steps, weight in ((high, 1 / len(high)), (low, -1 / len(low))):
            for trace, step in steps:
                terms[trace].append((name, step, weight))
    sums: dict[str, torch.Tensor] = {}
    for trace, state in enumerate(states):
        for name, step, weight in terms[trace]:
            sums[name] = sums.get(name, 0) + weight * state[step].double()
    return {name: total.float() for name, total in sums.items()}
