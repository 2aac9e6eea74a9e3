"""Checkpoints that need more than `AutoModelForCausalLM`: with a vision tower, with sinks, with routers."""

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from tests.runs import results_of, rows_of, run_here, settings_for, traces, write_rows
from tests.tiny import save_tiny, tiny_model, tiny_tokenizer
from train.errors import RunError
from train.models.loading import _default_attention
from train.models.policy import Policy
from train.objectives.arguments import config_arguments
from train.store.files import read_jsonl

_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_GEMMA = {"head_dim": 8, "sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
WITH_A_TOWER = {
    "mistral3": ("mistral", {"head_dim": 8}, {"model_type": "pixtral", "head_dim": 8, "image_size": 32}),
    "gemma3": ("gemma3_text", _GEMMA, {"image_size": 32, "patch_size": 2}),
    "gemma4": (
        "gemma4_text",
        _GEMMA | {"global_head_dim": 8, "vocab_size_per_layer_input": 640, "hidden_size_per_layer_input": 8},
        {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16},
    ),
    "qwen3_5": ("qwen3_5_text", {}, {"depth": 1, "num_heads": 2, "out_hidden_size": 32}),
}
QUICK = ["max_traces=2", "sft.examples=2", "sft.batch_size=2", "sft.steps=1", "evaluate.max_tokens=3"]


@pytest.mark.parametrize("family", WITH_A_TOWER)
def test_only_the_text_model_beside_a_vision_tower_is_scored_and_tuned(family, smoke, out, tmp_path):
    text, sizes, tower = WITH_A_TOWER[family]
    parts = {"text_config": tiny_model(text, **sizes).config.to_dict(), "vision_config": _TOWER | tower}
    whole = AutoModelForImageTextToText.from_config(AutoConfig.for_model(family, **parts)).eval()
    whole.save_pretrained(folder := tmp_path / "model")
    tiny_tokenizer().save_pretrained(folder)
    options = [*smoke, *QUICK, "model=auto", f"model.name={folder}"]
    ids = torch.arange(20, 40)[None]
    expected = whole(input_ids=ids).logits
    torch.testing.assert_close(Policy(settings_for(*options)).network(input_ids=ids).logits, expected)
    adapter = run_here(*options)["adapter"]
    assert [row["method"] for row in results_of(out)] == ["base", "tts"]
    names = load_file(adapter / "adapter_model.safetensors")
    assert any("q_proj" in name for name in names) and not any("vis" in name or "modal" in name for name in names)
    usual = AutoModelForImageTextToText if family == "mistral3" else AutoModelForCausalLM
    tuned = PeftModel.from_pretrained(usual.from_pretrained(folder), adapter)
    assert (tuned(input_ids=ids).logits - expected).abs().max() > 1e-3


def test_the_attention_is_the_one_asked_for(smoke):
    for setting, expected in (("null", "sdpa"), ("eager", "eager")):
        network = Policy(settings_for(*smoke, f"model.attn_implementation={setting}")).network
        assert network.config._attn_implementation == expected
    with pytest.raises(RunError, match="nonsense"):
        _ = Policy(settings_for(*smoke, "model.attn_implementation=nonsense")).network


@pytest.fixture
def gpt_oss(smoke, tmp_path):
    model = save_tiny(tmp_path / "m", "gpt_oss", "gptoss", router_aux_loss_coef=0.9)
    file = write_rows(tmp_path / "t.jsonl", traces(2, "gptoss"))
    return [*smoke, *QUICK, "model=gpt_oss_20b", f"model.name={model}", f"traces={file}", "method=unpruned"]


def test_gpt_oss_takes_flex_attention_only_to_train_on_a_gpu(gpt_oss, smoke, monkeypatch):
    sinks, plain = Policy(settings_for(*gpt_oss)), Policy(settings_for(*smoke))
    for gpu in (False, True):
        monkeypatch.setattr("torch.cuda.is_available", lambda gpu=gpu: gpu)
        chosen = [_default_attention(*case) for case in ((sinks, True), (sinks, False), (plain, True))]
        assert chosen == ["flex_attention" if gpu else None, None, None]


def test_experts_train_on_the_language_loss_and_an_adapter_that_did_not_is_redone(gpt_oss, out, monkeypatch):
    def first_step(adapter):
        return read_jsonl(adapter.parent / "log.jsonl")[0]

    asked = first_step(run_here(*gpt_oss, "sft.router_loss=0.9")["adapter"])
    with monkeypatch.context() as format_1:  # it left the weight to the checkpoint
        forgetful = lambda job: config_arguments(job) | {"router_aux_loss_coef": None}  # noqa: E731
        format_1.setattr("train.objectives.sft.config_arguments", forgetful)
        old = run_here(*gpt_oss)["adapter"]
    assert first_step(old)["loss"] == asked["loss"]

    assert run_here(*gpt_oss)["adapter"] == old
    model, losses = tiny_model("gpt_oss"), []
    for row in rows_of(out, "dataset"):
        ids, start = torch.tensor(row["input_ids"]), row["prompt_tokens"]
        losses.append(
            torch.nn.functional.cross_entropy(model(ids[None]).logits[0, start - 1 : -1], ids[start:], reduction="none")
        )
    language = torch.cat(losses).mean().item()
    assert first_step(old)["loss"] == pytest.approx(language, abs=1e-3)
    assert asked["loss"] == pytest.approx(language + 0.9 * asked["aux_loss"], abs=1e-3)
    assert len(list(out.glob(f"replaced/{old.parent.name}-*/adapter"))) == 1

    monkeypatch.setattr("train.runtime.launch.run_worker", None)  # any work would now fail
    monkeypatch.setattr(Policy, "config", None)
    run_here(*gpt_oss)
    run_here(*gpt_oss, "sft.router_loss=0.9")
