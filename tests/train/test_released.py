"""What the releases promised. `stored/format_1` was written by commit 26ccfe4, `stored/format_2` by e2a2504."""

import inspect
import itertools
import json
import random
import shutil
import sys
from pkgutil import resolve_name

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import tts
from tests.conftest import ROOT
from tests.runs import results_of, run_here, settings_for, traces, write_rows
from train.config.command import CONF
from train.data.overlap import was_seen
from train.decoding.journal import Journal
from train.errors import RunError
from train.methods import Context, Example, Rewrite
from train.pipeline.migration import migrate
from train.reporting.records import load_records
from train.reporting.report import write_report
from train.store import files
from train.store.files import read_jsonl, write_jsonl
from train.store.identity import folder_fingerprint
from train.store.origin import read_origin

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


@pytest.fixture(params=[1, 2, 3])
def stored(request, tmp_path):
    return shutil.copytree(ROOT / "tests" / "stored" / f"format_{request.param}", tmp_path / "stored")


@pytest.fixture
def job(stored, tmp_path, tiny_folder, monkeypatch):
    """The command that wrote the stored folder. A model's files hold library versions, so its fingerprint is given."""

    def fingerprint(folder, out):
        return "9060f09fa184" if folder == tiny_folder else folder_fingerprint(folder, out)

    for module in ("train.store.identity", "train.pipeline.run", "train.pipeline.migration"):
        monkeypatch.setattr(f"{module}.folder_fingerprint", fingerprint)
    options = ["recipe=smoke", f"model.name={tiny_folder}", f"traces={write_rows(tmp_path / 't.jsonl', traces(2))}"]
    options += ["sft.lora.rank=1", "sft.lora.alpha=1", "data.test_size=2", "evaluate.max_tokens=4"]
    return [*options, f"out={stored}"]


def figures(out):
    return [[row[key] for key in ("method", "rate", "n", "accuracy", "tokens", "capped")] for row in results_of(out)]


def test_a_stored_folder_opens_whole(stored):
    expected = [row["response"] for row in read_jsonl(next(stored.glob("dataset-*/rows.jsonl")))]
    before = {
        file: file.read_bytes() for file in stored.glob("*-*/**/*") if file.is_file() and file.name != "manifest.json"
    }
    run_here("recipe=compare", f"out={stored}")
    assert figures(stored)[:2] == [["base", "0.0", "2", "0.0", "4.0", "1.0"], ["tts", "0.5", "2", "0.0", "4.0", "1.0"]]
    assert [section.name for section in write_report(stored).sections] == ["scores"]
    assert all(file.read_bytes() == content for file, content in before.items())
    for file in stored.glob("scores.jsonl"):
        assert [tts.prune(tts.ScoredTrace.from_dict(row), 0.5) for row in read_jsonl(file)] == expected


@pytest.mark.parametrize("stored", [2], indirect=True)
def test_a_dry_run_leaves_an_old_folder_as_the_release_can_read_it(job, stored):
    before = {file: file.read_bytes() for file in stored.rglob("*.json")}
    assert "would first be migrated" in run_here(*job, "dry_run=true")["plan"]
    assert {file: file.read_bytes() for file in stored.rglob("*.json")} == before


def test_a_stored_folder_is_reused_without_loading_a_model(job, stored, monkeypatch):
    monkeypatch.setattr("train.models.loading.load_weights", None)
    [adapter] = stored.glob("sft-*/adapter")
    run_here(*job, "task=compare")
    before, trainings = figures(stored), [record.training for record in load_records(stored)]
    assert run_here(*job)["adapter"] == adapter
    assert figures(stored) == before
    assert [record.training for record in load_records(stored)] == trainings
    assert was_seen(traces(1)[0]["question"], read_origin(adapter).seen)


def test_a_stored_response_goes_on_under_a_higher_cap(job, stored, monkeypatch):
    begun, resume = [], Journal.resume
    monkeypatch.setattr(Journal, "resume", lambda *both: begun.append(resume(*both)) or begun[-1])
    run_here(*job, "task=evaluate", "evaluate.max_tokens=16")
    assert [len(request.begun) >= 3 for request in begun] == [True, True]


@pytest.mark.parametrize("stored", [1, 2], indirect=True)
def test_a_migration_that_is_killed_at_any_write_ends_as_an_unbroken_one(job, stored, tmp_path, monkeypatch):
    def content(out):
        files = (file for file in out.rglob("*") if file.is_file() and ".locks" not in file.parts)
        return {file.relative_to(out): file.read_bytes() for file in files}

    original, settings = shutil.copytree(stored, tmp_path / "original"), settings_for(*job)
    migrate(settings)
    expected = content(stored)
    for allowed in itertools.count(step=3):
        shutil.rmtree(stored)
        shutil.copytree(original, stored)
        calls = itertools.count()
        monkeypatch.setattr(files, "sync", lambda _, n=allowed, calls=calls: n - next(calls) or sys.exit())
        try:
            migrate(settings)
            break
        except SystemExit:
            migrate(settings)
        assert content(stored) == expected
    assert allowed > 10


@pytest.mark.parametrize("stored", [1], indirect=True)
def test_a_response_of_format_1_is_regraded_and_not_generated_again(job, stored, monkeypatch):
    monkeypatch.setattr("train.models.loading.load_weights", None)
    file = stored / "evaluate-613d1e3a29bf" / "rows.jsonl"
    right = {"finished": True, "verdict": "wrong", "tokens": 3}
    write_jsonl(file, [row | right | {"response": f"\\boxed{{{row['gold']}}}"} for row in read_jsonl(file)])
    run_here(*job)
    assert load_records(stored)[0].means("correct") == [1, 1]


def test_a_cut_adapter_in_a_stored_folder_is_named(job, stored):
    [file] = stored.glob("sft-*/adapter/adapter_model.safetensors")
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(RunError, match=f"{file.name} is not as it was written"):
        run_here(*job)


def test_a_newer_format_is_refused_by_name(stored):
    file = next(stored.glob("results/*.json"))
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(RunError, match=f"{file.name} has format 99"):
        run_here("recipe=compare", f"out={stored}")
        write_report(stored)
