import math

import pytest
import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask
from transformers.models.llama.modeling_llama import eager_attention_forward

from tests.tiny import FAMILIES, QUESTION, RESPONSE, tiny_model, tiny_tokenizer
from tts import ChatFormat, Scorer
from tts.steering import Directions, difference_of_means, steer, step_states
from tts.steering.cases import find_cases, is_right
from tts.steering.trials import Intervention, try_interventions
from tts.text.tokens import tokenize_response

CONTEXT, STEP = list(range(20, 45)), list(range(50, 57))
STEP_TOKENS = range(len(CONTEXT), len(CONTEXT) + len(STEP))
IDS = torch.tensor([CONTEXT + STEP + [70, 71]])
VECTOR = 3 * torch.randn(32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def raw_answers(monkeypatch):
    """A random model closes no brace, so take its first few tokens as its answer."""
    monkeypatch.setattr(
        "tts.scoring.early_exit.until_closing_brace", lambda text: text if text.count(",") == 3 else None
    )
    monkeypatch.setattr(ChatFormat, "decode", lambda _, ids: ",".join(map(str, ids)))


def plain_answer(scorer):
    ids = CONTEXT + STEP + scorer.cue_ids
    for _ in range(4):
        ids.append(scorer.model(torch.tensor([ids])).logits[0, -1].argmax().item())
    return scorer.chat.decode(ids[-4:])


def test_the_direction_is_the_difference_of_means(tmp_path):
    model, chat = tiny_model(num_hidden_layers=3), ChatFormat(tiny_tokenizer())
    steps = tokenize_response(chat, RESPONSE).step_ids

    def last_state(question, index):
        ids = chat.encode(chat.prompt(question)) + [token for step in steps[: index + 1] for token in step]
        return torch.cat(model(torch.tensor([ids]), output_hidden_states=True).hidden_states[1:3])[:, -1]

    states = (step_states(model, chat, question, RESPONSE) for question in (QUESTION, "Why?"))
    Directions(difference_of_means(states, {"tts": ([(0, 1), (1, 4)], [(1, 0)])}), {"model": "m"}).save(tmp_path / "d")
    expected = (last_state(QUESTION, 1) + last_state("Why?", 4)) / 2 - last_state("Why?", 0)
    loaded = Directions.load(tmp_path / "d")
    torch.testing.assert_close(loaded.vectors["tts"][:2], expected, atol=1e-4, rtol=0)
    assert loaded.metadata == {"model": "m"}


@pytest.mark.parametrize("family", FAMILIES)
def test_only_the_chosen_tokens_and_layer_change_and_all_is_cleaned_up(family):
    model, inputs = (
        tiny_model(family, **({} if "3_5" in family or family == "nemotron_h" else {"num_hidden_layers": 3})),
        [],
    )
    for layer in model.get_decoder().layers[1:3]:
        layer.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0][0]))
    plain = model(IDS).logits
    with pytest.raises(KeyError), steer(model, VECTOR, 1, STEP_TOKENS):
        model(IDS)
        raise KeyError
    expected = torch.zeros_like(inputs[1])
    expected[list(STEP_TOKENS)] = VECTOR
    assert torch.equal(inputs[2], inputs[0])
    torch.testing.assert_close(inputs[3] - inputs[1], expected, atol=1e-5, rtol=0)
    with steer(model, 0 * VECTOR, 1, STEP_TOKENS):
        assert torch.equal(model(IDS).logits, plain)


@pytest.mark.parametrize("family", ["llama", "gpt_oss", "nemotron_h"])
def test_generating_through_a_cache_steers_the_same_tokens(family):
    model = tiny_model(family)
    with steer(model, 5 * VECTOR, 0, [0, 30, IDS.shape[1] + 1]):
        cached, uncached = (
            model.generate(IDS, max_new_tokens=6, do_sample=False, use_cache=use) for use in (True, False)
        )
    assert torch.equal(cached, uncached)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_reused_context_gives_the_answers_of_a_pass_for_each(family, raw_answers):
    scorer = Scorer(tiny_model(family), tiny_tokenizer(), pass_tokens=37)
    interventions = [Intervention(layer, scale * VECTOR) for layer in (0, 1) for scale in (0, 3, -20)]
    expected = []
    for intervention in interventions:
        with steer(scorer.model, intervention.vector, intervention.layer, STEP_TOKENS):
            expected.append(plain_answer(scorer))
    assert [outcome.answer for outcome in try_interventions(scorer, CONTEXT, STEP, interventions, "5")] == expected
    assert len(set(expected)) > 1


@pytest.mark.parametrize("scale", [0, 1, 100])
def test_attention_scaling_and_shares_equal_eager_attention(scale, raw_answers):
    scorer = Scorer(tiny_model(), tiny_tokenizer())
    [outcome] = try_interventions(scorer, CONTEXT, STEP, [Intervention(0, attention_scale=scale)], None)
    shares = {}

    def scaled(module, query, key, value, mask, **options):
        mask = mask.clone()
        if module.layer_idx == 0:
            mask[..., list(STEP_TOKENS)] += math.log(scale) if scale else -1e9
        output, weights = eager_attention_forward(module, query, key, value, mask, **options)
        shares.setdefault(module.layer_idx, weights[0, :, -1, list(STEP_TOKENS)].sum(-1).mean().item())
        return output, weights

    AttentionInterface.register("scaled", scaled)
    AttentionMaskInterface.register("scaled", eager_mask)
    scorer.model.config._attn_implementation = "scaled"
    assert outcome.answer == plain_answer(scorer)
    assert outcome.attention == pytest.approx(shares, abs=1e-5)


def test_cases_are_chosen_as_the_paper_says(small_model, small_tokenizer, monkeypatch):
    monkeypatch.setattr("tts.scoring.early_exit.MAX_ANSWER_TOKENS", 8)  # as far as `right` decodes
    scorer = Scorer(small_model, small_tokenizer)
    response = "Ava has 15 + 9 = 24 books.\nThen she has 24 - 5 = 19 books.\n"
    response += "She began with 15 books.\nSo 19 are left.\nThe answer is 19."
    cases = find_cases(scorer, scorer.score(QUESTION, response), "19")

    closers = [token for piece, token in small_tokenizer.get_vocab().items() if "}" in piece]

    def right(ids):
        ids = torch.tensor([ids + scorer.cue_ids])
        generated = small_model.generate(ids, max_new_tokens=8, do_sample=False, eos_token_id=closers)
        text = small_tokenizer.decode(generated[0, ids.shape[1] :])
        return is_right(text.partition("}")[0], "19")

    assert cases
    for case in cases:
        assert right(case.context)
        assert right(case.context + case.step) == (case.test == "engagement")
