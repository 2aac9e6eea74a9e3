"""Measure a response's core on the model: where its answer settles, and what each jump over steps costs."""

import math
from collections.abc import Sequence
from itertools import accumulate

from tts.core import Core, removal_order
from tts.errors import UnscorableTrace
from tts.mentions import states_answer
from tts.responses import final_answer
from tts.scoring.prefix_tree import ROOT
from tts.scoring.scorer import MAX_STEPS, Scorer
from tts.scoring.support import context_limit
from tts.tokens import tokenize_response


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
    stating = [index for index in range(whole) if states_answer(split.steps[index], answer)]
    cut = _first_settled(scorer, prompt, split.step_ids, stating, answer, confidence)
    steps, ids = split.steps[:cut], split.step_ids[:cut]
    tokens = [len(step) for step in ids]
    jumps = _jump_costs(scorer, prompt, ids, longest_skip) if longest_skip else {}
    markers = parts.markers if parts.tagged else chat.own_markers if chat.opens_thinking else None
    closing, ending = (markers.closing, markers.ending) if markers else ("\n", "")
    order = removal_order(question, steps, tokens, jumps)
    return Core(
        split.head, steps, tokens, cut is not None, order, answer, closing, ending, "" if cut_off else split.final
    )


def _first_settled(
    scorer: Scorer, prompt: list[int], steps: Sequence[list[int]], stating: list[int], answer: str, confidence: float
) -> int | None:
    """How many steps lead to the cut. Stating the answer matters: an easy one is likely before any work is done."""
    runner, (cue, target) = scorer.new_runner(), scorer.probe(answer)
    tip, done = runner.tree.extend(ROOT, prompt), 0
    for index in stating:
        new = [token for step in steps[done : index + 1] for token in step]
        tip, done = runner.tree.path(tip, new, reuse_from=runner.done)[-1], index + 1
        runner.pinned = {tip}
        nodes = runner.tree.path(tip, cue + [tokens[0] for tokens in target[:-1]])[-len(target) :]
        predictions = runner.run(list(zip(nodes, target, strict=True)))
        if math.exp(sum(prediction.logp for prediction in predictions.values())) > confidence:
            return done
    return None


def _jump_costs(
    scorer: Scorer, prompt: list[int], steps: Sequence[list[int]], longest_skip: int
) -> dict[tuple[int, int], float]:
    """For each earlier step i and later step j, the nats that j's tokens lose when it follows i directly.

    Words count as well as numbers, so a sentence that says what to compute next is dear to lose. A token that gains
    does not make up for one that loses.
    """
    contexts = list(accumulate(steps, initial=prompt))
    spans = [(j - 1 - skip, j) for skip in range(longest_skip + 1) for j in range(skip, len(steps))]
    measured = scorer.new_runner().logps([(contexts[i + 1], steps[j]) for i, j in spans])
    logps = dict(zip(spans, measured, strict=True))
    return {
        (i, j): sum(max(0.0, intact - jumped) for intact, jumped in zip(logps[j - 1, j], logps[i, j], strict=True))
        for i, j in spans
        if j - i > 1
    }
