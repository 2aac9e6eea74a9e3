"""Scaling, copying and merging a stored adapter."""

import subprocess
import sys

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from tests.runs import settings_for
from tests.tiny import tiny_model
from train.errors import RunError
from train.export.merge import merge
from train.models.adapters import Adapter, load_adapter, sample_logits
from train.models.policy import Policy
from train.runtime.worker import Job


def save_adapter(folder, model, **options):
    tuned = get_peft_model(model, LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False, **options))
    tuned.save_pretrained(folder)
    return tuned


@pytest.mark.parametrize("options", [{}, {"use_rslora": True, "alpha_pattern": {"q_proj": 3}}])
def test_a_scale_multiplies_the_update_in_evaluation_export_and_a_copy(options, smoke, tmp_path):
    base = tiny_model().state_dict()
    whole = save_adapter(folder := tmp_path / "adapter", tiny_model(), **options).merge_and_unload().state_dict()
    expected = {name: base[name] + 0.3 * (whole[name] - base[name]) for name in base}
    settings = settings_for(*smoke, "task=evaluate", f"model.adapter={folder}", "model.adapter_scale=0.3")
    merge(Job(tmp_path, settings, {}))
    copy = PeftModel.from_pretrained(tiny_model(), Adapter(folder, 0.3).copy_to(tmp_path / "copy").folder)
    for model in (
        Policy(settings).network,
        AutoModelForCausalLM.from_pretrained(tmp_path / "model"),
        copy.merge_and_unload(),
    ):
        torch.testing.assert_close(model.state_dict(), expected)


def test_a_scaled_copy_needs_no_torch(tmp_path):
    save_adapter(tmp_path, tiny_model())
    code = (
        "import sys; from pathlib import Path; from train.models.adapters import Adapter; "
        "print(Adapter(Path('.'), 0.5).copy_to(Path('copy')).config['lora_alpha'], 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "4.0 False\n"


@pytest.mark.parametrize("options", [{"use_dora": True}, {"modules_to_save": ["norm"]}])
def test_an_adapter_that_alpha_does_not_scale_as_a_whole_is_refused(options, tmp_path):
    save_adapter(tmp_path, tiny_model(), **options)
    with pytest.raises(RunError, match="plain LoRA"):
        load_adapter(tiny_model(), tmp_path, scale=0.5)


def test_an_adapter_of_the_text_model_alone_acts_the_same_on_the_whole_checkpoint(tmp_path):
    tower = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    config = AutoConfig.for_model(
        "qwen3_5", text_config=tiny_model("qwen3_5_text").config.to_dict(), vision_config=tower
    )
    (whole := AutoModelForImageTextToText.from_config(config).eval()).save_pretrained(tmp_path)
    expected = sample_logits(save_adapter(tmp_path / "adapter", AutoModelForCausalLM.from_pretrained(tmp_path)))
    torch.testing.assert_close(sample_logits(load_adapter(whole, tmp_path / "adapter")), expected)


def test_an_export_that_lost_the_adapter_fails(smoke, tmp_path, monkeypatch):
    save_adapter(tmp_path / "adapter", tiny_model())
    monkeypatch.setattr("peft.tuners.lora.Linear.merge", lambda *_, **__: None)
    with pytest.raises(RunError, match="merged model's logits"):
        merge(Job(tmp_path, settings_for(*smoke, "task=evaluate", f"model.adapter={tmp_path / 'adapter'}"), {}))
