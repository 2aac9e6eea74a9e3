"""Ask for the answer after one step under many interventions, while the context before it runs only once.

Each intervention is a branch of its own in the scorer's prefix tree, so this works for every model that it scores.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch

from tts.scoring.attention import NO_WINDOW, AttentionWeights, PassLayout
from tts.scoring.prefix_tree import ROOT, visible
from tts.scoring.scorer import Scorer
from tts.steering.residual import rewriting


@dataclass(frozen=True)
class Intervention:
    """What is done to the step's tokens at one layer. With neither field set, nothing."""

    layer: int = 0
    vector: torch.Tensor | None = None  # added to their residual stream
    attention_scale: float | None = None  # multiplies the attention that they get, which is then normalised again


@dataclass
class Outcome:
    """What the model did under one intervention."""

    answer: str | None = None
    # For each attention layer, the share that the step gets from the cue's last token, averaged over heads.
    attention: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class _Branch:
    intervention: Intervention
    step: range  # its nodes
    cue_end: int
    outcome: Outcome


def try_interventions(
    scorer: Scorer, context: list[int], step: list[int], interventions: Sequence[Intervention], draft: str | None
) -> list[Outcome]:
    """The greedy early-exit answer after `context` and `step` under each intervention. `draft` is a likely one."""
    branches: list[_Branch] = []
    runner = scorer.new_runner(partial(_intervening, scorer.model, branches))
    tree = runner.tree
    fork = tree.extend(ROOT, context)
    for intervention in interventions:
        nodes = tree.path(fork, step + scorer.cue_ids, reuse_from=len(tree))[1:]
        branches.append(_Branch(intervention, range(nodes[0], nodes[0] + len(step)), nodes[-1], Outcome()))
    tips = [branch.step[-1] for branch in branches]
    for branch, answer in zip(branches, scorer.early_exits(runner, tips, [draft] * len(tips)), strict=True):
        branch.outcome.answer = answer
    return [branch.outcome for branch in branches]


@contextmanager
def _intervening(model: torch.nn.Module, branches: list[_Branch], layout: PassLayout) -> Iterator[None]:
    additions = defaultdict(list)
    for branch in branches:
        if branch.intervention.vector is not None:
            additions[branch.intervention.layer].append((_among(layout.nodes, branch.step), branch.intervention.vector))
    layout.adjust = partial(_adjust_attention, branches, layout)
    with ExitStack() as hooks:
        for layer, pairs in additions.items():
            hooks.enter_context(rewriting(model, layer, partial(_add, pairs)))
        yield


def _add(pairs: list[tuple[torch.Tensor, torch.Tensor]], hidden: torch.Tensor) -> torch.Tensor:
    for rows, vector in pairs:
        hidden[0, rows] += vector.to(hidden)
    return hidden


def _adjust_attention(
    branches: list[_Branch], layout: PassLayout, layer: int, output: torch.Tensor, weights: AttentionWeights
) -> None:
    # Only a branch's own queries see its keys, so one bias for each key serves all branches.
    bias = torch.zeros(len(layout.keys))
    for branch in branches:
        scale = branch.intervention.attention_scale
        if scale is not None and branch.intervention.layer == layer:
            bias[_among(layout.key_nodes, branch.step)] = math.log(scale) if scale else -math.inf
    if bias.any():
        affected = visible(layout.queries, layout.keys[bias != 0], NO_WINDOW).any(dim=1).nonzero()[:, 0]
        for rows in affected.split(64):
            output[:, rows] = weights.attend(rows, bias)
    first = int(layout.nodes[0])
    watched = [branch for branch in branches if first <= branch.cue_end < first + len(layout.nodes)]
    if watched:
        shares = weights.of(torch.tensor([branch.cue_end - first for branch in watched]), bias)[0].mean(dim=0).cpu()
        for branch, row in zip(watched, shares, strict=True):
            branch.outcome.attention[layer] = row[_among(layout.key_nodes, branch.step)].sum().item()


def _among(nodes: torch.Tensor, span: range) -> torch.Tensor:
    return (span.start <= nodes) & (nodes < span.stop)
