import json
import math
import re
import statistics

import pytest
import torch
from accelerate import dispatch_model
from peft import LoraConfig, get_peft_model

from tests.tiny import FAMILIES, QUESTION, REASONING, RESPONSE, TEMPLATES, native_response, tiny_model, tiny_tokenizer
from tts import ChatFormat, ScoredTrace, Scorer, UnscorableTrace, UnsupportedModel, prune
from tts.grading.answers import until_closing_brace
from tts.scoring.reference import reference_logps
from tts.scoring.support import TESTED_MODEL_TYPES

OTHER = ("What is 6 times 7, plus 1?", "First, 6 * 7 = 42. Now add.\nThen 42 + 1 = 43. It is \\boxed{43}.")


def logps(scored, draw=0):
    return torch.tensor([step.draws[draw].logp for step in scored.steps])


def assert_equals_reference(scorer, scored, draw=0, tolerance=1e-4):
    trace = scorer.prepare(scored.question, scored.response)
    expected = reference_logps(scorer.model, trace, *scorer.probe(scored.answer), draw)
    torch.testing.assert_close(logps(scored, draw), torch.tensor(expected), atol=tolerance, rtol=0)


@torch.no_grad()
def greedy_answer(scorer, scored):
    ids = scorer.prepare(scored.question, scored.response).intact_ids + scorer.cue_ids[:-1]
    ranked = scorer.model(torch.tensor([ids])).logits[0, -1].argsort(descending=True).tolist()
    ids = torch.tensor([[*ids, next(token for token in ranked if re.match(r"{(?!})", scorer.chat.decode([token])))]])

    def answer(generated):
        return until_closing_brace(scorer.chat.decode(generated[0, ids.shape[1] - 1 :])[1:])

    closed = [lambda generated, _: torch.tensor([answer(generated) is not None])]
    options = {"max_new_tokens": 64, "do_sample": False, "eos_token_id": scorer.chat.end_token_id}
    return answer(scorer.model.generate(ids, stopping_criteria=closed, **options))


def test_only_tested_families_skip_the_check():
    assert set(FAMILIES) == TESTED_MODEL_TYPES


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("pass_tokens", [4096, 61])
def test_every_family_equals_one_pass_per_probe(family, pass_tokens):
    scorer = Scorer(tiny_model(family), tiny_tokenizer(), pass_tokens=pass_tokens)
    results = list(scorer.score_many([(QUESTION, RESPONSE), OTHER], answers=["19", "\\frac{1}{2}"]))
    assert logps(results[0]).std() > 0.05  # the probes really differ
    for scored in results:
        assert_equals_reference(scorer, scored)


def test_probes_equal_ones_built_from_the_public_text_alone():
    model, tokenizer = tiny_model(), tiny_tokenizer()
    scored = Scorer(model, tokenizer, merged_brace=False).score(QUESTION, RESPONSE, answer="19")

    def logp(*texts):
        *context, target = (tokenizer.encode(text, add_special_tokens=False) for text in (*texts, scored.target))
        ids = torch.tensor([[token for piece in (*context, target) for token in piece]])
        return model(ids).logits[0, -len(target) - 1 : -1].log_softmax(-1)[range(len(target)), target].sum().item()

    for index, step in enumerate(scored.steps):
        intact = [earlier.text for earlier in scored.steps[:index]]
        changed = [earlier.perturbed or earlier.text for earlier in scored.steps[:index]]
        expected = [
            logp(scored.prompt, *c, s, scored.cue) for c in (intact, changed) for s in (step.text, step.perturbed)
        ]
        assert step.logp == pytest.approx(expected, abs=1e-4)
        a, b, c, d = map(math.exp, step.logp)
        assert (step.necessity, step.sufficiency, step.tts) == (a - b, c - d, (abs(a - b) + abs(c - d)) / 2)
    assert scored.answer_logp == scored.steps[-1].logp[0]


def test_a_real_model_equals_the_reference_and_greedy_decoding(small_model, small_tokenizer):
    scorer = Scorer(small_model, small_tokenizer)
    wrong_draft = (OTHER[0], OTHER[1].replace("{43}", "{4000}"))
    first, second = scorer.score_many([("What is 8 - 5?", "Easy. 8 - 5 = 3. So \\boxed{3}."), wrong_draft])
    assert_equals_reference(scorer, first)
    for scored in (first, second):
        assert (scored.answer, scored.answer_source) == (greedy_answer(scorer, scored), "early_exit")
    assert second.answer != "4000"


@pytest.mark.parametrize("family", ["llama", "gpt_oss", "nemotron_h", "qwen3_5_text"])
def test_the_early_exit_answer_is_the_greedy_one_when_the_draft_fails(family):
    model, tokenizer = tiny_model(family), tiny_tokenizer()
    with torch.no_grad():  # make a brace likely within a few tokens
        model.lm_head.weight[tokenizer.convert_tokens_to_ids("}")] *= -3 if family == "nemotron_h" else 2.5
    scorer = Scorer(model, tokenizer)
    results = list(scorer.score_many([(QUESTION, RESPONSE), OTHER, ("Why?", "Two is 2. So \\boxed{2}")]))
    assert "early_exit" in {scored.answer_source for scored in results}
    for scored, own in zip(results, ["19", "43", "2"], strict=True):
        assert scored.answer == (greedy_answer(scorer, scored) or own)
    assert_equals_reference(scorer, results[1], tolerance=1e-3)


def test_without_a_closing_brace_the_responses_answer_is_used_or_the_trace_refused():
    model, tokenizer = tiny_model(), tiny_tokenizer()
    with torch.no_grad():
        model.lm_head.weight[[token for piece, token in tokenizer.get_vocab().items() if "}" in piece]] = 0
    scorer = Scorer(model, tokenizer)
    scored = scorer.score(QUESTION, RESPONSE)
    assert (scored.answer, scored.target, scored.answer_source) == ("19", "19}", "response")
    with pytest.raises(UnscorableTrace, match="no_answer"):
        scorer.score(QUESTION, "I do not know. Sorry.")


def test_reasoning_that_contains_the_cue_is_scored_exactly():
    scorer = Scorer(tiny_model(), tiny_tokenizer())
    response = "It is 7\nThe final result is \\boxed{7}\nThe final result is \\boxed{7}\nSo \\boxed{7}"
    assert_equals_reference(scorer, scorer.score(QUESTION, response))


@pytest.mark.parametrize("template", TEMPLATES)
def test_only_the_reasoning_is_scored_with_its_block_open(template):
    tokenizer, response = tiny_tokenizer(template), native_response(template)
    scorer = Scorer(tiny_model(), tokenizer)
    scored = scorer.score(QUESTION, response, answer="19")
    assert "".join(step.text for step in scored.steps) == REASONING
    assert (scorer.chat.prompt(QUESTION) + response).startswith(scored.prompt + REASONING)
    assert prune(scored, 0) == response


@pytest.mark.parametrize("template", ["deepseek_r1_distill", "qwen3"])
def test_scores_are_the_same_with_or_without_the_opening_tag(template):
    scorer = Scorer(tiny_model(), tiny_tokenizer(template))
    bare = native_response("deepseek_r1_distill")
    assert scorer.score(QUESTION, bare, "19").steps == scorer.score(QUESTION, f"<think>\n{bare}", "19").steps


def test_scores_depend_on_the_seed_but_not_on_batching_or_order():
    model, tokenizer = tiny_model(), tiny_tokenizer()
    alone = Scorer(model, tokenizer).score(QUESTION, RESPONSE)
    *_, batched = Scorer(model, tokenizer).score_many([OTHER, (QUESTION, RESPONSE), (QUESTION, RESPONSE)])
    torch.testing.assert_close(logps(batched), logps(alone), atol=1e-4, rtol=0)
    reseeded = Scorer(model, tokenizer, seed=1).score(QUESTION, RESPONSE)
    assert [step.perturbed for step in reseeded.steps] != [step.perturbed for step in alone.steps]


def test_draws_are_averaged_with_a_standard_error_and_survive_storage():
    scorer = Scorer(tiny_model(), tiny_tokenizer(), draws=3)
    scored = scorer.score(QUESTION, RESPONSE, answer="19")
    assert_equals_reference(scorer, scored, draw=2)
    scores = [draw.tts for draw in scored.steps[2].draws]
    assert len(set(scores)) == 3
    assert scored.steps[2].tts == pytest.approx(statistics.mean(scores), rel=1e-9, abs=0)
    assert scored.steps[2].tts_stderr == pytest.approx(statistics.stdev(scores) / 3**0.5, rel=1e-9, abs=0)
    assert ScoredTrace.from_dict(json.loads(json.dumps(scored.to_dict()))) == scored


def test_every_token_that_closes_the_answer_counts_by_default():
    model, tokenizer = tiny_model(), tiny_tokenizer()
    scorer = Scorer(model, tokenizer)
    scored = scorer.score(QUESTION, RESPONSE, answer="7")
    seven = tokenizer.convert_tokens_to_ids("7")
    ids = torch.tensor([[*scorer.prepare(QUESTION, RESPONSE).intact_ids, *scorer.cue_ids, seven]])
    before, after = model(ids).logits[0, -2:].softmax(-1)
    closers = [token for token in range(len(tokenizer)) if tokenizer.decode([token]).startswith("}")]
    assert len(closers) > 1
    assert scored.answer_logp == pytest.approx((before[seven] * after[closers].sum()).log().item(), abs=1e-4)


@pytest.mark.parametrize("family", ["qwen2", "nemotron_h", "qwen3_5_text"])
def test_an_adapter_in_training_is_scored_exactly_and_left_as_it_was(family):
    targets = r".*\.(q_proj|in_proj|in_proj_qkv)"
    lora = LoraConfig(target_modules=targets, init_lora_weights=False, lora_dropout=0.5, task_type="CAUSAL_LM")
    model = get_peft_model(tiny_model(family), lora).train()
    model.gradient_checkpointing_enable()
    attention, random_state = model.config._attn_implementation, torch.get_rng_state()
    scorer = Scorer(model, tiny_tokenizer())
    scored = scorer.score(QUESTION, RESPONSE, answer="19")
    assert all(module.training and "forward" not in vars(module) for module in model.modules())
    assert model.config._attn_implementation == attention
    assert torch.equal(torch.get_rng_state(), random_state)
    assert_equals_reference(scorer, scored)
    with model.disable_adapter():
        assert (logps(scorer.score(QUESTION, RESPONSE, answer="19")) - logps(scored)).abs().max() > 0.01


@pytest.mark.parametrize("family", ["llama", "nemotron_h"])
def test_a_model_spread_by_a_device_map_gives_the_same_scores(family, tmp_path):
    model = tiny_model(family)
    expected = Scorer(model, tiny_tokenizer()).score(QUESTION, RESPONSE, answer="19")
    places = {f"model.{name}": "cpu" for name, _ in model.model.named_children() if name != "layers"}
    places |= {f"model.layers.{index}": "cpu" if index else "disk" for index in range(len(model.model.layers))}
    spread = dispatch_model(model, places | {"lm_head": "cpu"}, offload_dir=tmp_path)
    for _ in range(2):  # the second shows that the device map's hooks were put back
        scored = Scorer(spread, tiny_tokenizer(), pass_tokens=200).score(QUESTION, RESPONSE, answer="19")
        torch.testing.assert_close(logps(scored), logps(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", {}),
        ("bamba", {"mamba_n_heads": 4, "mamba_d_state": 8, "attn_layer_indices": [1]}),
        ("olmo_hybrid", FAMILIES["qwen3_5_text"]),
        ("qwen3_next", FAMILIES["qwen3_5_moe_text"]),
        ("mistral", {"sliding_window": 70}),
        ("gemma2", {"head_dim": 8, "sliding_window": 70, "attn_logit_softcapping": 2.0}),
    ],
)
def test_an_unlisted_family_that_passes_the_check_is_scored_exactly(family, options):
    model = tiny_model(family, **options)
    model.set_attn_implementation("eager")
    scorer = Scorer(model, tiny_tokenizer())
    assert_equals_reference(scorer, scorer.score(QUESTION, RESPONSE, answer="19"))


@pytest.mark.parametrize("family", ["bloom", "gpt_neo", "lfm2", "llama4_text"])
def test_a_family_that_the_tree_would_get_wrong_is_refused(family):
    options = {
        "gpt_neo": {"attention_types": [[["global"], 2]]},
        "lfm2": {"layer_types": ["conv", "full_attention"]},
        "llama4_text": {"num_local_experts": 2, "intermediate_size_mlp": 32},
    }
    with pytest.raises(UnsupportedModel, match=f"cannot score {family} exactly"):
        Scorer(tiny_model(family, **options.get(family, {})), tiny_tokenizer())


def test_a_trace_beyond_the_context_is_reported_in_its_place_and_never_cut():
    scorer = Scorer(tiny_model(max_position_embeddings=400), tiny_tokenizer())
    first, long, last = scorer.score_many([OTHER, (QUESTION, REASONING * 20 + RESPONSE), OTHER])
    assert long.reason == "too_long" and "context is 400" in str(long)
    assert first.response == last.response == OTHER[1]


@pytest.mark.parametrize("family", ["nemotron_h", "qwen3_5_text"])
def test_a_recurrent_layer_multiplies_each_token_once_and_each_weight_once_a_pass(family):
    model, products = tiny_model(family), []
    scorer = Scorer(model, tiny_tokenizer(), chat=ChatFormat(tiny_tokenizer(), system="Hi."))
    for layer in model.get_decoder().layers[0].modules():
        if isinstance(layer, torch.nn.Linear):
            layer.forward = lambda x, layer=layer: (
                products.append((layer, x.shape[:2])) or type(layer).forward(layer, x)
            )
    scorer.score(QUESTION, RESPONSE, answer="19")
    layers, shapes = zip(*products, strict=True)
    assert len(set(layers)) == len(layers) and len(set(shapes)) == 1


def test_a_response_with_no_reasoning_has_no_steps():
    scored = Scorer(tiny_model(), tiny_tokenizer()).score(QUESTION, "It is 19.")
    assert scored.steps == () and prune(scored, 0.9) == "It is 19."


def test_the_model_sees_each_token_of_the_tree_once_in_passes_under_the_budget():
    model, sizes = tiny_model(), []
    model.register_forward_pre_hook(lambda _, __, inputs: sizes.append(inputs["input_ids"].shape[1]), with_kwargs=True)
    scorer, response = Scorer(model, tiny_tokenizer(), pass_tokens=1000), REASONING * 10 + RESPONSE
    scorer.score(QUESTION, response, answer="19")
    assert max(sizes) <= 1000
    assert sum(sizes) < 8 * len(scorer.prepare(QUESTION, response).intact_ids)
