import math
import random
from dataclasses import asdict

import pytest
import torch

from tests.tiny import QUESTION, REASONING, TEMPLATES, native_response, tiny_model, tiny_tokenizer
from tts import Core, Scorer, find_core, is_correct, prune_core, split_steps
from tts.pruning.core import conclusion_in, possible_cuts, removal_order
from tts.pruning.removal import within_share
from tts.scoring.core import _Reading
from tts.scoring.reference import token_logps
from tts.text.links import count_ungrounded
from tts.text.mentions import spellings
from tts.text.tokens import tokenize_response

THRICE = "She has 15 + 9 = 24. So 24 - 5 = 19. Hmm, okay. Yes, 19.\n\nAgain it is 19. That is all.\n"


@pytest.mark.parametrize("family", ["llama", "nemotron_h"])
def test_the_cut_is_at_the_first_step_that_states_the_answer_and_is_confident(family):
    scorer, response = Scorer(tiny_model(family), tiny_tokenizer()), native_response("smollm2", THRICE)
    steps, prompt = tokenize_response(scorer.chat, response).step_ids, scorer.chat.encode(scorer.chat.prompt(QUESTION))
    cue, target = scorer.probe("19")
    contexts = {count: prompt + [token for step in steps[:count] for token in step] + cue for count in (2, 4, 5)}
    exits = {count: math.exp(token_logps(scorer.model, ids, target).sum()) for count, ids in contexts.items()}
    for confidence in (0, *(1.01 * p for p in exits.values()), *(0.99 * p for p in exits.values())):
        core = find_core(scorer, QUESTION, response, confidence=confidence, longest_skip=0)
        expected = next((count for count, p in exits.items() if p > confidence), None)
        assert (core.settled, len(core.steps)) == (expected is not None, expected or 6)


@pytest.mark.parametrize("family", ["llama", "nemotron_h"])
def test_the_early_exit_may_spell_the_answer_as_the_step_does(family):
    scorer = Scorer(tiny_model(family), tiny_tokenizer())
    response = native_response("smollm2", "So 24 - 5 = 19. That is all.\n")
    ids = scorer.chat.encode(scorer.chat.prompt(QUESTION)) + tokenize_response(scorer.chat, response).step_ids[0]
    probes = map(scorer.probe, ["19.00", "19"])
    given, written = (math.exp(token_logps(scorer.model, ids + cue, target).sum()) for cue, target in probes)
    assert given < written / 2
    for share, settled in ((0.999, True), (1.001, False)):
        core = find_core(scorer, QUESTION, response, "19.00", confidence=share * (given + written), longest_skip=0)
        assert core.settled == settled


@pytest.mark.parametrize(
    ("step", "answer", "expected"),
    [
        ("So $60.00 - $6.00 = $54.00.", "54", ["54", "54.00"]),
        ("Half of 60% is 30%, and 30 it is.", "30", ["30", "30\\%"]),
        ("That gives 10,200.", "10200", ["10200", "10,200"]),
        ("So 3.0 - 6 = -3.", "-3", ["-3"]),
        ("It is 1/2, or 2 of 4.", "\\frac{1}{2}", ["\\frac{1}{2}"]),
    ],
)
def test_only_the_same_number_is_another_spelling(step, answer, expected):
    assert spellings(step, answer) == expected


@pytest.mark.parametrize(
    ("following", "count"),
    [
        ([" So he bakes 2 loaves.", " Wait, is flour left after 2 loaves?"], 1),
        ([" Because 2 times 200 is 400.", " So he bakes 2.", " Yes, 2."], 2),
        ([" Let me check.", " So he bakes 2."], 0),
        ([" 2 * 200 = 400.", " 400 / 2 = 200.", " 1 + 1 = 2."], 2),
        ([], 0),
    ],
)
def test_the_conclusion_stops_before_the_checks(following, count):
    assert conclusion_in(following, "2") == "".join(following[:count])


@pytest.mark.parametrize("final", ["\\boxed{ANSWER}", None])
def test_the_thinking_ends_with_its_conclusion_and_a_blank_line_at_any_rate(final):
    scorer = Scorer(tiny_model(), tiny_tokenizer("qwen3"))
    response = "<think>\nOkay. 24 - 5 = 19. So 19 are left. Wait, let me check.\n</think>\n\n\\boxed{19}"
    core = find_core(scorer, QUESTION, response, confidence=0)
    assert prune_core(core, 0.9, final) == "<think>\n24 - 5 = 19. So 19 are left.\n\n</think>\n\n\\boxed{19}"
    assert prune_core(core, 0, final, conclude=False) == "<think>\nOkay. 24 - 5 = 19.\n</think>\n\n\\boxed{19}"


def test_nothing_after_the_cut_is_run():
    scorer, counts = Scorer(tiny_model(), tiny_tokenizer()), []
    scorer.model.register_forward_pre_hook(
        lambda _, __, inputs: counts[-1].append(inputs["input_ids"].numel()), with_kwargs=True
    )
    for tail in ("", "", "Let me check 19 once more. " * 20):
        counts.append([])
        find_core(scorer, QUESTION, native_response("smollm2", THRICE + tail), confidence=0)
    assert counts[1] == counts[2]


@pytest.mark.parametrize(
    ("question", "steps", "cuts"),
    [
        ("4 friends share 16 buns. How many each?", ["She has 4 friends.", " 16 / 4 = 4.", " So 4 each."], [2, 3]),
        ("4 friends share 16 buns. How many each?", ["She has 4 friends.", " That gives 4."], [1, 2]),
        ("Two share 8 buns. How many each?", ["Half of 8 is 4.", " Hmm.", " Check: 8 / 2 = 4."], [1, 3]),
    ],
)
def test_repeating_a_number_of_the_question_is_no_place_to_cut(question, steps, cuts):
    assert possible_cuts(question, steps, "4") == cuts


def test_measuring_for_thinning_runs_each_step_once_for_each_length_of_skip():
    scorer, counts = Scorer(tiny_model(), tiny_tokenizer()), []
    scorer.model.register_forward_pre_hook(
        lambda _, __, inputs: counts[-1].append(inputs["input_ids"].numel()), with_kwargs=True
    )
    for skip in (0, 0, 2):
        counts.append([])
        core = find_core(scorer, QUESTION, native_response("smollm2", THRICE), confidence=0.99, longest_skip=skip)
    assert sum(counts[2]) - sum(counts[1]) < 2 * sum(core.tokens)


@torch.no_grad()
@pytest.mark.parametrize("exits", [(), (1, 2), (3, 5)])
@pytest.mark.parametrize("family", ["llama", "nemotron_h"])
def test_jump_costs_equal_plain_passes(family, exits):
    scorer, rng = Scorer(tiny_model(family), tiny_tokenizer()), random.Random(0)
    prompt, *steps = ([rng.randrange(20, 600) for _ in range(rng.randint(1, 9))] for _ in range(6))

    def logps(last, step):
        return token_logps(scorer.model, prompt + [token for ids in steps[: last + 1] for token in ids], steps[step])

    spans = [(i, j) for j in range(5) for i in range(-1, j - 1) if j - i <= 3]
    expected = {(i, j): (logps(j - 1, j) - logps(i, j)).clamp(min=0).sum().item() for i, j in spans}
    reading = _Reading(scorer, prompt, steps)
    for count in exits:
        reading.early_exit(count, ["19"])
    assert reading.jump_costs(5, 2) == pytest.approx(expected, abs=1e-3)


def test_thinning_takes_the_cheapest_step_first_and_keeps_what_a_later_one_needs():
    steps = ["Okay.", " First add: 15 + 9 = 24.", " Hmm.", " Now take some away.", " So 24 - 5 = 19."]
    jumps = {(-1, 1): 2.0, (0, 2): 0.0, (1, 3): 1.0, (2, 4): 9.0, (-1, 2): 0.0, (0, 3): 0.0}
    assert removal_order(QUESTION, steps, [2, 9, 2, 5, 9], jumps) == [2, 0]


@pytest.mark.parametrize("working", [" Adding, 15 and 9 is 24.", " She gives away 45 / 9 = 5."])
def test_thinning_keeps_a_working_whose_result_the_next_step_repeats(working):
    steps = ["Okay.", working, f" So that is {working.split()[-1]}", " The answer is 19."]
    assert removal_order(QUESTION, steps, [2, 9, 6, 6], {(-1, 1): 1.0, (0, 2): 0.0, (-1, 2): 0.0}) == [0]


def test_a_working_that_must_stay_does_not_use_up_its_neighbours_skip():
    steps = ["Okay.", " Adding, 15 and 9 is 24.", " Hmm.", " So 15 + 9 = 24.", " The answer is 19."]
    assert removal_order(QUESTION, steps, [2, 9, 2, 6, 6], {(0, 2): 0.0, (1, 3): 1.0}) == [2]


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_pruned_core_is_a_correct_response_in_the_models_own_format(template):
    scorer = Scorer(tiny_model(), tiny_tokenizer(template))
    response = native_response(template)
    core = Core(**asdict(find_core(scorer, QUESTION, response, confidence=0)))
    lengths = []
    for rate in (0, 0.3, 0.6):
        short = prune_core(core, rate)
        reasoning = split_steps(scorer.chat.split(short).reasoning)
        assert is_correct(short, 19) and scorer.chat.completion(short) == short
        assert scorer.chat.visible(short).endswith("The answer is $\\boxed{19}$.")
        assert {step.strip() for step in reasoning} <= {step.strip() for step in split_steps(REASONING)}
        assert count_ungrounded(QUESTION, reasoning) == 0
        lengths.append(len(short))
    assert lengths[0] > lengths[1] >= lengths[2]
    assert prune_core(core, final=None).endswith(core.final)


@pytest.mark.parametrize("template", ["qwen3", "deepseek_r1_distill"])
def test_a_response_that_hit_the_cap_is_closed_where_it_had_settled(template):
    scorer = Scorer(tiny_model(), tiny_tokenizer(template))
    opening = "<think>\n" * (template == "qwen3")
    core = find_core(scorer, QUESTION, opening + "So 24 - 5 = 19. Wait, is 2", "19", confidence=0)
    assert prune_core(core, final=None) == opening + "So 24 - 5 = 19.\n\n</think>\n\nThe answer is $\\boxed{19}$."
    assert not find_core(scorer, QUESTION, opening + "Hmm. So it is 19", "19", confidence=0).settled  # or 190


def test_a_rate_in_tokens_comes_within_half_a_step():
    rng = random.Random(0)
    for _ in range(200):
        tokens, rate = [rng.randint(1, 30) for _ in range(rng.randint(1, 20))], rng.random() * 0.99
        removed = within_share(rng.sample(range(len(tokens)), len(tokens)), tokens, rate)
        assert abs(sum(tokens[index] for index in removed) - rate * sum(tokens)) <= max(tokens) / 2
