"""The manual's snippets run, its commands compose, and its links lead somewhere."""

import importlib
import itertools
import re
import shlex
import subprocess

import pytest
import torch
from datasets import Dataset
from hydra.core.override_parser.overrides_parser import OverridesParser
from peft import LoraConfig
from trl import GRPOConfig

from tests.conftest import ROOT
from tests.runs import settings_for
from tests.tiny import tiny_model, tiny_tokenizer
from train.config.overrides import quote_overrides
from tts.steering import Directions

PAGES = {file.stem: file for file in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def test_python_snippets_run(tmp_path, monkeypatch, capsys):
    importlib.import_module("deepspeed")  # its first import prints, and must not come after the snippets' own output
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", lambda *_, **__: model)
    monkeypatch.setattr("transformers.AutoTokenizer.from_pretrained", lambda *_: tiny_tokenizer())
    model = tiny_model(num_hidden_layers=17)
    Directions({"tts": torch.ones(17, model.config.hidden_size)}, {}).save("directions.safetensors")
    names = {
        "inputs": {"input_ids": torch.arange(20, 80)[None], "max_new_tokens": 2},
        "config": GRPOConfig(output_dir="grpo", use_cpu=True, bf16=False, report_to="none"),
        "dataset": Dataset.from_list([{"prompt": "1 + 1?", "answer": "2"}]),
        "lora": LoraConfig(),
        "tokenizer": tiny_tokenizer(),
    }
    pages = ["method", "performance", "extending", "steering", "reward"]  # later ones use the first's names
    assert {page for page in PAGES if blocks(page, "python")} == {*pages, "architecture"}  # test_seams.py runs that
    for snippet in (snippet for page in pages for snippet in blocks(page, "python")):
        exec(snippet, names)
    [row] = names["pruned"]
    assert row["source"] == "mine" and len(row["response"]) < len(row["original"]) and not row["skipped"]
    assert capsys.readouterr().out.rstrip().endswith("The answer is $\\boxed{43}$.")
    assert len(names["before"]) == len(names["target"]) and names["trainer"].reward_funcs == [names["reward"]]


def test_the_methods_examples_prune_on_the_real_model(small_model, monkeypatch, capsys):
    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", lambda *_, **__: small_model)
    exec("".join(blocks("method", "python")), {})
    assert capsys.readouterr().out.splitlines()[-4:] == [
        "6 * 7 = 42. 42 + 1 = 43. The answer is 43.",
        "6 * 7 = 42. 42 + 1 = 43. So the result is 43.",
        "",
        "The answer is $\\boxed{43}$.",
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if "ttsprune " in "".join(blocks(page, "bash"))])
def test_commands_compose(page, tmp_path):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe" / "short.yaml").write_text(blocks("guide", "yaml")[0])
    lines = "".join(blocks(page, "bash")).replace("\\\n", "").splitlines()
    compose_each(lines, f"hydra.searchpath=[file://{tmp_path}]")


@pytest.mark.parametrize(("script", "commands"), [("study.sh a.json b.json", 3), ("study_thinking.sh", 12)])
def test_the_studies_commands_compose(script, commands):
    echoed = f'ttsprune() {{ echo ttsprune "${{@@Q}}"; }}; source scripts/{script}'
    lines = subprocess.check_output(["bash", "-c", echoed], cwd=ROOT, text=True).splitlines()
    assert len(lines) == commands
    compose_each(lines)


def compose_each(lines, *settings):
    for words in (shlex.split(line, comments=True) for line in lines if line.startswith("ttsprune ")):
        given = quote_overrides([word for word in words if "=" in word and not re.match(r"hydra|.*=interval", word)])
        choices = [
            [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
            if override.is_sweep_override()
            else [override.input_line]
            for override in OverridesParser.create().parse_overrides(given)
        ]
        assert "-m" in words or all(len(values) == 1 for values in choices), words
        for job in itertools.islice(itertools.zip_longest(*choices), 5):
            chosen = [value or values[0] for value, values in zip(job, choices, strict=True)]
            settings_for(*settings, *chosen)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        file = PAGES[page].parent / target if target else PAGES[page]
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}, target
