import cProfile
import math
import random
from dataclasses import asdict
from itertools import chain
from statistics import median

import pytest
import torch
from datasets import Dataset

from tests.tiny import QUESTION, REASONING, TEMPLATES, native_response, tiny_model, tiny_tokenizer
from tts import ChatFormat, Core, Scorer, find_core, is_correct, prune_core, prune_dataset, split_steps
from tts.pruning.core import conclusion_in, possible_cuts, possible_jumps, removal_order
from tts.pruning.removal import within_share
from tts.scoring.core import find_cores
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


def test_what_lies_well_past_the_cut_is_not_run():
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


def chatter(steps, seed=0):
    """Filler, sums that later steps use, and the answer now and then."""
    rng, kinds = random.Random(seed), ["Hmm, okay. ", "Let me check that again. ", "So it is 19. ", "{} + {} = {}. "]
    return "".join(rng.choice(kinds).format(*rng.choices(range(20, 20 + steps), k=3)) for _ in range(steps))


@pytest.mark.parametrize("family", ["llama", "gpt_oss", "nemotron_h"])
def test_traces_in_shared_passes_get_the_cuts_and_jump_costs_of_plain_passes(family, monkeypatch):
    tokenizer, measured = tiny_tokenizer(), []
    chat = ChatFormat(tokenizer, system="You are a careful assistant who thinks before answering. " * 3)
    scorer = Scorer(tiny_model(family), tokenizer, chat=chat, pass_tokens=300)
    monkeypatch.setattr("tts.scoring.core.removal_order", lambda _, costs: measured.append(costs))
    traces = [
        (QUESTION, native_response("smollm2", chatter(9, seed // 2) + THRICE[: 40 * seed]), None) for seed in range(5)
    ]
    prompt, (cue, target) = chat.encode(chat.prompt(QUESTION)), scorer.probe("19")

    def logps(steps, count, tokens, suffix=()):
        return token_logps(scorer.model, [*prompt, *chain(*steps[:count]), *suffix], tokens)

    splits = [tokenize_response(chat, response) for _, response, _ in traces]
    exits = [
        {
            n: logps(split.step_ids, n, target, cue).sum().exp().item()
            for n in possible_cuts(QUESTION, split.steps, "19")
        }
        for split in splits
    ]
    confidence = 1.01 * median(chance for own in exits for chance in own.values())
    cores = list(find_cores(scorer, [*traces[:4], (QUESTION, "<think>Hmm.", None), traces[4]], confidence=confidence))
    assert cores.pop(4).reason == "no_answer"
    for core, own, split, costs in zip(cores, exits, splits, measured, strict=True):
        cut, steps = next((count for count, chance in own.items() if chance > confidence), None), split.step_ids
        assert (core.settled, core.steps) == (cut is not None, split.steps[:cut])
        expected = {
            (i, j): (logps(steps, j, steps[j]) - logps(steps, i + 1, steps[j])).clamp(min=0).sum().item()
            for i, j in possible_jumps(QUESTION, core.steps, 2)
        }
        assert costs == pytest.approx(expected, abs=1e-3)
    assert sum(map(len, measured)) > 10


@pytest.mark.slow
def test_ten_times_the_steps_cost_the_host_at_most_twelve_times_the_calls_and_few_reads_from_the_device():
    scorer, calls, reads = Scorer(tiny_model(max_position_embeddings=2**15), tiny_tokenizer(), pass_tokens=8192), [], []

    class OnDevice(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function.__name__ in ("tolist", "item", "cpu", "nonzero", "__bool__", "__float__", "__int__"):
                reads.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    scorer.model.lm_head.register_forward_hook(lambda _, __, logits: logits.as_subclass(OnDevice))
    for steps in (40, 40, 400):
        reads.clear()
        with cProfile.Profile() as profile:
            core = find_core(scorer, QUESTION, native_response("smollm2", chatter(steps)))
        calls.append(sum(entry.callcount for entry in profile.getstats()))
    assert len(core.steps) > 390 and len(core.removal_order) > 100
    assert calls[2] <= 12 * calls[1] and 0 < len(reads) <= 25


def test_a_truncated_response_that_never_settles_is_not_measured_for_thinning():
    scorer = Scorer(tiny_model(), tiny_tokenizer("deepseek_r1_distill"))
    assert find_core(scorer, QUESTION, THRICE + "And", "19").removal_order == []
    assert find_core(scorer, QUESTION, native_response("deepseek_r1_distill", THRICE)).removal_order


def thin(steps, tokens, costs):
    return removal_order(tokens, {jump: costs[jump] for jump in possible_jumps(QUESTION, steps, 2) if jump in costs})


def test_thinning_equals_trying_every_step_each_time_and_leaves_no_number_without_its_source():
    for seed in range(30):
        rng, steps = random.Random(seed), split_steps(chatter(14, seed))
        tokens = [rng.randint(1, 3) for _ in steps]
        jumps = {jump: rng.randrange(4) for jump in possible_jumps(QUESTION, steps, 3)}  # with many ties
        kept, ungrounded = list(range(-1, len(steps))), count_ungrounded(QUESTION, steps)
        for step in [*removal_order(tokens, jumps), None]:
            costs = {
                b: (jumps[a, c] - jumps.get((a, b), 0) - jumps.get((b, c), 0)) / tokens[b]
                for a, b, c in zip(kept, kept[1:], kept[2:], strict=False)
                if (a, c) in jumps
            }
            assert step == min(costs, key=costs.get, default=None)
            kept = [other for other in kept if other != step]
            assert count_ungrounded(QUESTION, [steps[index] for index in kept[1:]]) <= ungrounded


def test_thinning_takes_the_cheapest_step_first_and_keeps_what_a_later_one_needs():
    steps = ["Okay.", " First add: 15 + 9 = 24.", " Hmm.", " Now take some away.", " So 24 - 5 = 19."]
    jumps = {(-1, 1): 2.0, (0, 2): 0.0, (1, 3): 1.0, (2, 4): 9.0, (-1, 2): 0.0, (0, 3): 0.0}
    assert thin(steps, [2, 9, 2, 5, 9], jumps) == [2, 0]


@pytest.mark.parametrize("working", [" Adding, 15 and 9 is 24.", " She gives away 45 / 9 = 5."])
def test_thinning_keeps_a_working_whose_result_the_next_step_repeats(working):
    steps = ["Okay.", working, f" So that is {working.split()[-1]}", " The answer is 19."]
    assert thin(steps, [2, 9, 6, 6], {(-1, 1): 1.0, (0, 2): 0.0, (-1, 2): 0.0}) == [0]


def test_a_working_that_must_stay_does_not_use_up_its_neighbours_skip():
    steps = ["Okay.", " Adding, 15 and 9 is 24.", " Hmm.", " So 15 + 9 = 24.", " The answer is 19."]
    assert thin(steps, [2, 9, 2, 6, 6], {(0, 2): 0.0, (1, 3): 1.0}) == [2]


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


def test_a_dataset_is_pruned_as_each_of_its_rows_would_be():
    scorer = Scorer(tiny_model(), tiny_tokenizer())
    first, last = (native_response("smollm2", reasoning) for reasoning in (THRICE, REASONING))
    rows = Dataset.from_dict({"question": [QUESTION] * 3, "response": [first, "<think>Hmm.", last]})
    pruned = prune_dataset(rows, scorer, 0.3, "tts_core")
    first, last = (prune_core(find_core(scorer, QUESTION, response), 0.3) for response in (first, last))
    assert list(pruned["response"]) == [first, "<think>Hmm.", last]
    assert list(pruned["skipped"]) == ["", "no_answer", ""]
