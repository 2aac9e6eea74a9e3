"""The user's own options for TRL and PEFT, QLoRA, and batches without a mask."""

import json
import sys

import pytest
import torch
import torch.nn.functional as F
from peft import PeftModel
from transformers import AutoModelForCausalLM

from tests.runs import assert_same_adapter, settings_for
from tests.tiny import save_tiny, tiny_model
from tests.train.training import ROWS, train
from train.errors import RunError
from train.export.merge import merge
from train.models.adapters import Adapter, sample_logits
from train.models.policy import Policy
from train.objectives import options, sft
from train.objectives.arguments import config_arguments
from train.objectives.padding import drop_padding_masks
from train.runtime.worker import Job


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("+sft.trainer.max_length=512", "never cut"),
        ("+sft.trainer.packing=true", "never cut"),
        ("+sft.trainer.push_to_hub=true", "uploading"),
        ("+sft.trainer.weight_decy=0.1", "did you mean weight_decay"),
        ("+sft.trainer.weight_decay=much", "weight_decay='much'"),
        ("+sft.trainer.optim=adamz", "adamz"),
        ("+sft.trainer.epsilon=0.3", "SFTConfig has no such option"),
        ("+grpo.trainer.max_completion_length=9", "setting of its own"),
        ("+sft.trainer.loss_type=ipo objective=preference", "sets its losses"),
        ("+sft.lora.r=4", "there are rank"),
        ("+grpo.lora.use_rslora=maybe", "grpo.lora.use_rslora"),
        ("+sft.lora.init_lora_weights=pissa", "zero update"),
        ("+sft.lora.use_dora=true generate.engine=vllm", "vLLM cannot"),
        ("+sft.lora.use_dora=true model.adapter_scale=0.5", "goes with none"),
    ],
)
def test_unknown_and_harmful_options_are_refused(given, message, smoke):
    with pytest.raises(RunError, match=message):
        options.check(settings_for(*smoke, *given.split()))


def test_only_the_schedule_and_padding_of_our_own_options_can_be_overridden(smoke, tmp_path):
    settings, allowed = settings_for(*smoke), set()
    for key, value in config_arguments(Job(tmp_path, settings, {"steps": 1})).items():
        try:
            options.check(
                settings.model_copy(update={"sft": settings.sft.model_copy(update={"trainer": {key: value}})})
            )
        except RunError:
            continue
        allowed.add(key)
    assert allowed == {"lr_scheduler_type", "warmup_steps", "pad_to_multiple_of"}


def test_without_options_no_library_is_imported(smoke, monkeypatch):
    settings = settings_for(*smoke)
    monkeypatch.setitem(sys.modules, "trl", None)
    monkeypatch.setitem(sys.modules, "peft", None)
    assert options.check(settings) is None


@pytest.mark.slow
def test_options_reach_the_optimiser_and_the_adapter(smoke, tmp_path):
    given = ["+sft.trainer.weight_decay=0.25", "+sft.trainer.optim=sgd", "+sft.lora.use_rslora=true"]
    given += ["+sft.lora.use_dora=true", "generate.engine=transformers", "+grpo.trainer.epsilon_high=0.28"]
    options.check(settings := settings_for(*smoke, *given))
    optimizer = sft.trainer(Job(tmp_path, settings, {"steps": 1}), ROWS).create_optimizer()
    assert (type(optimizer), optimizer.param_groups[0]["weight_decay"]) == (torch.optim.SGD, 0.25)
    adapter = train(settings, tmp_path / "sft")
    assert Adapter(adapter).config["use_rslora"] and any("magnitude" in name for name in Adapter(adapter).weight_names)
    merge(Job(tmp_path, settings.with_model(adapter=adapter), {}))
    expected = sample_logits(PeftModel.from_pretrained(tiny_model(), adapter))
    torch.testing.assert_close(sample_logits(AutoModelForCausalLM.from_pretrained(tmp_path / "model")), expected)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "nemotron_h"])
def test_qlora_trains_on_4_bit_weights_and_exports_into_the_plain_ones(family, smoke, tmp_path):
    pytest.importorskip("bitsandbytes")
    folder = save_tiny(tmp_path / "base", family, hidden_size=64, intermediate_size=64)
    settings = settings_for(*smoke, f"model.name={folder}", "model.quantize=nf4", "sft.learning_rate=1e-2")
    first = train(settings, tmp_path / "first")
    adapter = train(settings.with_model(adapter=first), tmp_path / "second")
    plain = AutoModelForCausalLM.from_pretrained(folder)
    trained = sum(weight.numel() for weight in PeftModel.from_pretrained(plain, adapter).parameters())
    assert json.loads((adapter.parent / "training.json").read_text())["parameters"] == trained
    ids, base = torch.tensor([ROWS[0].input_ids]), Policy(settings)
    tuned = Policy(settings.with_model(adapter=adapter)).network
    assert base.precision == "float32, nf4 weights" and any(w.dtype == torch.uint8 for w in tuned.parameters())
    assert tuned(ids, labels=ids).loss < base.network(ids, labels=ids).loss - 0.1
    merge(Job(tmp_path, settings.with_model(adapter=adapter), {}))
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    torch.testing.assert_close(sample_logits(merged), sample_logits(plain), atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "objective"), [("llama", "preference"), ("qwen3", "sft"), ("nemotron_h", "sft")])
def test_padded_batches_reach_attention_with_no_mask_and_train_the_same_adapter(
    family, objective, smoke, tmp_path, monkeypatch
):
    masked, attend = [], F.scaled_dot_product_attention

    def counted(*states, attn_mask=None, **others):
        masked.append(attn_mask is not None)
        return attend(*states, attn_mask=attn_mask, **others)

    monkeypatch.setattr(F, "scaled_dot_product_attention", counted)
    given = [f"model.name={save_tiny(tmp_path / 'base', family)}", "sft.batch_size=4", "sft.micro_batch_size=4"]
    settings = settings_for(*smoke, *given, f"objective={objective}", "+sft.trainer.adam_epsilon=1e-5")
    ours = train(settings, tmp_path / "ours")
    assert set(masked) == {False}
    masked.clear()
    monkeypatch.setattr("train.objectives.arguments.drop_padding_masks", lambda _: None)
    assert_same_adapter(ours.parent, train(settings, tmp_path / "padded").parent, tolerance=1e-5)
    assert set(masked) == {True}


def test_a_mask_that_hides_earlier_tokens_is_kept():
    plain, ours = tiny_model(), tiny_model()
    drop_padding_masks(ours)
    batch = {"input_ids": torch.tensor([[1, 1, 30, 40]]), "attention_mask": torch.tensor([[0, 0, 1, 1]])}
    torch.testing.assert_close(ours(**batch).logits, plain(**batch).logits)
