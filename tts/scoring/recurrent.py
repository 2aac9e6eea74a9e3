"""Run recurrent layers (Mamba-2, gated delta rule) over a packed tree.

They ignore masks, so each one walks the tree's unbranched runs and forks its state where the tree forks.
Every other layer still sees the whole pass at once.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers.cache_utils import Cache, LinearAttentionLayer

from tts.scoring.mixers import mixing, replacing_forward
from tts.scoring.prefix_tree import ROOT, PrefixTree

# Runs in one call. Each holds copies of the layer's state, 2 MiB in a real model, which should fit a CPU's cache.
CPU_BATCH, GPU_BATCH = 4, 32

State = tuple[torch.Tensor, torch.Tensor]  # the convolution's last inputs, and the recurrence


@dataclass(frozen=True)
class Batch:
    """Runs that one call handles. Runs whose end state is needed have equal lengths; the others are padded."""

    parents: list[int]
    ends: list[int]  # empty if nothing continues these runs
    rows: torch.Tensor  # [runs, longest], positions in the pass
    real: torch.Tensor  # false at padding


def recurrent_layers(model: torch.nn.Module) -> list[Any]:
    """The model's Mamba and delta-rule mixers."""
    return [module for module in model.modules() if "conv1d" in module._modules and hasattr(module, "layer_idx")]


class ForkedStates:
    """Each recurrent layer's state at the nodes that a later pass continues."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._states: dict[Any, dict[int, State]] = {layer: {} for layer in recurrent_layers(model)}
        self._batch_size = GPU_BATCH if any(weight.is_cuda for weight in model.parameters()) else CPU_BATCH

    def fork(self) -> "ForkedStates":
        """The same states, for another tree to continue."""
        forked = copy.copy(self)
        forked._states = {layer: dict(states) for layer, states in self._states.items()}
        return forked

    def can_continue(self, node: int) -> bool:
        """Whether every recurrent layer, if there is any, has its state at `node`."""
        return all(node in states for states in self._states.values())

    @contextmanager
    def walking(self, tree: PrefixTree, nodes: range, pinned: Collection[int]) -> Iterator[None]:
        """Make the recurrent layers treat their input as the tree's `nodes`."""
        if not self._states:
            yield
            return
        later = {*pinned, *tree.parents[nodes.stop :]}
        batches = _plan(tree, nodes, later, self._batch_size)
        with ExitStack() as replaced:
            for layer in self._states:
                replaced.enter_context(replacing_forward(layer, partial(self._walk, layer, batches, later)))
            yield

    def _walk(
        self,
        layer: Any,
        batches: list[Batch],
        later: set[int],
        forward: Callable[..., torch.Tensor],
        hidden_states: torch.Tensor,
        **_: Any,
    ) -> torch.Tensor:
        states = self._states[layer]
        outputs = []
        with mixing(layer, forward, hidden_states) as mix:
            for batch in batches:
                memory = LinearAttentionLayer()
                if batch.parents[0] != ROOT:
                    conv, recurrence = zip(*(states[parent] for parent in batch.parents), strict=True)
                    memory.update_conv_state(torch.stack(conv))
                    memory.update_recurrent_state(torch.stack(recurrence))
                outputs.append(mix(batch.rows, Cache(layers=[memory] * (layer.layer_idx + 1)))[batch.real])
                for row, end in enumerate(batch.ends):
                    states[end] = memory.conv_states[0][row], memory.recurrent_states[0][row]
        self._states[layer] = {node: state for node, state in states.items() if node in later}
        order = torch.cat([batch.rows[batch.real] for batch in batches]).argsort()
        mixed = torch.cat(outputs)[order][None]
        return layer.out_proj(mixed) if hasattr(layer, "out_proj") else mixed


def _plan(tree: PrefixTree, nodes: range, later: set[int], size: int) -> list[Batch]:
    """Cut the pass into runs, and batch them so that each comes after the run that it continues."""
    forks = later | {tree.parents[node] for node in nodes if tree.parents[node] != node - 1}
    starts = [n for n in nodes if n == nodes.start or tree.parents[n] != n - 1 or n - 1 in forks]
    levels: dict[int, int] = {}
    groups: dict[tuple[float, bool, int], list[range]] = defaultdict(list)
    for run in map(range, starts, [*starts[1:], nodes.stop]):
        parent = tree.parents[run.start]
        if run[-1] in forks:
            levels[run[-1]] = levels.get(parent, 0) + 1
            groups[levels[run[-1]], parent == ROOT, len(run)].append(run)
        else:
            groups[torch.inf, parent == ROOT, len(run).bit_length()].append(run)
    batches = []
    for _, group in sorted(groups.items()):
        group.sort(key=len)
        for first in range(0, len(group), size):
            runs = group[first : first + size]
            begin, last = torch.tensor([(run[0], run[-1]) for run in runs]).T[..., None] - nodes.start
            rows = begin + torch.arange(len(runs[-1]))
            ends = [run[-1] for run in runs if run[-1] in forks]
            batches.append(Batch([tree.parents[run.start] for run in runs], ends, rows.minimum(last), rows <= last))
    return batches
