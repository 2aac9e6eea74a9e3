"""Pruning that keeps the chain whole: a step is kept together with every step that it depends on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tts.pruning.removal import count_removed, remove_steps
from tts.scoring.scored import ScoredTrace
from tts.text.links import find_links, read_terms
from tts.text.mentions import states_answer

_HEADING = re.compile(r"\A[\s*]*+(?:#|Step \d)|:[\s*]*+\Z")


@dataclass(frozen=True)
class Kept:
    budget: int  # the step stays if at least this many may; 0 in the answer's own chain, which always stays
    why: str


def prune_chain(scored: ScoredTrace, rate: float = 0.5) -> str:
    """The answer's chain, then the steps that matter with theirs, while at least the share `rate` stays removed."""
    steps = [step.text for step in scored.steps]
    budget = len(steps) - count_removed(len(steps), rate)
    kept = {index for index, entry in chain_order(scored).items() if entry.budget <= budget}
    return remove_steps(scored.head, steps, scored.final, set(range(len(steps))) - kept) if rate else scored.response


def answer_chain(question: str, steps: Sequence[str], final: str) -> set[int]:
    """The steps that the final part depends on, by links alone."""
    return set(_closure(find_links(question, [*steps, final]), len(steps), {}))


def chain_order(scored: ScoredTrace) -> dict[int, Kept]:
    """Every step that some rate keeps. A lower rate only ever adds steps."""
    steps = scored.steps
    links = find_links(scored.question, [*(step.text for step in steps), scored.final])
    kept = {index: Kept(0, why) for index, why in _closure(links, len(steps), {}).items()}
    idle = _adding_nothing(scored)
    for index in sorted(range(len(steps)), key=lambda index: -steps[index].tts):
        if not (steps[index].decorative or index in kept or index in idle):
            added = {index: "its score says that it matters"} | _closure(links, index, kept)
            budget = len(kept) + len(added)
            kept |= {step: Kept(budget, why) for step, why in added.items()}
    return kept


def _closure(links: list[dict[int, str]], start: int, kept: dict[int, Kept]) -> dict[int, str]:
    """The steps that `start` needs and that are not kept yet, each with why."""
    final, found, waiting = len(links) - 1, dict[int, str](), [start]
    while waiting:
        user = waiting.pop()
        for source, reason in links[user].items():
            if source not in (start, final) and source not in kept and source not in found:
                found[source] = f"{'the final part' if user == final else f'step {user + 1}'} needs it: it {reason}"
                waiting.append(source)
    return found


def _adding_nothing(scored: ScoredTrace) -> set[int]:
    """Bare headings, and steps that repeat an earlier one or give the answer again. TTS can score these highly."""
    found, seen, answered = set(), set(), False
    for index, step in enumerate(scored.steps):
        terms, answers = read_terms(step.text), states_answer(step.text, scored.answer)
        content = terms.mentioned if terms.produced else " ".join(step.text.lower().split())
        if content in seen or (answers and answered) or (_HEADING.search(step.text) and not terms.mentioned):
            found.add(index)
        seen.add(content)
        answered |= answers and bool(terms.produced)
    return found
