"""Checkpoints that need more than `AutoModelForCausalLM`: with a vision tower, with sinks, with routers."""

import sys

import pytest
import torch
import torch.nn.functional as F
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from tests.runs import settings_for
from tests.tiny import QUESTION, RESPONSE, save_tiny, tiny_model, tiny_tokenizer
from tests.train.training import ROWS, train
from train.decoding.request import Request
from train.decoding.transformers_engine import generate
from train.errors import RunError
from train.export.merge import merge
from train.models.device import missing_kernels
from train.models.loading import _default_attention
from train.models.policy import Policy
from train.runtime.worker import Job
from train.store.files import read_jsonl
from tts.scoring.reference import reference_logps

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


@pytest.mark.slow
@pytest.mark.parametrize("family", WITH_A_TOWER)
def test_a_checkpoint_with_a_tower_is_scored_tuned_and_merged_as_its_own_class(family, smoke, tmp_path):
    text, sizes, tower = WITH_A_TOWER[family]
    parts = {"text_config": tiny_model(text, **sizes).config.to_dict(), "vision_config": _TOWER | tower}
    whole = AutoModelForImageTextToText.from_config(AutoConfig.for_model(family, **parts)).eval()
    whole.save_pretrained(folder := tmp_path / "model")
    tiny_tokenizer().save_pretrained(folder)
    (folder / "processor_config.json").write_text('{"image_seq_length": 4}')
    settings = settings_for(*smoke, "model=auto", f"model.name={folder}")
    ids = torch.arange(20, 40)[None]
    base, scorer = whole(input_ids=ids).logits, Policy(settings).scorer()
    plain = reference_logps(whole, scorer.prepare(QUESTION, RESPONSE), *scorer.probe("19"))
    scored = scorer.score(QUESTION, RESPONSE, "19")
    torch.testing.assert_close([list(step.logp) for step in scored.steps], plain, atol=1e-3, rtol=0)
    requests = [Request(str(length), list(range(20, 20 + length)), 4, 0) for length in (3, 9)]
    for done in generate(scorer.model, requests, stop_ids=(), batch_size=2):
        row = torch.tensor([[*range(20, 20 + int(done.key)), *done.ids[:-1]]])
        assert whole(input_ids=row).logits[0, -4:].argmax(-1).tolist() == done.ids

    adapter = train(settings, tmp_path / "sft")
    names = load_file(adapter / "adapter_model.safetensors")
    assert any("q_proj" in name for name in names) and not any("vis" in name or "modal" in name for name in names)
    tuned = PeftModel.from_pretrained(type(whole).from_pretrained(folder), adapter)(input_ids=ids).logits
    assert (tuned - base).abs().max() > 1e-3
    if family == "qwen3_5":  # this class holds the text model alone, where the adapter must not load and do nothing
        with pytest.raises(ValueError, match="excluded"):
            PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(folder), adapter)
    merge(Job(tmp_path / "export", settings.with_model(adapter=adapter), {}))
    merged = tmp_path / "export" / "model"
    assert AutoConfig.from_pretrained(merged).architectures == [type(whole).__name__]
    torch.testing.assert_close(type(whole).from_pretrained(merged)(input_ids=ids).logits, tuned, atol=1e-3, rtol=0)
    assert (merged / "processor_config.json").read_text() == '{"image_seq_length": 4}'


def test_the_attention_is_the_one_asked_for(smoke):
    for setting, expected in (("null", "sdpa"), ("eager", "eager")):
        network = Policy(settings_for(*smoke, f"model.attn_implementation={setting}")).network
        assert network.config._attn_implementation == expected
    with pytest.raises(RunError, match="nonsense"):
        _ = Policy(settings_for(*smoke, "model.attn_implementation=nonsense")).network


@pytest.fixture
def gpt_oss(smoke, tmp_path):
    model = save_tiny(tmp_path / "m", "gpt_oss", "gptoss", router_aux_loss_coef=0.9)
    return [*smoke, "model=gpt_oss_20b", f"model.name={model}"]


def test_gpt_oss_takes_flex_attention_only_to_train_on_a_gpu(gpt_oss, smoke, monkeypatch):
    sinks, plain = Policy(settings_for(*gpt_oss)), Policy(settings_for(*smoke))
    for gpu in (False, True):
        monkeypatch.setattr("torch.cuda.is_available", lambda gpu=gpu: gpu)
        chosen = [_default_attention(*case) for case in ((sinks, True), (sinks, False), (plain, True))]
        assert chosen == ["flex_attention" if gpu else None, None, None]


@pytest.mark.slow
def test_experts_train_on_the_language_loss_unless_a_router_loss_is_asked_for(gpt_oss, tmp_path):
    def first_step(*options):
        settings = settings_for(*gpt_oss, f"sft.batch_size={len(ROWS)}", f"sft.micro_batch_size={len(ROWS)}", *options)
        return read_jsonl(train(settings, tmp_path / str(len(options))).parent / "log.jsonl")[0]

    model, losses = tiny_model("gpt_oss"), []
    for row in ROWS:
        ids, start = torch.tensor(row.input_ids), row.prompt_tokens
        losses.append(F.cross_entropy(model(ids[None]).logits[0, start - 1 : -1], ids[start:], reduction="none"))
    language, asked = torch.cat(losses).mean().item(), first_step("sft.router_loss=0.9")
    assert first_step()["loss"] == pytest.approx(language, abs=1e-3)
    assert asked["loss"] == pytest.approx(language + 0.9 * asked["aux_loss"], abs=1e-3)


@pytest.mark.parametrize(
    ("family", "missing"), [("llama", []), ("nemotron_h", ["mamba-ssm"]), ("qwen3_5", ["flash-linear-attention"])]
)
def test_the_fused_kernels_that_a_gpu_lacks_are_named(family, missing, monkeypatch):
    config = AutoConfig.for_model(family)
    for module, found in {"mamba_ssm": None, "fla": None, "causal_conv1d": sys}.items():
        monkeypatch.setitem(sys.modules, module, found)
    for gpu in (False, True):
        monkeypatch.setattr("torch.cuda.is_available", lambda gpu=gpu: gpu)
        assert missing_kernels(config) == (missing if gpu else [])
