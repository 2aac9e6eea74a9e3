"""Stored work is what it claims to be."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.runs import results_of, run_here, stages
from tests.tiny import tiny_model
from train.errors import RunError
from train.runtime import launch
from train.store.files import ROWS, write_jsonl
from train.store.stage import cached, contents


def cut(file):
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(lines[: len(lines) * 6 // 10]))


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("evaluate-*/rows.jsonl", cut),
        ("grade-*/rows.jsonl", cut),
        ("dataset-*/rows.jsonl", cut),
        ("score-*/rows.jsonl", lambda file: file.write_text(file.read_text().replace("Ava", "Eva"))),
        ("sft-*/adapter/adapter_model.safetensors", lambda file: file.unlink()),
        ("sft-*/manifest.json", lambda file: file.write_text("")),
        ("results/*.json", lambda file: file.write_text("")),
    ],
)
def test_a_damaged_file_is_named(pattern, damage, finished, out):
    damage(file := min(out.glob(pattern)))
    with pytest.raises(RunError, match=re.escape(str(file))):
        run_here(*finished)


def test_deleting_a_damaged_stage_makes_it_again_with_the_same_result(finished, out):
    expected, [dataset] = results_of(out), stages(out, "dataset")
    for folder in (dataset, *stages(out, "sft")):
        shutil.rmtree(folder)
    run_here(*finished)
    assert results_of(out) == expected


def test_an_edited_built_in_method_trains_and_evaluates_again(finished, out, monkeypatch):
    [_, before] = results_of(out)
    monkeypatch.setattr("train.pipeline.stages.dataset.library_code", lambda *_: "edited")
    monkeypatch.setattr("train.methods.ranking.tts", lambda example, _: example.response)
    run_here(*finished)
    [_, after] = results_of(out)
    assert float(before["achieved_rate"]) > float(after["achieved_rate"]) == 0
    assert sorted(folder.name.partition("-")[0] for folder in out.glob("replaced/*")) == [
        "dataset",
        "evaluate",
        "grade",
        "sft",
    ]


def test_what_follows_a_stage_is_redone_only_if_its_rows_change(out):
    runs = []

    def chain(code, rows):
        first = cached(out, "a", {}, lambda to: write_jsonl(to / ROWS, rows) or {}, {"code": code})
        cached(out, "b", {}, lambda _: runs.append(code) or {}, contents(first))

    for code, rows in (("1", [{"x": 1}]), ("2", [{"x": 1}]), ("3", [{"x": 2}]), ("3", [{"x": 3}])):
        chain(code, rows)
    assert runs == ["1", "3"]
    assert [file.read_text() for file in out.glob("replaced/a-*/rows.jsonl")] == ['{"x": 1}\n']


def test_nothing_is_kept_of_work_during_which_the_weights_changed(smoke, out, tiny_folder, tmp_path, monkeypatch):
    model, run_worker = shutil.copytree(tiny_folder, tmp_path / "model"), launch.run_worker

    def overwrite_first(*arguments):
        tiny_model(initializer_range=0.1).save_pretrained(model)
        run_worker(*arguments)

    monkeypatch.setattr(launch, "run_worker", overwrite_first)
    with pytest.raises(RunError, match="changed while this command ran"):
        run_here(*smoke, "recipe=score", f"model.name={model}")
    assert not list(out.glob("score-*"))


def test_a_note_in_the_models_folder_changes_nothing(finished, tiny_folder, tmp_path, monkeypatch):
    model = shutil.copytree(tiny_folder, tmp_path / "model")
    for name in ("notes.txt", "eval.py", "results.json"):
        (model / name).write_text("1")
    monkeypatch.setattr(launch, "run_worker", None)
    assert run_here(*finished, f"model.name={model}")["adapter"].exists()


def test_a_command_that_only_reuses_stages_never_imports_torch(finished):
    script = "import atexit, sys, train.config.command as command; "
    script += "atexit.register(lambda: print('torch' in sys.modules)); command.main()"
    output = subprocess.check_output([sys.executable, "-c", script, *finished, "wandb.mode=disabled"], text=True)
    assert output.split()[-1] == "False"
