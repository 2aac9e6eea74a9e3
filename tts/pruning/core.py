"""The core of a response: its reasoning up to where the answer settles, and the order in which to thin that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import takewhile

from tts.pruning.removal import remove_steps, within_share
from tts.text.links import given_by, read_terms
from tts.text.mentions import numbers_in, states_answer

DEFAULT_FINAL = "The answer is $\\boxed{ANSWER}$."
_CONCLUDING_STEPS = 2


@dataclass(frozen=True)
class Core:
    """What `find_core` measured. It holds plain values, so `Core(**asdict(core))` is the same again."""

    head: str
    steps: Sequence[str]  # up to the cut
    tokens: Sequence[int]  # of each step
    settled: bool  # if not, `steps` is the whole reasoning
    removal_order: Sequence[int]  # the steps that may go, first to last
    answer: str
    closing: str  # the text between the reasoning and a final part
    ending: str  # and after it
    final: str  # the response's own, from its closing tag on; "" if it was cut off
    conclusion: str = ""  # the steps right after the cut that say the answer again


def prune_core(core: Core, rate: float = 0.0, final: str | None = DEFAULT_FINAL, conclude: bool = True) -> str:
    """The response cut where its answer settles, less up to the share `rate` of the reasoning tokens that remain.

    `final` is its new final part, with ANSWER standing for the answer. None keeps its own, if it has one.
    With `conclude` the thinking ends with its conclusion and a blank line, where the model would begin to check.
    Without, it often ends at a bare calculation, which teaches a model to stop after any calculation.
    """
    removed = within_share(core.removal_order, core.tokens, rate)
    steps = [*core.steps, core.conclusion] if conclude and core.conclusion else core.steps
    reasoning = remove_steps(core.head, steps, "", removed).rstrip() if steps else core.head
    if final is None and core.final:
        rest = ("" if core.final[0].isspace() else "\n") + core.final
    else:
        rest = core.closing + (final or DEFAULT_FINAL).replace("ANSWER", core.answer) + core.ending
    if conclude and steps and rest.startswith("\n"):
        rest = "\n\n" + rest.lstrip("\n")
    return reasoning + rest


def conclusion_in(following: Sequence[str], answer: str) -> str:
    """The steps right after the cut that state the answer, up to one that holds no other number."""
    conclusion = ""
    for step in takewhile(lambda step: states_answer(step, answer), following[:_CONCLUDING_STEPS]):
        conclusion += step
        if numbers_in(step) <= numbers_in(answer):
            break
    return conclusion


def possible_cuts(question: str, steps: Sequence[str], answer: str) -> list[int]:
    """The numbers of steps after which the answer has just been stated.

    That matters besides its probability, because an easy answer is likely before any work is done. Where the question
    holds the same number, a step may only be repeating that, so none counts before an equation that gives it.
    """
    numbers, first = read_terms(answer).numbers, 0
    if numbers and numbers <= given_by(question):
        first = next((index for index, step in enumerate(steps) if numbers <= read_terms(step).produced), 0)
    return [index + 1 for index in range(first, len(steps)) if states_answer(steps[index], answer)]


def possible_jumps(question: str, steps: Sequence[str], longest_skip: int) -> list[tuple[int, int]]:
    """Each (i, j) such that step j may follow step i directly, where -1 is the prompt. The last step stays.

    A jump's cost sees only one step ahead, so none skips a step that introduces or works out a number for a later one.
    """
    workings = _workings(question, steps) if longest_skip else set()
    return [
        (later - 1 - skip, later)
        for later in range(len(steps))
        for skip in range(1, min(longest_skip, later) + 1)
        if workings.isdisjoint(range(later - skip, later))
    ]


def removal_order(tokens: Sequence[int], jumps: Mapping[tuple[int, int], float]) -> list[int]:
    """Greedily, the step whose removal costs least for each token that it saves.

    `jumps[i, j]` is what step j loses by following step i directly. No other jump is made.
    """
    neighbours = {step: (step - 1, step + 1) for step in range(len(tokens))}  # among the steps that are left
    offers: list[tuple[float, int, tuple[int, int]]] = []

    def offer(step: int) -> None:
        before, after = jump = neighbours[step]
        if jump in jumps:
            cost = jumps[jump] - jumps.get((before, step), 0) - jumps.get((step, after), 0)
            heappush(offers, (cost / tokens[step], step, jump))

    for step in neighbours:
        offer(step)
    order = []
    while offers:
        _, step, (before, after) = heappop(offers)
        if neighbours.get(step) != (before, after):  # a neighbour has gone since
            continue
        order.append(step)
        del neighbours[step]
        neighbours[after] = before, neighbours[after][1]
        offer(after)
        if before >= 0:
            neighbours[before] = neighbours[before][0], after
            offer(before)
    return order


def _workings(question: str, steps: Sequence[str]) -> set[int]:
    """The steps where a number that is used later first appears, or is first the result of an equation.

    The model can guess a small sum, so its working looks cheap. Without it, a row teaches stating results unworked.
    """
    terms, seen, solved = list(map(read_terms, steps)), given_by(question), set[str]()
    last_use = {number: index for index, step in enumerate(terms) for number in step.numbers}
    workings = set()
    for index, step in enumerate(terms):
        results = step.numbers & step.produced
        if any(last_use[number] > index for number in (step.numbers - seen) | (results - solved)):
            workings.add(index)
        seen |= step.numbers
        solved |= results
    return workings
