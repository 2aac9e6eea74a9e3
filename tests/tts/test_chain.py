import math
import random

import pytest

from tests.scored import scored_trace
from tests.tiny import QUESTION
from tts import prune, prune_chain, split_steps
from tts.pruning.chain import answer_chain, chain_order
from tts.pruning.variants import dropstep, tts_log
from tts.text.links import count_ungrounded
from tts.text.taxonomy import step_type

STEPS = {
    "Step 1: add.\n": 0.015,
    "She has 15 books.\n": 0.02,
    "15 + 9 = 24.\n": 0.0,
    "Now she has 24 books.\n": 0.001,
    "24 - 5 = 19.\n": 0.5,
    "She has 19 books.\n": 0.6,
}
SCORED = scored_trace(STEPS, QUESTION, "So 19.")


def test_the_chain_keeps_the_early_calculation_that_tts_drops():
    assert prune(SCORED, 0.5) == "She has 15 books.\n24 - 5 = 19.\nShe has 19 books.\nSo 19."
    assert (
        prune_chain(SCORED, 0.1) == prune_chain(SCORED, 0.5) == "She has 15 books.\n15 + 9 = 24.\n24 - 5 = 19.\nSo 19."
    )
    assert chain_order(SCORED)[2].why == "step 5 needs it: it works out 24"


def test_rate_is_the_dial_but_never_breaks_the_answers_chain():
    assert prune_chain(SCORED, 0) == SCORED.response
    assert prune_chain(SCORED, 0.7) == prune_chain(SCORED, 0.99) == "15 + 9 = 24.\n24 - 5 = 19.\nSo 19."


@pytest.mark.parametrize(
    ("steps", "final", "needed"),
    [
        (["Let x be the width.", "Hmm.", "So 2x + 9 = 15 + 4 = 19."], "19", {0, 2}),
        (["We get $15 / 9 = \\frac{5}{3}$.", "Hmm."], "It is \\dfrac{5}{3}.", {0}),
        (["15 + 9 = 25.", "Wait, that's wrong.", "15 + 9 = 24."], "24", {2}),
        (["15 + 9 = 25 and 2 * 5 = 10.", "Oops, 25 is off.", "Hmm."], "10", {0, 1}),
        (["I guess 24.", "Total = 15 + 9 = 24", "Total = 24"], "24", {1}),
        (["She has 15.", "15 - 10 = 5."], "5", {1}),
        (["We need 100 * 10 = 1,000."], "1000.0", {0}),
    ],
)
def test_links_follow_numbers_symbols_expressions_and_corrections(steps, final, needed):
    assert answer_chain(QUESTION, steps, final) == needed


def test_ungrounded_steps_use_a_number_from_nowhere():
    assert count_ungrounded(QUESTION, list(STEPS)) == 0
    assert count_ungrounded(QUESTION, ["24 - 5 = 19.", "She has 19."]) == 1
    assert count_ungrounded("Two hens lay a dozen eggs.", ["Step 7: 2 * 12 = 24."]) == 0


@pytest.mark.parametrize("seed", range(30))
def test_a_whole_chain_stays_whole_and_a_higher_rate_only_removes(seed):
    rng, known, steps = random.Random(seed), [15, 9, 5], {}
    for index in range(20):
        a, b = rng.choices(known, k=2)
        known.append(a + b)
        steps[f"Step {index}: {a} + {b} = {a + b}.\n"] = rng.choice([0, rng.random() / 2])
    scored = scored_trace(steps, QUESTION, f"So {known[-1]}.", str(known[-1]))
    previous = set(split_steps(scored.response))
    for rate in (0.2, 0.5, 0.8):
        kept = split_steps(prune_chain(scored, rate))
        assert count_ungrounded(QUESTION, kept) == 0
        assert set(kept) <= previous
        assert len(kept) - 1 <= max(round(20 * (1 - rate)), len(answer_chain(QUESTION, list(steps), scored.final)))
        previous = set(kept)


def test_variants_equal_values_worked_out_by_hand():
    scored = scored_trace({"A.": 0.09, " B.": 0.04})
    assert tts_log(scored) == pytest.approx([math.log(10), math.log(5)])
    assert dropstep(scored) == pytest.approx([0.09, 0.05])


def test_step_types():
    steps = [
        "Let me double-check: 2 + 2 = 4.",
        "Thus 4.",
        "2 + 2 = 4.",
        "Let x be it.",
        "Alternatively, draw.",
        "**Step 3:** Look.",
    ]
    assert list(map(step_type, steps)) == [
        "verification",
        "restatement",
        "calculation",
        "setup",
        "alternative",
        "other",
    ]
