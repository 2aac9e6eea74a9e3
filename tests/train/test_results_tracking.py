"""What reaches W&B, read back from its offline files."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.runs import _records, run_here, settings_for, wandb_runs
from train.reporting.records import Record, Result, Sample, save_record
from train.reporting.tracking import mode_of, track
from train.store.files import digest, write_jsonl
from train.store.stage import Stage

CONDITIONS = {"evaluate.max_tokens": 9, "evaluate.samples": 1}


def record(method, rate, correct, tokens):
    results = {digest(f"q{n}"): Result([Sample(tokens, right, True)], "1") for n, right in enumerate(correct)}
    return Record(method, rate, 0, "b", "m", CONDITIONS, results, grades=method)


BASE, TUNED = record("base", 0, [1, 1], 100), record("tts", 0.5, [1, 0], 40)


@pytest.fixture
def job(out, monkeypatch):
    monkeypatch.setattr("train.reporting.tracking.job_id", lambda _: "job")
    settings = settings_for(
        "model.name=my org/a model",
        "method=tts",
        "rate=0.5",
        f"out={out}",
        "wandb.mode=offline",
        "wandb.upload=[rows,problems]",
    )
    return SimpleNamespace(settings=settings, decoder=None, problems=SimpleNamespace(test={"b": []}))


def logged(out, kind):
    records = (record for file in out.glob("wandb/offline-run-*/*.wandb") for record in _records(file.read_bytes()))
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def test_commands_that_share_a_folder_share_a_group_and_log_a_job_once(job, out, monkeypatch):
    monkeypatch.setenv("WANDB_TAGS", "mine")
    for name in ("first", "first", "second"):
        monkeypatch.setattr("train.reporting.tracking.job_id", lambda _, name=name: name)
        with track(job):
            pass
    assert {tuple(run.tags) for run in logged(out, "run")} == {("mine", "train", "a model", "tts", "rate0.5", "b")}
    assert (len(wandb_runs(out)), len({run["group"] for run in wandb_runs(out)})) == (2, 1)


def test_by_default_no_problem_row_or_weight_is_sent(finished, out):
    run_here(*finished, "wandb.mode=offline")
    [run] = wandb_runs(out)
    assert {"eval/sums/accuracy", "base/sums/accuracy", "train/loss", "merit"} <= run["values"].keys()
    assert not {"dataset", "model"} & set(run["artifacts"])
    assert not any(b"Ava has" in file.read_bytes() for file in (out / "wandb").rglob("*") if file.is_file())


def test_base_logs_the_keys_of_the_arms_too(finished, out):
    run_here(*finished, "task=evaluate", "wandb.mode=offline")
    [run] = wandb_runs(out)
    assert run["values"]["eval/sums/tokens"] == run["values"]["base/sums/tokens"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_a_logged_in_user_who_switched_wandb_off_stays_off(mode, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
    assert mode_of(settings_for("model.name=m")) == "online"
    subprocess.run([sys.executable, "-m", "wandb", mode], check=True)
    assert mode_of(settings_for("model.name=m")) == mode


def test_a_run_holds_its_change_against_base_both_responses_and_readable_artifacts(job, out):
    for each in (BASE, TUNED):
        save_record(out, each)
        rows = [
            {"question": f"q{index}", "gold": "1", "sample": 0, "response": f"{each.method} {index}"}
            | {"tokens": sample.tokens, "finished": True, "answer": str(sample.correct)}
            | {"verdict": "correct" if sample.correct else "wrong"}
            for index, sample in enumerate(each.samples)
        ]
        write_jsonl(out / each.grades / "rows.jsonl", rows)
    row = {"question": "q", "original": "a b", "response": "b", "original_tokens": 2, "tokens": 1, "note": None}
    write_jsonl(out / "dataset-abc" / "rows.jsonl", [row])
    with track(job) as tracker:
        tracker.log_dataset(Stage(out / "dataset-abc", {"achieved_rate": 0.5}))
        tracker.log_evaluation(TUNED)
    [run] = wandb_runs(out)
    names = ("accuracy_change", "tokens_saved")
    assert [run["values"][f"eval/b/{name}"] for name in names] == [-0.5, 0.6]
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
