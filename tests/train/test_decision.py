"""Choosing an arm, confirming it, and saying so."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.records import record
from train.reporting.decision import confirm, decide, decide_after_the_fact, load_decision, save_decision


def validation(method, verdicts, tokens, **fields):
    ids = [f"v{index}" for index in range(len(verdicts))]
    return record(method, verdicts, tokens, ids=ids, benchmark="b-validation", **fields)


def losing(losses, count):
    return "w" * losses + "r" * (count - losses)


RACE = [
    validation("base", losing(0, 100), 100),
    validation("no_think", losing(9, 100), 20),
    validation("tts", losing(2, 100), 40, adapter="sft-1/adapter"),
    validation("concise", losing(0, 100), 90),
    validation("budget", losing(0, 20), 10),
]
LEFT = {RACE[-1].key: "clearly beaten", "early_exit": "the model does not think"}


def with_test(*tested, tolerance=0.02, others=()):
    return confirm(decide(RACE, tolerance, RACE, LEFT), [*RACE, *others, *tested], tested)


def test_the_shortest_arm_within_the_tolerance_is_chosen_and_the_others_say_why_not():
    decision = decide(RACE, 0.02, RACE, LEFT)
    assert (decision.chosen, decision.arm.adapter, decision.confirmed) == ("tts 0.5", "sft-1/adapter", False)
    assert {candidate.name: candidate.left for candidate in decision.candidates} == {
        "no_think": "-9.0 points, which is outside the tolerance",
        "tts 0.5": None,
        "concise": "tts 0.5 is shorter",
        "budget": "clearly beaten",
        "early_exit": "the model does not think",
    }
    assert "It has not been tested on held-out problems." in decision.sentences()
    assert "thinking off, which needs no training" in " ".join(decide(RACE, 0.1, RACE, LEFT).sentences())


def test_a_large_test_confirms_and_gives_the_lead_over_thinking_off():
    base, ours, off = record("base", "r" * 1000, 100), record("tts", losing(5, 1000), 40), losing(90, 1000)
    decision = replace(with_test(base, ours, record("no_think", off, 20)), settle="ttsprune more")
    assert decision.sentences() == [
        "Use tts 0.5: it is confirmed to lose at most 2 points.",
        "Against base on 1,000 problems of b: -0.5 points (95% interval -1.2 to +0.0), 60% fewer tokens.",
        "Against thinking off: +8.5 points (95% interval +6.9 to +10.4), 100% more tokens.",
        "Its lead is outside the margin of error.",
        "Chosen from 4 arms on 100 problems of b-validation; b was held out.",
        "Could not be built: early_exit (the model does not think).",
    ]


def test_a_small_test_does_not_confirm_and_names_a_size_that_would():
    decision = replace(with_test(record("base", "r" * 100, 100), record("tts", losing(1, 100))), settle="ttsprune more")
    assert not decision.confirmed and decision.sentences()[-1] == "To settle it: ttsprune more"
    count = decision.problems_needed
    assert with_test(record("base", "r" * count, 100), record("tts", losing(count // 100, count))).confirmed


def test_an_arm_that_fails_its_test_is_not_recommended():
    decision = with_test(record("base", "r" * 200, 100), record("tts", losing(30, 200)))
    assert decision.sentences()[0].startswith("Do not use tts 0.5") and decision.problems_needed is None


def test_a_cap_on_base_neither_confirms_nor_chooses():
    ours = losing(50, 1000)
    assert with_test(record("base", ours, 100), record("tts", ours)).confirmed
    capped = with_test(record("base", ours.replace("w", "c"), 100), record("tts", ours))
    assert not capped.confirmed and "a higher token cap could settle it" in " ".join(capped.sentences())
    race = [validation("base", "ccccrrrrrr", 100), validation("tts", "wwrrrrrrrr", 40)]
    assert decide(race, 0.02, race).chosen is None


def test_where_nothing_qualifies_the_nearest_arm_is_named():
    first, nearest, lead, *_ = decide(RACE[:3], 0.01, RACE[:3]).sentences()
    assert first.startswith("No arm was both shorter") and nearest.startswith("The nearest is tts 0.5: -2.0 points")
    assert lead.startswith("Against thinking off: +7.0 points")


def test_groups_that_lose_more_and_earlier_choices_are_shown():
    base = record("base", "r" * 100, 100)
    ours = record("tts", losing(4, 100), groups=["hard"] * 20 + ["easy"] * 80)
    decision = with_test(base, ours, others=[record("random", "r" * 50), record("links", "r", ids=["other"])])
    assert (list(decision.weak_groups), decision.earlier_choices) == (["hard"], 1)
    assert "hard (n=20), -20.0 points" in " ".join(decision.sentences())


def test_after_the_fact_a_choice_on_the_test_problems_widens_the_interval():
    base, ours = record("base", "r" * 500, 100), record("tts", losing(3, 500), 40)
    others = [record("random", losing(50, 500), rate=rate / 10) for rate in range(9)]
    alone, among = (decide_after_the_fact(records, 0.02) for records in ([base, ours], [base, ours, *others]))
    assert (alone.confirmed, among.chosen, among.confirmed) == (True, "tts 0.5", False)
    assert among.sentences()[-1].startswith("Chosen after the fact from 10 arms")
    wider = decide_after_the_fact([base, ours, *others, record("base", "r", ids="x", benchmark="c")], 0.02)
    assert (wider.held_out, wider.confirmed) == (False, False)
    assert decide_after_the_fact([ours], 0.02) is None
    assert decide_after_the_fact([*RACE[:3], base, ours, *others], 0.02).confirmed  # chosen on validation


@pytest.mark.slow
def test_arms_just_outside_the_tolerance_are_confirmed_in_at_most_5_percent_of_runs():
    rng, confirmed = np.random.default_rng(0), []
    base = record("base", "r" * 300, 100)
    for _ in range(60):
        arms = [record("tts", losing(rng.binomial(300, 0.051), 300), 50 - i, rate=i / 10) for i in range(1, 7)]
        confirmed.append(decide_after_the_fact([base, *arms], 0.05).confirmed)
    assert np.mean(confirmed) <= 0.05


def test_a_decision_is_stored_as_plain_json_and_knows_when_its_results_change(tmp_path):
    tested = record("base", "r", 100), record("tts", "r")
    decision = with_test(*tested)
    assert load_decision(tmp_path) is None
    save_decision(tmp_path, decision)
    stored = json.loads((tmp_path / "decision.json").read_text(), parse_constant=pytest.fail)
    assert (stored["chosen"], stored["confirmed"], len(stored["candidates"])) == ("tts 0.5", False, 5)
    assert load_decision(tmp_path) == decision
    assert not decision.is_outdated([*RACE, *tested, record("random", "r")])
    assert decision.is_outdated([*RACE, tested[0], record("tts", "w")])
