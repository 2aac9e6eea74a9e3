import math
import random

import pytest

from tts import ScoredTrace, Step, prune, split_steps
from tts.pruning.removal import lowest
from tts.scoring.scored import Draw


def scored(reasoning, scores, head="", final="So 7."):
    steps = [
        Step(text, 1, (Draw("", (math.log(score + 0.01), math.log(0.01)) * 2),))
        for text, score in zip(split_steps(reasoning), scores, strict=True)
    ]
    return ScoredTrace("q", "p", head, tuple(steps), final, "{", "7", "given", 0.0, 0.0)


def test_rate_zero_returns_the_response_unchanged():
    trace = scored("  One.  Two. \r\n\r\n\tThree.\n", [0.1, 0.2, 0.3], head="<think>\n", final="</think>\n 7 \n")
    assert prune(trace, 0) == "<think>\n  One.  Two. \r\n\r\n\tThree.\n</think>\n 7 \n"


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.9, 0, 0.9, 0], "One.\n\nThree.\nSo 7."),
        ([0, 0.9, 0, 0.9], "Two.\n\nFour.\nSo 7."),
        ([0.9, 0.9, 0, 0], "One. Two.\n\nSo 7."),
        ([0.5, 0.5, 0.5, 0.5], "Three. Four.\nSo 7."),
    ],
)
def test_lowest_and_then_earliest_steps_go_and_paragraph_breaks_stay(scores, expected):
    assert prune(scored("One. Two.\n\nThree. Four.\n", scores), 0.5) == expected


def test_the_count_is_rounded_down_without_float_error():
    assert [len(lowest([0.0] * n, rate)) for n, rate in [(100, 0.29), (3, 0.5), (3, 1 / 3), (1, 0.99)]] == [29, 1, 1, 0]


@pytest.mark.parametrize("rate", [-0.1, 1, 50, math.nan])
def test_a_rate_outside_the_range_is_refused(rate):
    with pytest.raises(ValueError, match="share removed"):
        prune(scored("One.", [0.1]), rate)


def test_the_highest_steps_survive_in_order_and_never_fuse():
    for seed in range(300):
        rng = random.Random(seed)
        words = [f"Word{index}." for index in range(rng.randint(1, 12))]
        scores, rate = [rng.random() * 0.9 for _ in words], rng.random()
        trace = scored("".join(word + rng.choice([" ", "\n", "\n\n"]) for word in words), scores, final="End")
        threshold = sorted(scores)[int(rate * len(words))]
        kept = [word for word, score in zip(words, scores, strict=True) if score >= threshold]
        assert prune(trace, rate).split() == [*kept, "End"]
