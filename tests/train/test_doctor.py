import shutil

import pytest

from tests.ranks import train_on_ranks
from tests.runs import run_here, settings_for
from tests.tiny import save_tiny
from train.errors import RunError
from train.pipeline.tasks.doctor import estimate
from train.store.files import read_json
from tts.scoring import reference


@pytest.fixture
def doctor(tiny_folder, out, tmp_path):
    shape = shutil.copytree(tiny_folder, tmp_path / "shape", ignore=shutil.ignore_patterns("*.safetensors"))
    return ["recipe=doctor", f"model.name={shape}", f"out={out}", "generate.max_tokens=200", "generate.batch_size=4"]


def test_it_tries_each_stage_without_weights_and_leaves_only_its_report(doctor, out, capsys, caplog, monkeypatch):
    monkeypatch.setattr("train.runtime.launch.run_worker", train_on_ranks)
    report = read_json(run_here(*doctor, "launch=zero3", "launch.processes=2")["doctor"])
    assert [file.name for file in out.iterdir()] == ["doctor.json"]
    assert {name: (stage["how"], stage["length"]) for name, stage in report["stages"].items()} == {
        "generate": ("transformers, 4 rows at once", 200),
        "score": ("2,048 tokens a pass", 200),
        "sft": ("zero3 x 2, sdpa", 200),
    }
    assert all(stage["tokens_per_second"] > 0 and stage["peak_gib"] > 0 for stage in report["stages"].values())
    assert report["stages"]["score"]["difference"] < 1e-5
    printed = capsys.readouterr().out + caplog.text
    assert all(text in printed for text in ("torch 2.", "tokens/s", "400 x 200", "plain passes", "hours if"))


def test_a_hybrid_in_a_short_context_with_inexact_scores_fails_after_trying_the_rest(
    doctor, out, tmp_path, monkeypatch
):
    model = save_tiny(tmp_path / "hybrid", "nemotron_h", "nemotron_3_nano", max_position_embeddings=400)
    plain = reference.token_logps
    monkeypatch.setattr(reference, "token_logps", lambda *arguments: plain(*arguments) + 0.01)
    with pytest.raises(RunError, match=r"differ from plain passes by 0\.01"):
        run_here(*doctor, f"model.name={model}", "generate.max_tokens=8192")
    report = read_json(out / "doctor.json")
    assert [entry["stage"] for entry in report["estimate"]] == ["generate", "sft", "evaluate"]
    assert all(200 < entry["tokens"] <= 400 for entry in report["estimate"])


def test_the_estimate_equals_one_worked_by_hand():
    settings = settings_for(
        "recipe=paper", "task=doctor", "launch=zero3", "launch.processes=8", "launch.gpus_per_model=2"
    )
    paces = {"generate": 1024, "score": 2048, "sft": 8192}
    plan = estimate(settings, {name: {"length": 8192, "tokens_per_second": pace} for name, pace in paces.items()})
    # Four copies of the model; 94 steps of 16 rows; base and tuned on two sets of 500.
    seconds = {"generate": 400 * 8 / 4, "score": 300 * 4 / 4, "sft": 94 * 16, "evaluate": 2000 * 8 / 4}
    assert {entry["stage"]: entry["hours"] * 3600 for entry in plan} == pytest.approx(seconds)


def test_the_estimate_follows_the_method_and_the_split():
    measured = {name: {"length": 8192, "tokens_per_second": 1} for name in ("generate", "score", "sft")}
    options = ["method=st_icl", "data.validation_size=10", "data.evaluate_on=validation"]
    plan = estimate(settings_for("recipe=paper", "task=doctor", *options), measured)
    assert [(entry["stage"], entry["rows"]) for entry in plan] == [
        ("generate", 400),
        ("search", 2400),
        ("sft", 1504),
        ("evaluate", 40),
    ]
