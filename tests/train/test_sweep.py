import csv
import os
import re
import shlex

import pytest
import yaml

from tests.conftest import ROOT
from tests.runs import WITHOUT_CHILDREN, assert_same_adapter, command, results_of, run_here, stages, start, wandb_runs
from train.store.files import read_jsonl


def test_a_sweep_scores_once_and_logs_each_arm_to_its_own_run(smoke, out, tmp_path):
    run_here(*smoke, "method=tokenskip", "rate=0.3", f"out={tmp_path / 'alone'}")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    environment |= {"NETRC": str(tmp_path / "absent"), "WANDB_ERROR_REPORTING": "false", "HF_TOKEN_PATH": "SECRET"}
    output = command(
        "-m",
        *smoke,
        "method=tts,tokenskip",
        "rate=0.3,0.6",
        "wandb.upload=[rows,adapter]",
        env=environment,
        program=WITHOUT_CHILDREN,
    )
    assert "wandb sync" in output  # with no login
    assert (len(stages(out, "score")), len(stages(out, "sft")), len(stages(out, "evaluate"))) == (1, 4, 5)
    base, *rows = csv.DictReader((out / "results.csv").open())
    runs = {run["name"]: run for run in wandb_runs(out)}
    assert (base["method"], len(rows), len({run["id"] for run in runs.values()})) == ("base", 4, 5)
    assert len({run["group"] for run in runs.values()}) == 1
    assert any(key.startswith("charts/sums/accuracy_by_rate") for key in runs["summary"]["values"])
    assert any(key.startswith("comparison") for key in runs["summary"]["values"])
    for row in rows:
        run = runs[f"tiny-{row['method']}-rate{row['rate']}-seed0"]
        assert (run["config"]["method"], run["config"]["rate"], run["exit"]) == (row["method"], float(row["rate"]), 0)
        assert run["values"]["eval/sums/tokens"] == float(row["tokens"])
        assert run["values"]["eval/sums/accuracy"] == float(row["accuracy"])
        assert run["values"]["dataset/achieved_rate"] == float(row["achieved_rate"])
        assert run["values"]["dataset/requested_rate"] == float(row["rate"])
        losses = [entry["loss"] for entry in read_jsonl((out / row["adapter"]).parent / "log.jsonl")]
        assert [entry["train/loss"] for entry in run["history"] if "train/loss" in entry] == losses
        assert {"dataset", "model"} <= set(run["artifacts"])
    [third] = stages(tmp_path / "alone", "sft")
    assert_same_adapter(third, out / third.name, tolerance=1e-5)
    assert not any(b"SECRET" in file.read_bytes() for file in out.rglob("*") if file.is_file())


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_a_failed_job_is_marked_and_the_others_finish(launcher, smoke, out, tmp_path):
    run_here(*smoke, "method=unpruned")
    (tmp_path / "train.py").write_text("raise SystemExit('the working folder has its own train.py')")
    output = command("-m", *smoke, "method=unpruned", "sft.max_length=5,16384", f"hydra/launcher={launcher}", status=1)
    assert "every training row was dropped" in output
    assert sorted(run["exit"] for run in wandb_runs(out) if run["name"] != "summary") == [0, 1]


def test_two_commands_in_one_folder_do_not_repeat_each_others_work(smoke, out):
    processes = [start(*smoke, "recipe=score", "wandb.mode=disabled") for _ in range(2)]
    output = "".join(process.communicate(timeout=300)[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert output.count(f"{stages(out, 'score')[0].name}: 8 of 8 rows to compute") == 1
    assert len(read_jsonl(out / "scores.jsonl")) == 8


def test_a_method_that_ignores_the_rate_is_trained_and_listed_once(smoke, out):
    for rate in (0.3, 0.6):
        run_here(*smoke, "method=unpruned", f"rate={rate}", "wandb.mode=offline")
    assert (len(stages(out, "sft")), len(results_of(out)), len(wandb_runs(out))) == (1, 2, 1)


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Artifact"])
def test_a_wandb_failure_loses_no_result(broken, smoke, out, monkeypatch, caplog):
    monkeypatch.setattr(broken, None)
    run_here(*smoke, "method=random", "wandb.mode=offline", "wandb.upload=adapter")
    assert "W&B" in caplog.text
    assert len(results_of(out)) == 2


def example(name):
    [block] = re.findall(rf"```yaml\n# {name}\n(.*?)```", (ROOT / "docs" / "sweeps.md").read_text(), re.DOTALL)
    return yaml.safe_load(block)


def test_the_documented_wandb_sweep_runs_as_an_agent_starts_it_and_a_repeated_trial_is_logged(smoke, out):
    sweep, trials = example("sweep.yaml"), ("trial1", "trial2")
    fixed = [word for word in sweep["command"][1:] if word != "${args}"]
    drawn = [f"--{key}={values['values'][0]}" for key, values in sweep["parameters"].items()]
    for trial in trials:
        environment = os.environ | {"WANDB_SWEEP_ID": "sweep", "WANDB_RUN_ID": trial}
        command(*fixed, *smoke, *drawn, env=environment, program=WITHOUT_CHILDREN)
    runs = wandb_runs(out)
    assert sorted(run["id"] for run in runs) == list(trials)
    assert all(sweep["metric"]["name"] in run["values"] for run in runs)
    assert len(stages(out, "sft")) == 1


def test_the_documented_optuna_search_finds_a_best_trial(smoke, out):
    page = (ROOT / "docs" / "sweeps.md").read_text().replace("\\\n", "")
    [line] = [line for line in page.splitlines() if "hydra/sweeper=optuna" in line and line.startswith("ttsprune")]
    command(*shlex.split(line)[1:], *smoke, "hydra.sweeper.n_trials=2", "sft.steps=1", program=WITHOUT_CHILDREN)
    [result] = out.glob("commands/*/optimization_results.yaml")
    assert abs(yaml.safe_load(result.read_text())["best_value"]) <= 1  # and not that of a failed job
