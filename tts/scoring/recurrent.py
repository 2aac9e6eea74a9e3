"""Run recurrent layers (Mamba-2, gated delta rule) over a packed tree.

They ignore masks, so each one walks unbranched paths of the tree, in batches, from states that it keeps at forks.
Every other layer still sees the whole pass at once.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers.cache_utils import Cache, LinearAttentionLayer

from tts.scoring.mixers import mixing, replacing_forward
from tts.scoring.prefix_tree import ROOT, PrefixTree


@dataclass(frozen=True)
class Limits:
    """How a pass is cut into calls of a mixer."""

    runs: int  # in one call; each holds copies of the layer's state, 2 MiB in a real model
    tokens: int  # in one call, with padding, unless one run is longer
    replay: int  # a branch repeats up to this many tokens before it, so that its fork needs no state of its own


# A CPU is bound by arithmetic and its cache. A GPU is bound by launches, and each state that is kept costs a call.
ON_CPU, ON_GPU = Limits(runs=4, tokens=16384, replay=0), Limits(runs=128, tokens=16384, replay=384)

State = tuple[torch.Tensor, torch.Tensor]  # the convolution's last inputs, and the recurrence


@dataclass(frozen=True)
class Batch:
    """Runs that one call handles. Runs whose end state is needed have equal lengths; the others are padded."""

    parents: list[int]
    ends: list[int]  # empty if nothing continues these runs
    rows: torch.Tensor  # [runs, longest], positions in the pass
    new: torch.Tensor  # indices into the flattened rows, of the positions that no earlier run gave


def recurrent_layers(model: torch.nn.Module) -> list[Any]:
    """The model's Mamba and delta-rule mixers."""
    return [module for module in model.modules() if "conv1d" in module._modules and hasattr(module, "layer_idx")]


class ForkedStates:
    """Each recurrent layer's state at the nodes that a later pass continues."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._states: dict[Any, dict[int, State]] = {layer: {} for layer in recurrent_layers(model)}
        self._limits = ON_GPU if any(weight.is_cuda for weight in model.parameters()) else ON_CPU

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
        batches = _plan(tree, nodes, later, self._limits)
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
                cache = Cache(layers=[memory] * (layer.layer_idx + 1))
                outputs.append(mix(batch.rows, cache).flatten(0, 1)[batch.new])
                for row, end in enumerate(batch.ends):
                    states[end] = memory.conv_states[0][row], memory.recurrent_states[0][row]
        self._states[layer] = {node: state for node, state in states.items() if node in later}
        order = torch.cat([batch.rows.flatten()[batch.new] for batch in batches]).argsort()
        mixed = torch.cat(outputs)[order][None]
        return layer.out_proj(mixed) if hasattr(layer, "out_proj") else mixed


class _Run(NamedTuple):
    origin: int  # the node whose state it starts from
    nodes: list[int]


def _plan(tree: PrefixTree, nodes: range, later: set[int], limits: Limits) -> list[Batch]:
    """Cut the pass into runs, and batch them so that each comes after the run that it continues."""
    forks = later | {tree.parents[node] for node in nodes if tree.parents[node] != node - 1}
    starts = [n for n in nodes if n == nodes.start or tree.parents[n] != n - 1 or n - 1 in forks]
    replayed: dict[int, _Run] = {}  # by fork: what its branches repeat
    levels: dict[int, int] = {}  # by fork that keeps its state: how many calls lead to it
    groups: dict[tuple[float, bool, int], list[_Run]] = defaultdict(list)
    for start, stop in pairwise([*starts, nodes.stop]):
        before, end = replayed.get(tree.parents[start], _Run(tree.parents[start], [])), stop - 1
        run = _Run(before.origin, [*before.nodes, *range(start, stop)])
        if end not in forks:
            groups[torch.inf, run.origin == ROOT, max(len(run.nodes), limits.replay).bit_length()].append(run)
        elif end in later or len(run.nodes) >= limits.replay:
            levels[end] = levels.get(run.origin, 0) + 1
            groups[levels[end], run.origin == ROOT, len(run.nodes)].append(run)
        else:
            replayed[end] = run
    batches, given = [], np.zeros(len(nodes), dtype=bool)
    for _, waiting in sorted(groups.items()):
        waiting.sort(key=lambda run: -len(run.nodes))
        while waiting:
            longest = len(waiting[0].nodes)
            size = max(1, min(limits.runs, limits.tokens // longest))
            runs, waiting = waiting[:size], waiting[size:]
            rows = np.array([run.nodes + run.nodes[-1:] * (longest - len(run.nodes)) for run in runs]) - nodes.start
            positions, firsts = np.unique(rows, return_index=True)  # padding repeats a position, so it is never first
            new, given[positions] = firsts[~given[positions]], True
            ends = [run.nodes[-1] for run in runs if run.nodes[-1] in levels]
            batches.append(Batch([run.origin for run in runs], ends, torch.from_numpy(rows), torch.from_numpy(new)))
    return batches
