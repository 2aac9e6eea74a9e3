"""Lay a trace's probes out in the tree: two trunks, a side branch per step on each, and a cue at every tip."""

from tts.scoring.prefix_tree import ROOT
from tts.scoring.probes import Perturbation, TokenizedTrace
from tts.scoring.runner import Read, TreeRunner

# Steps are laid out in groups, trunks before side branches. That keeps the mask block-sparse.
# Where a pass ends inside a group, recurrent layers must keep a state at each of its forks, so theirs are small.
_STEPS_PER_GROUP, _STEPS_PER_RECURRENT_GROUP = 32, 4


class ProbePlan:
    """A tip is the node that a cue follows. Probes with equal tokens share a tip, so they tie exactly."""

    def __init__(
        self, runner: TreeRunner, trace: TokenizedTrace, cue: list[int], target: list[tuple[int, ...]]
    ) -> None:
        self._runner, self._trace, self._target = runner, trace, target
        self._suffix = cue + [tokens[0] for tokens in target[:-1]]  # the last token is read, never run
        self.reads: dict[int, list[Read]] = {}
        self.start = self._probe(ROOT, trace.prompt_ids)
        self.tips = [self._lay_out(perturbation) for perturbation in trace.perturbations]  # [draw][step][probe]
        steps = self.tips[0]
        self.whole = steps[-1][0] if steps else self.start

    def _lay_out(self, perturbation: Perturbation) -> list[tuple[int, ...]]:
        steps = self._trace.response.step_ids
        intact = [self._runner.tree.extend(ROOT, self._trace.prompt_ids)]
        perturbed = list(intact)
        tips: list[tuple[int, ...]] = []
        size = _STEPS_PER_RECURRENT_GROUP if self._runner.is_recurrent else _STEPS_PER_GROUP
        for first in range(0, len(steps), size):
            group = range(first, min(first + size, len(steps)))
            for trunk, pieces in ((intact, steps), (perturbed, perturbation.context_ids)):
                for index in group:
                    trunk.append(self._runner.tree.extend(trunk[-1], pieces[index]))
            on_intact, on_perturbed = (
                [(self._probe(trunk[i], steps[i]), self._probe(trunk[i], perturbation.step_ids[i])) for i in group]
                for trunk in (intact, perturbed)
            )
            tips += [(*left, *right) for left, right in zip(on_intact, on_perturbed, strict=True)]
        return tips

    def _probe(self, context: int, step: list[int]) -> int:
        tip = self._runner.tree.extend(context, step)
        if tip not in self.reads:
            tree, unread = self._runner.tree, self._runner.done
            nodes = tree.path(tip, self._suffix, reuse_from=unread)[-len(self._target) :]
            self.reads[tip] = list(zip(nodes, self._target, strict=True))
        return tip
