"""What format 1 promised. `stored/format_1` and `stored/released_names.json` were written by commit 26ccfe4."""

import inspect
import json
import random
import shutil
from pkgutil import resolve_name

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import tts
from tests.conftest import ROOT
from tests.runs import run_here, settings_for, traces, write_rows
from train.config.command import CONF
from train.errors import RunError
from train.methods import Context, Example, Rewrite
from train.pipeline import arms
from train.pipeline import prepare as preflight
from train.reporting.records import load_records
from train.store.files import digest, read_json, write_json, write_jsonl
from train.store.identity import Identity, folder_fingerprint, format_1_fingerprint

RELEASED = json.loads((ROOT / "tests" / "stored" / "released_names.json").read_bytes())
SIGNATURES = {
    "tts.split_steps": "text",
    "tts.is_correct": "response gold",
    "tts.prune": "scored rate",
    "tts.prune_chain": "scored rate",
    "tts.ChatFormat": "tokenizer system instruction template_kwargs",
    "tts.Step": "text tokens draws",
    "tts.ScoredTrace": "question prompt head steps final cue answer answer_source answer_logp prompt_logp",
    "tts.Scorer": "model tokenizer chat cue seed draws merged_brace distort pass_tokens attention",
    "tts.Scorer.score": "self question response answer",
    "tts.Scorer.score_many": "self traces answers",
    "tts.TTSReward": "model tokenizer",
    "tts.steering.Directions": "vectors metadata",
    "tts.steering.steer": "model",
    "train.methods.Example": "question gold head steps final scored uncertainty samples",
    "train.methods.Context": "settings chat rng",
    "train.methods.Rewrite": "response suffix note",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_released_name_takes_its_arguments_in_their_order(name):
    parameters, released = inspect.signature(resolve_name(name)).parameters, SIGNATURES[name].split()
    assert list(parameters)[: len(released)] == released


def test_a_released_method_can_be_called_as_it_was():
    assert {"UnscorableTrace", "UnsupportedModel"} <= set(tts.__all__)
    example = Example("q", "1", "", ["A.", " B."], " So 1.", None, {}, [])
    context = Context(settings_for("model.name=x"), None, random.Random(0))
    assert Rewrite(example.without_lowest([1, 0], context.rate)).response == "A. So 1."


def test_every_released_key_and_preset_is_there():
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", ["model.name=x"])
    absent = [key for key in RELEASED["keys"] if OmegaConf.select(config, key, default="absent") == "absent"]
    assert set(absent) <= {"method.prompt_suffix", "method.search", "method.uses_rate"}  # which no YAML file set
    for group, names in RELEASED["groups"].items():
        assert set(names) <= {file.stem for file in (CONF / group).glob("*.yaml")}


@pytest.mark.parametrize("choice", RELEASED["arms"])
def test_a_released_arm_keeps_its_identity(choice, monkeypatch):
    monkeypatch.setattr(preflight, "identify", lambda *_: Identity("weights", None))
    run = preflight.prepare(settings_for("model.name=x", "data=sums", choice))
    identity = [run.model, run.method, run.engine, arms.conditions(run), arms.training(run)]
    assert digest(identity) == RELEASED["arms"][choice]
    assert callable(resolve_name(run.settings.method.function))


@pytest.fixture
def released_run(tmp_path, tiny_folder, monkeypatch):
    """The command that wrote the stored folder. A model's files hold library versions, so its fingerprint is given."""
    out = shutil.copytree(ROOT / "tests" / "stored" / "format_1", tmp_path / "stored")
    for module in ("train.store.identity", "train.pipeline.run"):
        monkeypatch.setattr(f"{module}.folder_fingerprint", lambda *_: "9060f09fa184")
    options = ["recipe=smoke", f"model.name={tiny_folder}", f"traces={write_rows(tmp_path / 't.jsonl', traces(2))}"]
    options += ["sft.lora.rank=1", "sft.lora.alpha=1", "data.test_size=2", "evaluate.max_tokens=4", f"out={out}"]
    return out, options


def test_a_released_folder_is_reused_without_loading_a_model(released_run, monkeypatch):
    out, options = released_run
    monkeypatch.setattr("train.models.loading.load_weights", None)
    before = {file: file.read_bytes() for file in out.glob("*-*/**/*") if file.is_file() and file.name != "README.md"}
    records, names = load_records(out), {file.name for file in out.glob("results/*")}
    assert run_here(*options)["adapter"] == out / "sft-b59277446b7b" / "adapter"
    assert {file.name for file in out.glob("results/*")} == names
    assert [(r.metrics(), r.evaluation) for r in load_records(out)] == [(r.metrics(), r.evaluation) for r in records]
    # The training rows are made again, and nothing is trained because they come out the same.
    changed = {file.relative_to(out).as_posix() for file, text in before.items() if file.read_bytes() != text}
    assert changed == {"dataset-8e48241d89c3/manifest.json"}
    assert not list(out.glob("replaced/*"))


def test_a_folder_of_format_2_is_reused_without_loading_a_model(released_run, tmp_path, monkeypatch):
    out = shutil.copytree(ROOT / "tests" / "stored" / "format_2", tmp_path / "second")
    monkeypatch.setattr("train.models.loading.load_weights", None)
    before = [(r.metrics(), r.evaluation, r.problems, r.thinking_tokens) for r in load_records(out)]
    for decode in ("plain", "concise"):
        assert run_here(*released_run[1], f"out={out}", f"decode={decode}")["adapter"].parent.name == "sft-b59277446b7b"
    assert [(r.metrics(), r.evaluation, r.problems, r.thinking_tokens) for r in load_records(out)] == before
    assert len(before) == 3


def test_a_released_evaluation_is_regraded_and_not_generated_again(released_run, monkeypatch):
    out, options = released_run
    monkeypatch.setattr("train.models.loading.load_weights", None)
    file = out / "evaluate-613d1e3a29bf" / "rows.jsonl"
    rows = [json.loads(line) for line in file.read_bytes().splitlines()]
    right = {"finished": True, "verdict": "wrong"}
    write_jsonl(file, [row | right | {"response": f"\\boxed{{{row['gold']}}}"} for row in rows])
    run_here(*options)
    assert load_records(out)[0].correct == [1, 1]


@pytest.mark.parametrize(
    "name", ["evaluate-bab3b7934dbb/rows.jsonl", "sft-b59277446b7b/adapter/adapter_model.safetensors"]
)
def test_a_cut_file_in_a_released_folder_is_named(name, released_run):
    out, options = released_run
    (out / name).write_bytes((out / name).read_bytes()[:-40])
    with pytest.raises(RunError, match=f"{name} is not as it was written"):
        run_here(*options)


def test_stages_that_counted_a_stray_file_in_the_model_stay_valid(tiny_folder, tmp_path, out):
    model = shutil.copytree(tiny_folder, tmp_path / "model")
    (model / "trainer_state.json").write_text("{}")
    old = format_1_fingerprint(model, out)
    assert old != folder_fingerprint(model, out) == format_1_fingerprint(tiny_folder, out)
    write_json(out / "score-0" / "manifest.json", {"inputs": {"model": {"weights": old}}})
    assert folder_fingerprint(model, out) == old
    (model / "notes.txt").write_text("later")
    assert folder_fingerprint(model, out) == read_json(out / "score-0" / "manifest.json")["inputs"]["model"]["weights"]
