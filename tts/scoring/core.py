"""Measure a response's core on the model: where its answer settles, and what each jump over steps costs."""

import math
from collections.abc import Sequence
from itertools import accumulate, islice

from tts.errors import UnscorableTrace
from tts.pruning.core import Core, conclusion_in, possible_cuts, removal_order
from tts.scoring.prefix_tree import ROOT
from tts.scoring.runner import Read
from tts.scoring.scorer import MAX_STEPS, Scorer
from tts.scoring.support import context_limit
from tts.text.mentions import spellings
from tts.text.responses import final_answer
from tts.text.tokens import tokenize_response


def find_core(
    scorer: Scorer,
    question: str,
    response: str,
    answer: str | None = None,
    *,
    confidence: float = 0.9,
    longest_skip: int = 2,
) -> Core:
    """Cut at the first step that states the answer and after which an early exit gives it with `confidence`.

    Nothing after the cut is run. `answer` is the response's own unless given, which one that was cut off needs.
    `longest_skip` is the most steps in a row that `prune_core` may remove; each costs one more pass up to the cut.

    Raises:
        UnscorableTrace: there is no answer, or the reasoning is too long for the model.
    """
    chat = scorer.chat
    cut_off = answer is not None and chat.is_thinking(response)
    if not (answer := answer or final_answer(response, chat.own_markers)):
        raise UnscorableTrace("no_answer", "the response gives no answer, and none was given")
    parts, split = chat.split(response), tokenize_response(chat, response)
    prompt = chat.encode(chat.prompt(question)) + split.opening_ids
    whole = len(split.steps) - (not parts.final)  # a last sentence that was cut off may end in half a number
    length, limit = len(prompt) + sum(map(len, split.step_ids)), context_limit(scorer.model)
    if whole > MAX_STEPS or (limit and length + sum(map(len, scorer.probe_ids(answer))) > limit):
        raise UnscorableTrace("too_long", f"it has {length:,} tokens in {whole:,} steps")
    reading = _Reading(scorer, prompt, split.step_ids, with_logps=longest_skip > 0)
    candidates = possible_cuts(question, split.steps[:whole], answer)
    exits = (reading.early_exit(count, spellings(split.steps[count - 1], answer)) for count in candidates)
    cut = next((count for count, chance in zip(candidates, exits, strict=True) if chance > confidence), None)
    steps, tokens = split.steps[:cut], [len(step) for step in split.step_ids[:cut]]
    jumps = reading.jump_costs(len(steps), longest_skip) if longest_skip else {}
    markers = parts.markers if parts.tagged else chat.own_markers if chat.opens_thinking else None
    closing, ending = (markers.closing, markers.ending) if markers else ("\n", "")
    order = removal_order(question, steps, tokens, jumps)
    final, conclusion = "" if cut_off else split.final, conclusion_in(split.steps[len(steps) : whole], answer)
    return Core(split.head, steps, tokens, cut is not None, order, answer, closing, ending, final, conclusion)


class _Reading:
    """A trace whose steps run once, and only as far as they are asked about."""

    def __init__(self, scorer: Scorer, prompt: list[int], steps: Sequence[list[int]], with_logps: bool = True) -> None:
        self._scorer, self._runner, self._with_logps = scorer, scorer.new_runner(), with_logps
        self._steps, self._ends = steps, list(accumulate(map(len, steps), initial=len(prompt)))
        self._ids = prompt + [token for step in steps for token in step]
        self._nodes = self._runner.tree.path(ROOT, prompt)[1:]
        self._logps: dict[int, float] = {}  # by position

    def early_exit(self, count: int, answers: Sequence[str]) -> float:
        """The probability of any of the answers after so many steps, which must be more than in the last call."""
        trunk, targets = self._extend(count), list[list[Read]]()
        for cue, target in map(self._scorer.probe, answers):
            nodes = self._runner.tree.path(self._nodes[-1], cue + [tokens[0] for tokens in target[:-1]])
            targets.append(list(zip(nodes[-len(target) :], target, strict=True)))
        logps = iter(self._run(trunk, [read for reads in targets for read in reads]))
        return sum(math.exp(sum(islice(logps, len(reads)))) for reads in targets)

    def jump_costs(self, count: int, longest_skip: int) -> dict[tuple[int, int], float]:
        """For each earlier step i and later step j, the nats that j's tokens lose when it follows i directly.

        Words count as well as numbers, so a sentence that says what to compute next is dear to lose. A token that
        gains does not make up for one that loses.
        """
        self._run(self._extend(count), [])
        spans = [(j - 1 - skip, j) for skip in range(1, longest_skip + 1) for j in range(skip, count)]
        measured = self._runner.logps([(self._ids[: self._ends[i + 1]], self._steps[j]) for i, j in spans])
        return {
            (i, j): sum(max(0.0, self._logps[at] - logp) for at, logp in enumerate(logps, self._ends[j]))
            for (i, j), logps in zip(spans, measured, strict=True)
        }

    def _extend(self, count: int) -> dict[int, Read]:
        """Add the steps up to `count`. Returns the read for each position that the new nodes predict."""
        known, runner = len(self._nodes), self._runner
        self._nodes += runner.tree.path(self._nodes[-1], self._ids[known : self._ends[count]], runner.done)[1:]
        runner.pinned = {self._nodes[-1]}
        predicted = range(known + 1, min(len(self._nodes) + 1, len(self._ids)) if self._with_logps else 0)
        return {at: (self._nodes[at - 1], (self._ids[at],)) for at in predicted}

    def _run(self, trunk: dict[int, Read], others: list[Read]) -> list[float]:
        predictions = self._runner.run([*trunk.values(), *others])
        self._logps |= {at: predictions[read].logp for at, read in trunk.items()}
        return [predictions[read].logp for read in others]
