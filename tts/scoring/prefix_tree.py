"""A prefix tree of tokens, and the rule that says which of its nodes attend to which."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch

ROOT = -1


class PrefixTree:
    """Token sequences with their common prefixes stored once. Nodes are numbered, and run, as they are added.

    The `stem` is shared only by sequences that begin with all of it, so nothing forks inside it.
    """

    def __init__(self, stem: Sequence[int] = ()) -> None:
        self.stem, self.tokens = list(stem), list(stem)
        self.parents = list(range(ROOT, len(stem) - 1))
        self.depths = list(range(len(stem)))
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def path(self, node: int, tokens: Sequence[int], reuse_from: int = 0) -> list[int]:
        """Add `tokens` below `node`, sharing nodes numbered `reuse_from` and up. Returns `node` and theirs."""
        nodes = self.along_stem(tokens) if node == ROOT and not reuse_from else [node]
        node = nodes[-1]
        for token in tokens[len(nodes) - 1 :]:
            child = self._children.get((node, token), ROOT)
            if child < reuse_from:
                child = self._children[node, token] = len(self.tokens)
                self.tokens.append(token)
                self.parents.append(node)
                self.depths.append(0 if node == ROOT else self.depths[node] + 1)
            node = child
            nodes.append(node)
        return nodes

    def extend(self, node: int, tokens: Sequence[int]) -> int:
        """Add `tokens` below `node`, and return the last node."""
        return self.path(node, tokens)[-1]

    def child(self, node: int, token: int) -> int | None:
        """The newest node for `token` below `node`."""
        return self._children.get((node, token))

    def find(self, tokens: Sequence[int]) -> list[int]:
        """ROOT and the nodes of `tokens`, as far as the tree holds them."""
        nodes = self.along_stem(tokens)
        for token in tokens[len(nodes) - 1 :]:
            if (child := self.child(nodes[-1], token)) is None:
                break
            nodes.append(child)
        return nodes

    def along_stem(self, tokens: Sequence[int]) -> list[int]:
        """ROOT, and the stem's nodes if `tokens` begin with all of it."""
        return list(range(ROOT, len(self.stem))) if list(tokens[: len(self.stem)]) == self.stem else [ROOT]

    def spans(self) -> "Spans":
        """Every node's place in the tree, from which masks follow."""
        sizes = [1] * (len(self) + 1)  # the last entry is ROOT's
        for node in reversed(range(len(self))):
            sizes[self.parents[node]] += sizes[node]
        enter, free = [], [0] * (len(self) + 1)
        for node, parent in enumerate(self.parents):
            enter.append(free[parent])
            free[node] = free[parent] + 1
            free[parent] += sizes[node]
        columns = torch.tensor([enter, sizes[:-1], self.depths], dtype=torch.int32)
        return Spans(columns[0], columns[0] + columns[1], columns[2])

    def last_uses(self, pinned: Collection[int]) -> torch.Tensor:
        """For each node, the last node that attends to it; past the end for pinned nodes and their ancestors."""
        last = [*range(len(self)), 0]
        for node in pinned:
            last[node] = len(self)
        for node in reversed(range(len(self))):
            last[self.parents[node]] = max(last[self.parents[node]], last[node])
        return torch.tensor(last[:-1])


@dataclass(frozen=True)
class Spans:
    """Depth-first entry and exit numbers: node k is q or an ancestor of q when enter[k] <= enter[q] < exit[k]."""

    enter: torch.Tensor
    exit: torch.Tensor
    depth: torch.Tensor  # the position that the token has in each sequence through it

    def __len__(self) -> int:
        return len(self.enter)

    def __getitem__(self, index: slice | torch.Tensor) -> "Spans":
        return Spans(self.enter[index], self.exit[index], self.depth[index])

    def to(self, device: torch.device) -> "Spans":
        """The same spans on `device`."""
        return Spans(self.enter.to(device), self.exit.to(device), self.depth.to(device))


def visible(queries: Spans, keys: Spans, window: int) -> torch.Tensor:
    """The dense mask, [queries, keys]. A sliding window is measured in positions."""
    enter = queries.enter[:, None]
    return (keys.enter <= enter) & (enter < keys.exit) & (queries.depth[:, None] - keys.depth < window)


def visible_to_any(enter: torch.Tensor, depth: torch.Tensor, keys: Spans, window: int) -> torch.Tensor:
    """For blocks of queries, [blocks, size]: [blocks, keys], true for every key that some query of a block sees."""
    ordered = enter.sort(dim=1).values
    first, end = (
        torch.searchsorted(ordered, bound.expand(len(ordered), -1).contiguous()) for bound in (keys.enter, keys.exit)
    )
    return (first < end) & (depth.amin(dim=1, keepdim=True) - keys.depth < window)
