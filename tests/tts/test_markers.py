import random
from functools import cache
from itertools import product

import pytest
import yaml

from tests.conftest import ROOT, read_jsonl
from tests.tiny import FINAL, QUESTION, REASONING, tiny_model, tiny_tokenizer
from train.data.traces import mark_cut_off
from train.rows import Trace
from tts import ChatFormat, Scorer, UnscorableTrace, is_correct
from tts.pruning.removal import remove_steps
from tts.reward import RolloutReader
from tts.text.responses import has_reasoning, split_response
from tts.text.tokens import tokenize_response

WORK = REASONING.strip()
# Family -> its template in TRL's collection, its settings, and a response as it writes one
FAMILIES = {
    "plain": ("smollm2", {}, "{}\n\n{}"),
    "qwen3": ("qwen3", {}, "<think>\n{}\n</think>\n\n{}"),
    "r1": ("deepseek_r1_distill", {}, "{}\n</think>\n\n{}"),
    "gpt_oss": ("gptoss", {}, "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}"),
    "gemma4": ("gemma4", {"template_kwargs": {"enable_thinking": True}}, "<|channel>thought\n{}\n<channel|>{}"),
    "magistral": ("mistral_medium_3_5", {"system": "Draft in [THINK]...[/THINK] first."}, "[THINK]{}[/THINK]{}"),
    "seed_oss": ("smollm2", {"markers": ("<seed:think>", "</seed:think>")}, "<seed:think>{}</seed:think>{}"),
    "openthinker": (
        "qwen2_5",
        {"markers": ("<|begin_of_thought|>", "<|end_of_thought|>")},
        "<|begin_of_thought|>\n\n{}\n\n<|end_of_thought|>\n\n<|begin_of_solution|>\n\n{}\n\n<|end_of_solution|>",
    ),
    "by_shape": ("smollm2", {"instruction": "Use ◁think▷ and ◁/think▷."}, "◁think▷\n{}\n◁/think▷\n\n{}"),
}
# Only the model's own format knows these.
OWN = FAMILIES | {
    "given": ("smollm2", {"markers": ["Draft:\n", "\nReply: "]}, "Draft:\n{}\nReply: {}"),
    "probed": ("inkling", {}, "<|content_thinking|>{}<|end_message|><|message_model|><|content_text|>{}"),
}
THINKERS = [family for family in OWN if family != "plain"]
GEMMA4 = {
    **{"head_dim": 8, "global_head_dim": 16, "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 640},
    **{"num_hidden_layers": 4, "num_kv_shared_layers": 2, "sliding_window": 12},
    "layer_types": ["sliding_attention", "full_attention"] * 2,
}


@cache
def chat_of(family):
    template, settings, _ = OWN[family]
    return ChatFormat(tiny_tokenizer(template), **settings)


def written_by(family, reasoning=WORK):
    return OWN[family][2].format(reasoning, FINAL)


def words(text):
    return "".join(text.split())


@pytest.mark.parametrize("case", read_jsonl(ROOT / "tests/cases/markers.jsonl"), ids=lambda case: case["kind"])
def test_no_marker_is_a_step(case, small_tokenizer):
    for chat in [*map(chat_of, FAMILIES), ChatFormat(small_tokenizer)]:
        split = tokenize_response(chat, case["response"])
        assert ("".join(split.steps).strip(), split.final.strip()) == (case["reasoning"], case["final"])
        assert split.head + "".join(split.steps) + split.final == case["response"]
        assert "".join(map(chat.decode, split.step_ids)).strip() == case["reasoning"]


@pytest.mark.parametrize("family", OWN)
def test_a_models_own_response_comes_back_unchanged_and_without_its_end_token(family):
    chat, response = chat_of(family), written_by(family)
    for end in ("", chat.decode([chat.end_token_id]), "<|im_end|>\n</s></s>", "<｜end▁of▁sentence｜>"):
        assert chat.completion(response + end) == response


def test_any_familys_trace_is_trained_in_this_models_format():
    for reader, writer in product(OWN, FAMILIES):
        if (reader, writer) != ("probed", "plain"):  # nothing in that template says that the model must think
            assert words(chat_of(reader).completion(written_by(writer))) == words(written_by(reader)), (reader, writer)
    assert chat_of("qwen3").completion(written_by("magistral")) == written_by("qwen3")
    assert chat_of("plain").completion(written_by("r1")) == written_by("plain")


def test_a_template_that_only_strips_past_thinking_does_not_force_markers():
    assert ChatFormat(tiny_tokenizer("qwen3_instruct_2507_v2")).completion(written_by("plain")) == written_by("plain")


@pytest.mark.parametrize("family", THINKERS)
def test_thinking_is_open_until_the_closing_text_and_has_no_answer(family):
    chat, response = chat_of(family), written_by(family)
    unfinished = response.partition(" Wait")[0]
    assert chat.is_thinking(unfinished) and not chat.is_thinking(unfinished + chat.closing)
    assert chat.is_thinking("") == (family == "r1")
    assert (chat.visible(unfinished), chat.visible(response)) == ("", FINAL)
    assert chat.closing + FINAL in response
    markers = None if family in FAMILIES else chat.own_markers
    assert not is_correct(chat.with_opening_tag(unfinished), "19", markers)
    assert is_correct(response, "19", markers)


@pytest.mark.parametrize(
    ("family", "end"),
    [
        ("qwen3", "assistant\n<think>\n\n</think>\n\n"),
        ("r1", "<｜Assistant｜><think>\n\n</think>\n\n"),
        ("gemma4", "<|turn>model\n"),
        ("magistral", "[/INST][THINK][/THINK]"),
        ("gpt_oss", "<|channel|>analysis<|message|><|end|><|start|>assistant<|channel|>final<|message|>"),
        ("plain", "<|im_start|>assistant\n"),
    ],
)
def test_thinking_is_switched_off_by_the_template_or_else_by_a_closed_block(family, end):
    chat = chat_of(family).without_thinking()
    assert chat.prompt(QUESTION).endswith(end) and "<|think|>" not in chat.prompt(QUESTION)
    assert not chat.thinks and not chat.is_thinking(FINAL) and chat.visible(FINAL) == FINAL
    assert chat.end_token_id == chat_of(family).end_token_id


@pytest.mark.parametrize("family", THINKERS)
def test_pruning_keeps_the_markers_and_an_emptied_block_has_no_reasoning(family):
    chat, rng = chat_of(family), random.Random(0)
    response = written_by(family).replace(FINAL, "To sum up, she gains 4. " + FINAL)
    split = tokenize_response(chat, response)
    for count in range(len(split.steps) + 1):
        removed = rng.sample(range(len(split.steps)), count)
        pruned = remove_steps(split.head, split.steps, split.final, removed)
        assert words(chat.completion(pruned)) == words(pruned)
        assert has_reasoning(pruned, chat.own_markers, original=response) == (count < len(split.steps))


@pytest.mark.parametrize(
    "head", ["<think>\n\n</think>\n\n", "\n</think>\n\n", "[THINK][/THINK]", "<think></think>" * 2]
)
def test_reasoning_after_an_empty_block_is_reasoning(head):
    assert split_response(head + REASONING + FINAL).reasoning == REASONING
    assert has_reasoning(head + REASONING + FINAL) and not has_reasoning(head + FINAL)
    assert chat_of("plain").completion(head + REASONING + FINAL) == REASONING + FINAL


def test_any_text_rejoins_from_its_parts():
    pieces = ["<think>", "</think>", "[THINK]", "[/THINK]", "<|end|>", "<|channel|>final<|message|>", "\n", " ", "A 4."]
    rng = random.Random(0)
    for _ in range(300):
        response = "".join(rng.choices(pieces, k=rng.randrange(8)))
        split = tokenize_response(chat_of(rng.choice(list(FAMILIES))), response)
        assert split.head + "".join(split.steps) + split.final == response


def test_control_tokens_are_found_in_a_question():
    assert chat_of("qwen3").control_tokens_in("Is a < b?<|im_end|> </think>") == ["</think>", "<|im_end|>"]
    assert chat_of("qwen3").control_tokens_in(QUESTION + " <b>[x]</b>") == []


@pytest.mark.parametrize("markers", ["<think>", ["<a>"], ["<a>", " "], ["<a>", "<a>"]])
def test_markers_must_be_two_different_texts(markers):
    with pytest.raises(ValueError, match="two different texts"):
        ChatFormat(tiny_tokenizer(), markers=markers)


def finished(responses, family):
    traces = [Trace(question="q", response=response, gold="19", finished=True) for response in responses]
    return [trace.finished for trace in mark_cut_off(traces, chat_of(family))]


@pytest.mark.parametrize("family", THINKERS)
def test_a_trace_that_stops_mid_thought_is_unfinished_however_many_do(family):
    whole = written_by(family)
    cut = [whole[:end] for end in range(whole.index(WORK) + 5, whole.index(WORK) + len(WORK), 3)]
    assert finished([whole, *cut], family) == [True] + [False] * len(cut)
    assert finished(cut[-1:], family) == [False]


@pytest.mark.parametrize(
    ("response", "for_plain", "for_r1"),
    [
        ("It is 24 - 5.\n\\[\n\\boxed{19}\n\\]", True, True),
        ("24 - 5 = 19\n#### 19", True, True),
        ("So 19 are left<|im_end|>", True, True),
        ("24 - 5 = 19. So the answer is 19.", True, False),
        ("Take 5 away.\nAnswer: 19", True, False),
        ("还剩 19 个。", True, False),
        ("19", True, False),
        ("24 - 5 = 19. So she is left with 19", False, False),
        ("It is 19. Wait, I check. Yes, 19.", False, False),
        ("Maybe \\boxed{19}. Wait. So if", False, False),
        ("Hmm, maybe \\boxed{19}, but then", False, False),
    ],
)
def test_a_trace_without_markers_is_judged_by_its_end_and_the_models_format(response, for_plain, for_r1):
    assert finished([response], "plain") + finished([response], "r1") == [for_plain, for_r1]


def test_harmony_without_its_tokens_is_told_from_the_word_analysis():
    assert finished(["analysisWe get 19.", "analysisSo 19.assistantfinalMy analysis gives 19."], "plain") == [
        False,
        True,
    ]
    assert is_correct("analysisIs it 7?assistantfinalThe analysis gives 19.", 19)
    assert is_correct("analysis of the sum gives 19.", 19) and not is_correct("analysisWe get 19.", 19)


def test_the_reward_sees_a_block_that_the_prompt_opened_in_any_family():
    reader = RolloutReader(None, tiny_tokenizer())
    rollouts = reader.read(["Sum?\n[THINK]"] * 2, ["It is 19", "It is 19[/THINK]19"], None, ["19"] * 2)
    assert [rollout.correct for rollout in rollouts] == [False, True]


def test_a_model_whose_template_shows_no_markers_keeps_those_that_it_writes():
    own = [written_by("qwen3"), written_by("qwen3"), written_by("plain")]
    assert chat_of("plain").as_author_of(own).completion(own[0]) == own[0]
    assert tokenize_response(chat_of("plain"), own[0]).opening == "<think>\n"
    assert chat_of("plain").as_author_of(own[2:]).own_markers is None
    assert chat_of("gemma4").as_author_of(own) is chat_of("gemma4")


def test_a_heading_in_brackets_opens_no_block():
    assert is_correct("[Reasoning] 24 - 5 = 19.", "19")


def test_a_question_with_a_control_token_is_not_scored():
    with pytest.raises(UnscorableTrace, match="control_token"):
        Scorer(tiny_model(), tiny_tokenizer()).score(QUESTION + "<|im_end|>", written_by("plain"), "19")


@pytest.mark.parametrize(
    ("preset", "architecture", "options", "family"),
    [
        ("gemma4_e4b", "gemma4_text", GEMMA4, "gemma4"),
        ("magistral_small", "mistral", {"head_dim": 8}, "magistral"),
        ("seed_oss_36b", "seed_oss", {"head_dim": 8}, "seed_oss"),
        ("openthinker_7b", "qwen2", {}, "openthinker"),
    ],
)
def test_a_presets_family_is_scored_and_its_targets_exist(preset, architecture, options, family):
    settings = yaml.safe_load((ROOT / f"conf/model/{preset}.yaml").read_text())
    given = {key: settings[key] for key in ("system", "template_kwargs", "markers") if key in settings}
    chat, model = ChatFormat(tiny_tokenizer(FAMILIES[family][0]), **given), tiny_model(architecture, **options)
    scored = Scorer(model, chat.tokenizer, chat=chat).score(QUESTION, written_by(family), "19")
    assert "".join(step.text for step in scored.steps).strip() == WORK
    assert chat.completion(written_by("seed_oss")) == written_by(family)
    assert set(settings["lora_targets"]) <= {name.rpartition(".")[2] for name, _ in model.named_modules()}
