"""Run each node of a prefix tree through a model once, in passes of bounded size."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache

from tts.scoring.attention import KernelFactory, PassLayout, tree_attention
from tts.scoring.prefix_tree import ROOT, PrefixTree, Spans
from tts.scoring.recurrent import ForkedStates, recurrent_layers

Read = tuple[int, tuple[int, ...]]  # a node, and the next tokens whose summed probability is wanted there
AroundPass = Callable[[PassLayout], AbstractContextManager[object]]

_SOFTMAX_ROWS = 256  # bounds the float32 copy of the logits


@dataclass(frozen=True)
class Prediction:
    """What follows a node."""

    logp: float  # of the read's tokens together
    greedy: int  # the likeliest of them, or of the vocabulary if the read names none


Predictions = dict[Read, Prediction]


class TreeRunner:
    """Owns a growing tree. Between passes it keeps only the keys and states that later nodes attend to."""

    def __init__(
        self, model: Any, kernels: KernelFactory, pass_tokens: int, around_pass: AroundPass | None = None
    ) -> None:
        self.tree = PrefixTree()
        self.done = 0  # nodes below this number have run, so they cannot be read any more
        self.pinned: set[int] = set()  # nodes that may get children after they have run
        self._model, self._kernels, self._pass_tokens = model, kernels, pass_tokens
        self._around_pass: AroundPass = around_pass or nullcontext
        self._cache = DynamicCache()  # without a config, so that no layer crops it to a window
        self._cached = torch.empty(0, dtype=torch.long)
        self._states, self.is_recurrent = ForkedStates(model), bool(recurrent_layers(model))

    def logps(self, pairs: Sequence[tuple[Sequence[int], Sequence[int]]]) -> list[list[float]]:
        """For each (context ids, target ids), the teacher-forced log-probability of each token of the target.

        Contexts are whole, from the prompt's first token. What the pairs share runs once, and what is still held
        from earlier calls does not run again: the stem and, without recurrent layers, the last pass and its contexts.
        """
        if not all(context for context, _ in pairs):
            raise ValueError("a target needs at least one token of context")
        held = self._continuable()
        # The context's last token predicts the target's first, so it has to run now.
        found = [self.tree.find(context[:-1]) for context, _ in pairs]
        reads = []
        for (context, target), nodes in zip(pairs, found, strict=True):
            known = max(index for index, node in enumerate(nodes) if node in held)
            path = self.tree.path(nodes[known], [*context[known:], *target[:-1]], reuse_from=self.done)
            reads.append([(node, (token,)) for node, token in zip(path[len(context) - known :], target, strict=False)])
        predictions = self.run([read for own in reads for read in own])
        return [[predictions[read].logp for read in own] for own in reads]

    def primed(self, stem: Sequence[int]) -> "TreeRunner":
        """A new runner that has run `stem`, and holds it for every sequence that begins with it."""
        runner = TreeRunner(self._model, self._kernels, self._pass_tokens)
        runner.tree = PrefixTree(stem)
        runner.run([])
        return runner

    def fork(self, around_pass: AroundPass | None = None) -> "TreeRunner":
        """A runner that goes on from here by itself. Keys and states are shared, since no pass writes into them."""
        forked = copy.copy(self)
        forked.tree, forked.pinned, forked._states = copy.deepcopy(self.tree), set(self.pinned), self._states.fork()
        forked._cache = copy.copy(self._cache)
        forked._cache.layers = [copy.copy(layer) for layer in self._cache.layers]
        forked._around_pass = around_pass or nullcontext
        return forked

    def run(self, reads: Sequence[Read]) -> Predictions:
        """Run the nodes added since the last call. Each read must be at one of them."""
        first, count = self.done, len(self.tree) - self.done
        if any(node < first for node, _ in reads):
            raise ValueError("a node can be read only in the call that runs it")
        if not count:
            return {}
        if not {parent for parent in self.tree.parents[first:] if parent < first} <= self._continuable():
            raise ValueError("a node that has run must be pinned beforehand to get children later")
        spans, last_uses = self.tree.spans(), self.tree.last_uses(self._kept())
        size = -(-count // -(-count // self._pass_tokens))  # equal passes, with no small one left over
        reads_by_pass = defaultdict(list)
        for read in dict.fromkeys(reads):
            reads_by_pass[(read[0] - first) // size].append(read)
        predictions: Predictions = {}
        with inference(self._model):
            for index, start in enumerate(range(first, len(self.tree), size)):
                self._forget(last_uses[self._cached] >= start, spans)
                nodes = range(start, min(start + size, len(self.tree)))
                predictions |= self._run_pass(nodes, spans, reads_by_pass[index])
        self.done = len(self.tree)
        return predictions

    def _kept(self) -> set[int]:
        return self.pinned | {len(self.tree.stem) - 1} if self.tree.stem else self.pinned

    def _continuable(self) -> set[int]:
        return {ROOT, *filter(self._states.can_continue, self._cached.tolist())}

    def _run_pass(self, nodes: range, spans: Spans, reads: list[Read]) -> Predictions:
        self._cached = torch.cat([self._cached, torch.arange(nodes.start, nodes.stop)])
        queries = spans[nodes.start : nodes.stop]
        read_nodes = sorted({node for node, _ in reads}) or [nodes.start]
        device = self._model.get_input_embeddings().weight.device
        device = torch.device("cpu") if device.type == "meta" else device  # offloaded weights move their inputs
        layout = PassLayout(self._cached[-len(nodes) :], self._cached, queries, spans[self._cached], self._kernels)
        with (
            tree_attention(self._model, layout),
            self._states.walking(self.tree, nodes, self._kept()),
            self._around_pass(layout),
        ):
            logits = self._model(
                input_ids=torch.tensor([self.tree.tokens[nodes.start : nodes.stop]], device=device),
                position_ids=queries.depth[None].long().to(device),
                cache=self._cache,
                use_cache=True,
                logits_to_keep=torch.tensor(read_nodes) - nodes.start,
            ).logits[0]
        return _read(logits, {node: row for row, node in enumerate(read_nodes)}, reads)

    def _forget(self, needed: torch.Tensor, spans: Spans) -> None:
        if needed.all():
            return
        kept = needed.nonzero()[:, 0]
        # In depth-first order each trunk is contiguous, which keeps the mask block-sparse.
        kept = kept[spans.enter[self._cached[kept]].argsort()]
        self._cached = self._cached[kept]
        layers: list[Any] = self._cache.layers
        for layer in layers:
            if layer.is_initialized:
                index = kept.to(layer.keys.device)
                layer.keys, layer.values = layer.keys.index_select(-2, index), layer.values.index_select(-2, index)


@contextmanager
def inference(model: torch.nn.Module) -> Iterator[None]:
    """No gradients and no dropout; afterwards every module is in the mode that it was in."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


def _read(logits: torch.Tensor, rows: dict[int, int], reads: list[Read]) -> Predictions:
    """Answer all of a pass's reads with one transfer from the device."""
    normalizers = torch.cat([chunk.float().logsumexp(dim=-1) for chunk in logits.split(_SOFTMAX_ROWS)])
    groups = defaultdict(list)  # all reads of a single token are one group, and the others go by their tokens
    for read in reads:
        groups[None if len(read[1]) == 1 else read[1]].append(read)
    results = [normalizers.sum().expand(1, 2)]
    for shared, group in groups.items():
        index = torch.tensor([rows[node] for node, _ in group], device=logits.device)
        if shared == ():
            logps, greedy = torch.full_like(normalizers[index], -torch.inf), logits.argmax(dim=-1)[index]
        else:
            tokens = index.new_tensor([shared] if shared else [own for _, own in group]).expand(len(group), -1)
            chosen = logits[index[:, None], tokens].float()
            logps = chosen.logsumexp(dim=-1) - normalizers[index]
            greedy = tokens.gather(1, chosen.argmax(dim=-1, keepdim=True))[:, 0]
        results.append(torch.stack([logps, greedy.float()], dim=1))  # float32 holds any token id exactly
    (total, _), *pairs = torch.cat(results).tolist()
    if not math.isfinite(total):
        raise FloatingPointError("the model gave logits that are not finite; try bfloat16 or float32")
    ordered = (read for group in groups.values() for read in group)
    return {read: Prediction(logp, int(token)) for read, (logp, token) in zip(ordered, pairs, strict=True)}
