"""Measure a response's core on the model: where its answer settles, and what each jump over steps costs."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from typing import Any

from tts.errors import UnscorableTrace
from tts.pruning.core import Core, conclusion_in, possible_cuts, possible_jumps, removal_order
from tts.scoring.runner import Predictions, Read, TreeRunner
from tts.scoring.scorer import MAX_STEPS, Scorer
from tts.scoring.support import context_limit
from tts.text.mentions import spellings
from tts.text.responses import final_answer
from tts.text.tokens import tokenize_response

_LOOKAHEAD = 1.25  # a round tries every cut up to this multiple of its first, so rounds grow with log(length)
_PASSES_IN_A_GROUP = 4  # bounds the tokens of the traces that share a tree, whose keys are all held

Jump = tuple[int, int]  # an earlier step, or -1 for the prompt, and the later step that follows it directly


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

    The model reads at most a quarter further than the cut. `answer` is the response's own unless given, which a
    truncated response needs; if such a one never settles, it is not measured for thinning.
    `longest_skip` is the most steps in a row that `prune_core` may remove; each costs up to one more pass to the cut.

    Raises:
        UnscorableTrace: there is no answer, or the reasoning is too long for the model.
    """
    [core] = find_cores(scorer, [(question, response, answer)], confidence=confidence, longest_skip=longest_skip)
    if isinstance(core, UnscorableTrace):
        raise core
    return core


def find_cores(
    scorer: Scorer, traces: Iterable[tuple[str, str, str | None]], *, confidence: float = 0.9, longest_skip: int = 2
) -> Iterator[Core | UnscorableTrace]:
    """`find_core` for each (question, response, answer), in shared passes. Yields a core or a refusal for each."""
    group: list[_Trace] = []
    for question, response, answer in traces:
        try:
            trace = _Trace(scorer, question, response, answer)
        except UnscorableTrace as refusal:
            yield from _measure(scorer, group, confidence, longest_skip)
            yield refusal
            group = []
            continue
        if sum(other.length for other in group) + trace.length > _PASSES_IN_A_GROUP * scorer.pass_tokens:
            yield from _measure(scorer, group, confidence, longest_skip)
            group = []
        group.append(trace)
    yield from _measure(scorer, group, confidence, longest_skip)


class _Trace:
    """A response's steps, the cuts that are still to try, and the cut once it is found."""

    def __init__(self, scorer: Scorer, question: str, response: str, answer: str | None) -> None:
        chat = scorer.chat
        self.truncated = answer is not None and chat.is_thinking(response)
        if not (answer := answer or final_answer(response, chat.own_markers)):
            raise UnscorableTrace("no_answer", "the response gives no answer, and none was given")
        parts, self.split = chat.split(response), tokenize_response(chat, response)
        self.question, self.answer = question, answer
        self.markers = parts.markers if parts.tagged else chat.own_markers if chat.opens_thinking else None
        self.prompt = chat.encode(chat.prompt(question)) + self.split.opening_ids
        # A last sentence that was truncated may end in half a number.
        self.whole_steps = self.split.steps[: len(self.split.steps) - (not parts.final)]
        self.ends = list(accumulate(map(len, self.split.step_ids), initial=0))  # reasoning tokens, by count of steps
        self.length, limit = len(self.prompt) + self.ends[-1], context_limit(scorer.model)
        if len(self.whole_steps) > MAX_STEPS or (
            limit and self.length + sum(map(len, scorer.probe_ids(answer))) > limit
        ):
            raise UnscorableTrace("too_long", f"it has {self.length:,} tokens in {len(self.whole_steps):,} steps")
        self.untried = deque(possible_cuts(question, self.whole_steps, answer))
        self.cut: int | None = None

    def next_cuts(self) -> list[int]:
        """Take the cuts for the next round."""
        farthest = _LOOKAHEAD * self.ends[self.untried[0]]
        near = list(takewhile(lambda count: self.ends[count] <= farthest, self.untried))
        return [self.untried.popleft() for _ in near]

    def jumps(self, longest_skip: int) -> list[Jump]:
        if self.truncated and self.cut is None:
            return []
        return possible_jumps(self.question, self.split.steps[: self.cut], longest_skip)

    def core(self, costs: dict[Jump, float]) -> Core:
        steps, tokens = self.split.steps[: self.cut], list(map(len, self.split.step_ids[: self.cut]))
        return Core(
            head=self.split.head,
            steps=steps,
            tokens=tokens,
            settled=self.cut is not None,
            removal_order=removal_order(tokens, costs),
            answer=self.answer,
            closing=self.markers.closing if self.markers else "\n",
            ending=self.markers.ending if self.markers else "",
            final="" if self.truncated else self.split.final,
            conclusion=conclusion_in(self.whole_steps[len(steps) :], self.answer),
        )


def _measure(scorer: Scorer, traces: list[_Trace], confidence: float, longest_skip: int) -> list[Core]:
    if not traces:
        return []
    # Recurrent layers read the steps again for the jumps: that is cheaper than holding their states at every step.
    runner = scorer.new_runner()
    rereads = runner.is_recurrent
    reader = _Reader(runner, traces, 0 if rereads else longest_skip)
    _find_cuts(scorer, reader, confidence)
    jumps = {trace: trace.jumps(longest_skip) for trace in traces}
    if rereads:
        reader = _Reader(scorer.new_runner(), traces, longest_skip)
    branches = {trace: {jump: reader.jump(trace, *jump) for jump in jumps[trace]} for trace in traces}
    reader.run()
    return [trace.core({jump: reader.loss(*reads) for jump, reads in branches[trace].items()}) for trace in traces]


def _find_cuts(scorer: Scorer, reader: "_Reader", confidence: float) -> None:
    while unsettled := [trace for trace in reader.trunks if trace.cut is None and trace.untried]:
        exits = [
            (trace, count, reader.early_exit(trace, count, scorer.probe))
            for trace in unsettled
            for count in trace.next_cuts()
        ]
        reader.run()
        for trace, count, answers in exits:
            chance = sum(math.exp(sum(reader.logps[read].logp for read in answer)) for answer in answers)
            if trace.cut is None and chance > confidence:
                trace.cut = count


@dataclass
class _Trunk:
    tips: list[int] = field(default_factory=list)  # the last node of the prompt, then of each step so far
    reads: list[list[Read]] = field(default_factory=list)  # for each of those steps, of its own tokens


class _Reader:
    """Lays traces out in one tree, each only as far as it is asked about. Its methods return what to look up later."""

    def __init__(self, runner: TreeRunner, traces: list[_Trace], longest_skip: int) -> None:
        self._runner, self._longest_skip = runner, longest_skip
        self._wanted: list[Read] = []
        self.trunks = {trace: _Trunk() for trace in traces}
        self.logps: Predictions = {}

    def early_exit(self, trace: _Trace, count: int, probe: Callable[[str], Any]) -> list[list[Read]]:
        """The reads of each spelling of the answer, when the cue follows so many steps."""
        tip, answers = self._extend(trace, count).tips[count], []
        for cue, target in map(probe, spellings(trace.split.steps[count - 1], trace.answer)):
            nodes = self._path(tip, cue + [tokens[0] for tokens in target[:-1]])
            answers.append(list(zip(nodes[-len(target) :], target, strict=True)))
            self._wanted += answers[-1]
        return answers

    def jump(self, trace: _Trace, earlier: int, later: int) -> tuple[list[Read], list[Read]]:
        """The reads of the later step's tokens in their own place, and directly after the earlier step."""
        trunk, step = self._extend(trace, later + 1), trace.split.step_ids[later]
        jumped = _reads(self._path(trunk.tips[earlier + 1], step[:-1]), step)
        self._wanted += jumped[1:]
        return trunk.reads[later], jumped

    def loss(self, in_place: list[Read], jumped: list[Read]) -> float:
        """The nats that a step loses by a jump. A token that gains does not make up for one that loses.

        Words count as well as numbers, so a sentence that says what to compute next is dear to lose.
        """
        pairs = zip(in_place, jumped, strict=True)
        return sum(max(0.0, self.logps[before].logp - self.logps[after].logp) for before, after in pairs)

    def run(self) -> None:
        self._runner.pinned = {trunk.tips[-1] for trunk in self.trunks.values() if trunk.tips}
        self.logps |= self._runner.run(self._wanted)
        self._wanted = []

    def _extend(self, trace: _Trace, count: int) -> _Trunk:
        trunk, steps = self.trunks[trace], trace.split.step_ids
        if not trunk.tips:
            shared = self._runner.tree.along_stem(trace.prompt[:-1])
            self._add_tip(trace, self._path(shared[-1], trace.prompt[len(shared) - 1 :])[-1])
        for step in steps[len(trunk.reads) : count]:
            nodes = self._path(trunk.tips[-1], step)
            trunk.reads.append(_reads(nodes, step))
            self._wanted += trunk.reads[-1][1:] if self._longest_skip else []
            self._add_tip(trace, nodes[-1])
        return trunk

    def _add_tip(self, trace: _Trace, node: int) -> None:
        """A node can be read only as it runs, so ask now for the first token of each step that may follow it."""
        tips = self.trunks[trace].tips
        if self._longest_skip:
            following = trace.split.step_ids[len(tips) : len(tips) + self._longest_skip + 1]
            self._wanted += [(node, (step[0],)) for step in following]
        tips.append(node)

    def _path(self, node: int, tokens: Sequence[int]) -> list[int]:
        return self._runner.tree.path(node, tokens, self._runner.done)


def _reads(nodes: list[int], tokens: list[int]) -> list[Read]:
    return [(node, (token,)) for node, token in zip(nodes, tokens, strict=False)]
