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


def cut(file):
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(lines[: len(lines) * 6 // 10]))


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("evaluate-*/rows.jsonl", cut),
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
        run_here(*finished, "data.test_size=5")


def test_deleting_a_damaged_stage_makes_it_again_with_the_same_result(finished, out):
    expected, [dataset] = results_of(out), stages(out, "dataset")
    for folder in (dataset, *stages(out, "sft")):
        shutil.rmtree(folder)
    run_here(*finished)
    assert results_of(out) == expected


def test_an_adapter_that_was_deleted_with_its_manifest_is_trained_again(finished, out):
    expected, [folder] = results_of(out), stages(out, "sft")
    shutil.rmtree(folder / "adapter")
    (folder / "manifest.json").unlink()
    assert (run_here(*finished)["adapter"] / "adapter_model.safetensors").exists()
    assert results_of(out) == expected


def test_rows_that_come_out_the_same_are_not_trained_on_again(finished, out, monkeypatch):
    monkeypatch.setattr("train.pipeline.stages.dataset.VERSION", "edited")
    run_here(*finished)
    assert [len(stages(out, kind)) for kind in ("dataset", "sft", "evaluate")] == [2, 1, 2]


def test_nothing_is_kept_of_work_during_which_the_weights_changed(smoke, out, tiny_folder, tmp_path, monkeypatch):
    model, run_worker = shutil.copytree(tiny_folder, tmp_path / "model"), launch.run_worker

    def overwrite_first(*arguments):
        tiny_model(initializer_range=0.1).save_pretrained(model)
        run_worker(*arguments)

    monkeypatch.setattr(launch, "run_worker", overwrite_first)
    with pytest.raises(RunError, match="changed while this command ran"):
        run_here(*smoke, "recipe=score", f"model.name={model}")
    assert not list(out.glob("score-*/*"))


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
