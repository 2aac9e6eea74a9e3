import random

import pytest
import torch
from peft import LoraConfig, get_peft_model

from tests.conftest import ROOT as ROOT_FOLDER
from tests.tiny import FAMILIES, QUESTION, RESPONSE, VOCAB, tiny_model, tiny_tokenizer
from tts import ChatFormat, Scorer, UnsupportedModel
from tts.scoring import recurrent, support
from tts.scoring.prefix_tree import ROOT
from tts.scoring.reference import reference_logps, token_logps

SYSTEM = "You are a careful assistant who thinks before answering. " * 3
SHORT = "One is 1. Then 1 + 1 = 2. So \\boxed{2}"


def with_system_prompt(model, **options):
    tokenizer = tiny_tokenizer()
    return Scorer(model, tokenizer, chat=ChatFormat(tokenizer, system=SYSTEM), **options)


def tokens_run(model):
    seen = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0][0].tolist()))
    return seen


def assert_exact(scorer, question=QUESTION):
    scored = scorer.score(question, SHORT, "2")
    expected = reference_logps(scorer.model, scorer.prepare(question, SHORT), *scorer.probe("2"))
    torch.testing.assert_close([list(step.logp) for step in scored.steps], expected, atol=1e-4, rtol=0)
    return scored.answer_logp


@pytest.mark.parametrize("family", FAMILIES)
def test_the_system_prompt_runs_once_for_all_traces_and_scores_stay_exact(family):
    scorer = with_system_prompt(tiny_model(family), pass_tokens=90)
    seen = tokens_run(scorer.model)
    for question in (QUESTION, "Why?"):
        scorer.score(question, SHORT, "2")
    assert scorer.chat.decode(seen).count("careful") == SYSTEM.count("careful")
    assert_exact(scorer)


def test_the_system_prompt_runs_again_when_the_model_has_changed():
    lora = LoraConfig(target_modules=["k_proj", "v_proj"], init_lora_weights=False)
    model = get_peft_model(tiny_model(), lora)
    scorer = with_system_prompt(model)
    results = [assert_exact(scorer)]
    with model.disable_adapter():
        results.append(assert_exact(scorer))
    results.append(assert_exact(scorer))
    next(weight for name, weight in model.named_parameters() if "lora_B" in name).data *= 1.01  # as DeepSpeed writes
    results.append(assert_exact(scorer))
    assert results[0] == results[2] and len(set(results)) == 3


@pytest.mark.parametrize("family", ["smollm3", "gpt_oss", "nemotron_h", "qwen3_5_text"])
def test_any_targets_after_any_contexts_equal_plain_passes_over_many_calls(family):
    rng, scorer = random.Random(0), with_system_prompt(tiny_model(family), pass_tokens=40)
    runner, known = scorer.new_runner(), [scorer.chat.encode(scorer.chat.prompt("Why?"))]
    for _ in range(5):
        pairs = []
        for _ in range(4):
            base = rng.choice(known)
            cut = rng.choice([rng.randint(1, len(base)), len(base) - rng.randrange(min(len(base), 25))])
            pairs.append((base[:cut] + rng.choices(range(3), k=rng.randrange(20)), rng.choices(range(VOCAB), k=3)))
            known.append(pairs[-1][0] + pairs[-1][1])
        expected = [token_logps(scorer.model, *pair).tolist() for pair in pairs]
        torch.testing.assert_close(runner.logps(pairs), expected, atol=1e-4, rtol=0)


def test_a_later_call_runs_only_what_is_new():
    scorer = with_system_prompt(tiny_model())
    runner, context = scorer.new_runner(), scorer.prepare(QUESTION, RESPONSE).intact_ids
    runner.logps([(context, [5, 6])])
    seen = tokens_run(scorer.model)
    assert [len(logps) for logps in runner.logps([([*context[:-9], 7, 8], [5, 6]), (context[:-9], [])])] == [2, 0]
    assert seen[:3] == [7, 8, 5] and len(seen) <= 4


def test_continuing_a_node_that_is_no_longer_held_is_an_error_and_not_a_wrong_number():
    runner = Scorer(tiny_model(), tiny_tokenizer()).new_runner()
    forgotten = runner.tree.extend(ROOT, [3, 4])
    runner.run([])
    runner.logps([([5], [6])])
    with pytest.raises(ValueError, match="pinned"):
        runner.run([(runner.tree.extend(forgotten, [7]), (8,))])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", ["smollm3", "mistral", "nemotron_h", "qwen3_5_text"])
def test_linear_layers_are_only_called_so_their_weights_may_be_packed_away(family, dtype):
    model = tiny_model(family, tie_word_embeddings=False).to(dtype)
    expected = with_system_prompt(model).score(QUESTION, SHORT, "2")
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = lambda x, weight=layer.weight, bias=layer.bias: torch.nn.functional.linear(x, weight, bias)
            layer.weight = torch.nn.Parameter(torch.empty(0, dtype=dtype))
    assert with_system_prompt(model).score(QUESTION, SHORT, "2") == expected


@pytest.mark.parametrize("family", ["nemotron_h", "qwen3_5_text"])
@pytest.mark.parametrize("limits", [recurrent.ON_GPU, recurrent.Limits(runs=5, tokens=100, replay=25)])
def test_branches_that_replay_their_trunk_as_on_a_gpu_stay_exact(family, limits, monkeypatch):
    monkeypatch.setattr(recurrent, "ON_CPU", limits)
    scorer = with_system_prompt(tiny_model(family), pass_tokens=200)
    scored = scorer.score(QUESTION, RESPONSE, "19")
    expected = reference_logps(scorer.model, scorer.prepare(QUESTION, RESPONSE), *scorer.probe("19"))
    torch.testing.assert_close([list(step.logp) for step in scored.steps], expected, atol=2e-4, rtol=0)


@pytest.mark.slow
def test_on_a_gpu_a_trace_of_hundreds_of_steps_takes_tens_of_calls_of_a_mixer(monkeypatch):
    monkeypatch.setattr(recurrent, "ON_CPU", recurrent.ON_GPU)
    model, calls = tiny_model("nemotron_h", layers_block_type=["mamba"], max_position_embeddings=2**15), []
    recurrent.recurrent_layers(model)[0].norm.register_forward_hook(lambda *_: calls.append(1))
    response = "".join(f"She buys more, so {n} + 9 = {n + 9}. Wait, let me check. " for n in range(175)) + SHORT
    scored = Scorer(model, tiny_tokenizer(), pass_tokens=8192).score(QUESTION, response, "2")
    assert len(scored.steps) > 350 and len(calls) < 60


def test_a_transformers_below_the_floor_is_refused_where_it_would_ignore_our_cache(monkeypatch):
    assert f'"transformers>={support.OLDEST_TRANSFORMERS},' in (ROOT_FOLDER / "pyproject.toml").read_text()
    monkeypatch.setattr(support.transformers, "__version__", "5.17.0")
    with pytest.raises(UnsupportedModel, match="upgrade"):
        Scorer(tiny_model(), tiny_tokenizer())
