import pytest
import yaml

from tests.runs import command, run_here, settings_for
from tests.tiny import tiny_model
from train.config.command import CONF
from train.errors import RunError
from train.methods import Rewrite
from train.models.policy import Policy
from train.objectives.lora import lora_config
from train.pipeline import checks as preflight
from train.pipeline.stages.dataset import training_row

CHOICES = [
    f"{group}={file.stem}"
    for group in ("recipe", "model", "data", "method", "launch", "decode", "objective")
    for file in sorted((CONF / group).glob("*.yaml"))
]
FAMILY_OF = {
    "r1_distill_qwen_7b": "qwen2",
    "r1_distill_llama_8b": "llama",
    "qwen3_8b": "qwen3",
    "qwen3_5_27b": "qwen3_5_text",
    "qwen3_6_35b": "qwen3_5_moe_text",
    "smollm3_3b": "smollm3",
    "gpt_oss_120b": "gpt_oss",
    "nemotron3_nano": "nemotron_h",
    "nemotron3_super": "nemotron_h",
}


@pytest.mark.parametrize("choice", CHOICES)
def test_every_recipe_and_preset_composes(choice):
    settings = settings_for(choice, "model.name=x")
    group, name = choice.split("=")
    chosen = {"launch": settings.launch.strategy} | {
        key: getattr(settings, key).name for key in ("method", "decode", "objective")
    }
    assert chosen.get(group, name) == name
    own = yaml.safe_load((CONF / group / f"{name}.yaml").read_text())
    if group == "recipe":
        assert settings.task == own.get("task", "train")
    elif group in ("model", "data"):
        given = {key: value for key, value in own.items() if key not in ("defaults", "name") and "${" not in str(value)}
        loaded = getattr(settings, group).model_dump(mode="json")
        assert all(
            loaded[key] in (value, [value]) or value.items() <= loaded[key].items() for key, value in given.items()
        )


def test_a_published_protocol_wins_over_the_recipe():
    sft = settings_for("recipe=paper", "method=tokenskip_published").sft
    assert (sft.lora.rank, sft.lora.alpha, sft.learning_rate, sft.epochs) == (8, 16, 5e-5, 3)


@pytest.mark.parametrize("preset", FAMILY_OF)
def test_lora_reaches_every_layer_and_every_adapted_weight_gets_a_gradient(preset):
    import torch
    from peft import get_peft_model

    settings = settings_for(f"model={preset}")
    model = tiny_model(FAMILY_OF[preset], **({"moe_latent_size": 8} if preset == "nemotron3_super" else {}))
    tuned = get_peft_model(model, lora_config(model, settings.model, settings.sft.lora))
    ids = torch.arange(40)[None]
    tuned(input_ids=ids, labels=ids).loss.backward()
    adapted = {name: weight for name, weight in tuned.named_parameters() if "lora_B" in name}
    assert all(weight.grad is not None and weight.grad.any() for weight in adapted.values())
    assert len({name.split(".layers.")[1].split(".")[0] for name in adapted}) == model.config.num_hidden_layers


def test_a_lora_target_that_matches_nothing_is_an_error():
    settings = settings_for("model.name=x", "model.lora_targets=[q_proj,in_proj]")
    with pytest.raises(RunError, match="in_proj matches nothing"):
        lora_config(tiny_model(), settings.model, settings.sft.lora)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("rate=50", "share removed"),
        ("sft.epoch=1", "sft.epoch"),
        ("+sft.epoch=1", "no such setting"),
        ("method=ttss", "ttss"),
        ("traces=absent.jsonl", "no such file"),
        ("data.columns.question=frage", "frage"),
        ("model.name=./absent", "no such folder"),
        ("launch.processes=2", "launch=single is one process"),
    ],
)
def test_the_command_refuses_a_bad_setting_before_any_stage(setting, cause, smoke, out):
    output = command(*smoke, setting, status=1)
    assert cause in output
    assert "Traceback" not in output
    assert not list(out.glob("*-*"))


def test_more_processes_than_gpus_is_refused_with_the_remedy(smoke, monkeypatch):
    monkeypatch.setattr(preflight, "count_gpus", lambda: 4)
    with pytest.raises(RunError, match="set it to 4 or less"):
        run_here(*smoke, "launch=ddp", "launch.processes=8")


@pytest.mark.parametrize(
    ("setting", "extra"),
    [("launch=zero2", "deepspeed"), ("generate.engine=vllm", "vllm"), ("method=tokenskip", "tokenskip")],
)
def test_a_missing_extra_is_refused_with_the_remedy(setting, extra, smoke, monkeypatch):
    monkeypatch.setattr(preflight, "find_spec", lambda _: None)
    with pytest.raises(RunError, match=rf"pip install '\.\[{extra}\]'"):
        run_here(*smoke, setting)


def test_help_lists_recipes_methods_and_keys():
    output = command("--help")
    assert all(word in output for word in ("demo", "paper", "tokenskip", "tts_chain", "launch.processes"))


def test_the_smollm3_preset_on_its_real_tokenizer_and_configs():
    policy = Policy(settings_for("recipe=thinking"))
    chat, response = policy.chat, "<think>\n2 + 2 = 4.\n</think>\n\n\\boxed{4}"
    prompt, without = chat.prompt("2 + 2?"), chat.without_thinking().prompt("2 + 2?")
    assert "Reasoning Mode: /think" in prompt and prompt.endswith("<|im_start|>assistant\n")
    assert "Reasoning Mode: /no_think" in without and without.endswith("<think>\n\n</think>\n")
    row = training_row(chat, "2 + 2?", response, Rewrite(response))
    assert chat.tokenizer.decode(row.input_ids[row.prompt_tokens :]) == response + "<|im_end|>"
    assert policy.stop_ids == row.input_ids[-1:]
