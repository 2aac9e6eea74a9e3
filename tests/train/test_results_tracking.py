"""What reaches W&B, read back from its offline files."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.runs import _records, settings_for, wandb_runs
from train.reporting.records import Record, save_record
from train.reporting.tracking import mode_of, track
from train.store.files import write_jsonl
from train.store.stage import Stage

CONDITIONS = {"evaluate.max_tokens": 9, "evaluate.samples": 1}
BASE = Record("base", 0, 0, "b", "m", CONDITIONS, "set", {}, None, None, [1, 1], [100, 100], 0, 0, "base", None)
TUNED = replace(BASE, method="tts", rate=0.5, correct=[1, 0], tokens=[40, 40], evaluation="tuned", grades="grade")


@pytest.fixture
def job(out, monkeypatch):
    monkeypatch.setattr("train.reporting.tracking.job_id", lambda _: "job")
    settings = settings_for("model.name=my org/a model", "method=tts", "rate=0.5", f"out={out}", "wandb.mode=offline")
    return SimpleNamespace(settings=settings, decoder=None, problems=SimpleNamespace(test={"b": []}))


def logged(out, kind):
    records = (record for file in out.glob("wandb/offline-run-*/*.wandb") for record in _records(file.read_bytes()))
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def test_a_sweeps_group_holds_an_arm_that_an_earlier_command_finished(job, out, monkeypatch):
    monkeypatch.setenv("WANDB_TAGS", "mine")
    for group, sweep in (("alone", False), ("alone again", False), ("sweep", True), ("sweep", True)):
        with track(job, group, sweep):
            pass
    tags = ["mine", "train", "a model", "tts", "rate0.5", "b"]
    assert {run.run_group: list(run.tags) for run in logged(out, "run")} == {"alone": tags, "sweep": [*tags, "reused"]}
    assert len({run["id"] for run in wandb_runs(out)}) == len(wandb_runs(out)) == 2


def test_a_run_holds_its_change_against_base_both_responses_and_readable_artifacts(job, out):
    for record in (BASE, TUNED):
        save_record(out, record)
        rows = [
            {"question": f"q{index}", "gold": "1", "sample": 0, "response": f"{record.method} {index}", "tokens": 5}
            | {"finished": True, "verdict": "correct" if right else "wrong", "answer": str(right)}
            for index, right in enumerate(record.correct)
        ]
        write_jsonl(out / (record.grades or record.evaluation) / "rows.jsonl", rows)
    row = {"question": "q", "original": "a b", "response": "b", "original_tokens": 2, "tokens": 1, "note": None}
    write_jsonl(out / "dataset-abc" / "rows.jsonl", [row])
    with track(job, "group") as tracker:
        tracker.log_dataset(Stage(out / "dataset-abc", {"achieved_rate": 0.5}))
        tracker.log_evaluation(TUNED)
    [run] = wandb_runs(out)
    names = ("accuracy_change", "accuracy_change_low", "accuracy_change_high", "tokens_saved")
    assert [run["values"][f"eval/b/{name}"] for name in names] == [-0.5, -1, 0, 0.6]
    [file] = out.glob("wandb/offline-run-*/files/media/table/eval/b/problems*")
    table = json.loads(file.read_text())
    first, second = (dict(zip(table["columns"], values, strict=True)) for values in table["data"])
    expected = {"change": "regression", "base_response": "base 1", "response": "tts 1", "answer": "0", "gold": "1"}
    assert (first | expected, second["change"]) == (first, "same")
    [artifact] = [artifact for artifact in logged(out, "artifact") if artifact.type == "dataset"]
    assert (artifact.name, set(artifact.aliases)) == ("a_model-tts-rate0.5-seed0-rows", {"latest", "dataset-abc"})
    assert json.loads(artifact.metadata).items() >= {"method": "tts", "rate": 0.5, "achieved_rate": 0.5}.items()


@pytest.mark.parametrize(("machine", "mode"), [("127.0.0.1:8080", "online"), ("api.wandb.ai", "offline")])
def test_a_self_hosted_login_is_found(machine, mode, tmp_path, monkeypatch):
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_BASE_URL", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    (tmp_path / "settings").write_text("[default]\nbase_url = http://127.0.0.1:8080\n")
    (tmp_path / "netrc").write_text(f"machine {machine}\n  login user\n  password local-{'0' * 40}\n")
    assert mode_of(settings_for("model.name=m")) == mode
