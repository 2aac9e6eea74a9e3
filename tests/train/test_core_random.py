import random
from collections import Counter
from dataclasses import asdict
from itertools import groupby

import pytest

from tests.runs import rows_of, run_here, settings_for, traces, write_rows
from tests.tiny import save_tiny
from train.methods import Context, Example
from train.methods.core import core_random
from tts import Core

FILLERS = [" Okay.", " Let me see.", " Hmm.", " Well.", " Right.", " Fine.", " Go on."]
STEPS = ["First, 2 + 3 = 5.", *FILLERS, " Then 5 + 4 = 9."]


def thinned(seeds, *overrides, tokens=(1,) * 9):
    core = Core("<think>\n", STEPS, tokens, True, [], "9", "\n</think>\n\n", "", "", " So it is 9.")
    example = Example("Add 2, 3 and 4.", "9", core.head, STEPS, "", None, {}, [], asdict(core))
    settings = settings_for("recipe=thinking", "method=core_random", *overrides)
    return [core_random(example, Context(settings, None, random.Random(seed))).response for seed in range(seeds)]


@pytest.mark.parametrize("longest_skip", [1, 2, 3])
def test_it_keeps_the_limits_and_the_ending_of_tts_core(longest_skip):
    longest = 0
    for response in thinned(30, "rate=0.9", f"method.options.longest_skip={longest_skip}"):
        assert response.startswith("<think>\nFirst, 2 + 3 = 5.")
        assert response.endswith(" Then 5 + 4 = 9. So it is 9.\n\n</think>\n\nThe answer is $\\boxed{9}$.")
        longest = max(longest, *(len(list(run)) for kept, run in groupby(FILLERS, response.__contains__) if not kept))
    assert longest == longest_skip


def test_a_long_step_goes_first_as_often_as_a_short_one():
    responses = thinned(700, "rate=0.02", tokens=[200, 5, 7, 5, 7, 5, 7, 5, 59])  # the share is 6 tokens: one step
    gone = Counter(step for response in responses for step in FILLERS if step not in response)
    assert sum(gone.values()) == 700
    assert all(70 < gone[step] < 130 for step in FILLERS)


def test_at_rate_0_its_rows_are_those_of_tts_core(smoke, out, tmp_path):
    options = [*smoke, f"traces={write_rows(tmp_path / 't.jsonl', traces(3, 'qwen3'))}", "rate=0", "sft.steps=1"]
    options += [f"model.name={save_tiny(tmp_path / 'm', template='qwen3')}", "method.measure.options.confidence=0"]
    for method in ("core_random", "tts_core"):
        run_here(*options, f"method={method}", f"out={out / method}")
    rows = rows_of(out / "core_random", "dataset")
    assert rows == rows_of(out / "tts_core", "dataset")
    assert all(row["tokens"] < row["original_tokens"] for row in rows)
