"""Real child processes, torchrun and DeepSpeed."""

import shutil
import signal
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import torch
from safetensors.torch import load_file

from tests.ranks import train_on_ranks
from tests.runs import (
    assert_same_adapter,
    results_of,
    rows_of,
    run_here,
    stages,
    start,
    summary_of,
    traces,
    wait_for,
    wandb_runs,
    write_rows,
)
from tests.tiny import save_tiny
from train.pipeline.stages.dataset import to_example
from train.runtime.launch import run_worker
from train.runtime.shards import balance
from train.runtime.torchrun import culprit
from train.store.files import read_json, read_jsonl

TWO = "launch.processes=2"


@pytest.fixture(autouse=True)
def _forked(_in_process, monkeypatch):
    monkeypatch.setattr("train.runtime.launch.run_worker", train_on_ranks)


def reference(options, out):
    """The folder of the same run in one process. `out` gets its stages, except the training."""
    single = out.with_name("single")
    run_here(*options, f"out={single}")
    shutil.copytree(single, out, ignore=shutil.ignore_patterns("sft-*"))
    return single


def assert_all_end(processes):
    alive = psutil.wait_procs(processes, timeout=30)[1]
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(
    ("launch", "engine", "stage"),
    [("zero2", "DeepSpeedEngine", 2), ("zero3", "DeepSpeedEngine", 3), ("ddp", "DistributedDataParallel", None)],
)
def test_two_ranks_give_the_adapter_of_one_process(launch, engine, stage, smoke, out):
    single = reference(smoke, out)
    run_here(*smoke, f"launch={launch}", TWO)
    assert "FutureWarning" not in (out / "ranks.log").read_text()
    assert not (out / "compiled").exists()  # DeepSpeed's optional op, which takes minutes
    facts = summary_of(out, "sft")
    assert (facts["engine"], facts["zero_stage"], facts["processes"]) == (engine, stage, 2)
    assert facts["parameters_on_rank_0"] / facts["parameters"] == pytest.approx(0.5 if stage == 3 else 1, abs=0.01)
    assert_same_adapter(*stages(single, "sft"), *stages(out, "sft"))


@pytest.mark.parametrize("launch", ["zero2", "zero3"])
def test_in_bfloat16_every_stage_runs_and_two_ranks_follow_one_process(launch, smoke, out):
    options = [*smoke, "model.dtype=bfloat16"]
    single = reference(options, out)
    run_here(*options, f"launch={launch}", TWO)
    assert [row["method"] for row in results_of(out)] == ["base", "tts", "tts"]  # rounding made two adapters
    folders = [*stages(single, "sft"), *stages(out, "sft")]
    one, two = ([step["loss"] for step in read_jsonl(folder / "log.jsonl")] for folder in folders)
    assert two == pytest.approx(one, abs=0.005) and one[0] - one[-1] > 0.03
    adapters = (load_file(folder / "adapter" / "adapter_model.safetensors") for folder in folders)
    one, two = (torch.cat([own[name].flatten() for name in sorted(own) if "lora_B" in name]) for own in adapters)
    assert torch.cosine_similarity(one.float(), two.float(), dim=0) > 0.95


@pytest.mark.parametrize(
    ("family", "template", "preset"),
    [("nemotron_h", "nemotron_3_nano", "nemotron3_nano"), ("gpt_oss", "gptoss", "gpt_oss_20b")],
)
def test_expert_models_train_under_zero3_with_offload(family, template, preset, smoke, out, tmp_path):
    file, model = write_rows(tmp_path / "t.jsonl", traces(8, template)), save_tiny(tmp_path / "m", family, template)
    options = [*smoke, f"model={preset}", f"model.name={model}", f"traces={file}", "method=unpruned"]
    single = reference(options, out)
    run_here(*options, "launch=zero3", "launch.offload=true", TWO)
    assert_same_adapter(*stages(single, "sft"), *stages(out, "sft"))


def test_preference_and_a_second_round_under_zero3_give_the_adapter_of_one_process(smoke, out, monkeypatch):
    monkeypatch.setattr("train.pipeline.stages.grade.judge", lambda _, gold, __: (gold, "correct", "box"))
    monkeypatch.setattr(
        "train.pipeline.stages.dataset.to_example", lambda *given: replace(to_example(*given), final="Done.")
    )
    monkeypatch.setattr("train.models.policy.Policy.stop_ids", range(20, 60))
    options = [*smoke, "traces=null", "method=random", "objective=preference", "rounds=2", "generate.max_tokens=40"]
    second = run_here(*options)["adapter"].parent
    single = second.rename(out.with_name("single"))
    run_here(*options, "launch=zero3", TWO, "sft.share_prefix=true")
    assert read_json(second / "training.json")["zero_stage"] == 3
    assert_same_adapter(single, second)


def test_two_processes_give_the_scores_of_one(smoke, out, tmp_path, monkeypatch, capfd):
    run_here(*smoke, "recipe=score", f"out={tmp_path / 'single'}")
    monkeypatch.setattr("train.runtime.launch.run_worker", run_worker)
    run_here(*smoke, "recipe=score", "launch=ddp", TWO)
    assert "rank 0 of 2" in capfd.readouterr().err
    one, two = (
        [step["logp"] for row in rows_of(folder, "score") for step in row["steps"]]
        for folder in (out, tmp_path / "single")
    )
    torch.testing.assert_close(one, two, atol=1e-4, rtol=0)


def test_shares_are_balanced_by_length():
    lengths = [100, 60, 50, 5, 5]
    assert sorted(sum(lengths[index] for index in share) for share in balance(lengths, 2)) == [110, 110]


def test_training_survives_each_signal_and_equals_an_unbroken_run(smoke, out):
    options = [*smoke, "method=unpruned", "sft.steps=40", "sft.checkpoint_steps=4", "sft.batch_size=2"]
    single = reference(options, out)
    for step, stop in ((4, signal.SIGKILL), (16, signal.SIGTERM), (28, signal.SIGINT)):
        # A shell starts background jobs, such as this test may be, with Ctrl-C ignored.
        process = start(*options, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        wait_for(lambda step=step: any(out.glob(f"sft-*/checkpoints/*/checkpoint-{step}/whole")), process)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        assert process.wait(60) != 0
        assert_all_end(children)
        assert "Traceback" not in process.stderr.read()
    run_here(*options, "wandb.mode=offline")
    assert int(summary_of(out, "sft")["resumed_from"].partition("-")[2]) >= 28
    assert_same_adapter(*stages(single, "sft"), *stages(out, "sft"), tolerance=1e-5)
    assert len({file.name for file in out.glob("wandb/offline-run-*/*.wandb")}) == 1  # one run, continued


@pytest.mark.parametrize(
    ("ends", "expected"), [([(5, 1), (5, -9)], 1), ([(5, 1), (35, -9)], 0), ([(6, -15), (5, 1)], 1)]
)
def test_the_rank_that_failed_first_is_named(ends, expected):
    failures = {rank: SimpleNamespace(timestamp=second, exitcode=status) for rank, (second, status) in enumerate(ends)}
    assert culprit(SimpleNamespace(failures=failures)) == expected


def test_a_rank_that_dies_ends_the_job_and_the_job_resumes(smoke, out):
    options = [*smoke, "method=unpruned", "sft.steps=12", "sft.checkpoint_steps=4", "sft.batch_size=4"]
    single = reference(options, out)
    process = start(*options, "launch=zero3", TWO)
    wait_for(lambda: any(out.glob("sft-*/checkpoints/*/checkpoint-4/whole")), process)
    children = psutil.Process(process.pid).children(recursive=True)
    next(child for child in children if child.environ().get("RANK") == "1").kill()
    assert process.wait(60) == 1
    assert_all_end(children)
    assert "rank 1 ended with status -9" in process.stderr.read()
    assert [run["exit"] for run in wandb_runs(out)] == [1]
    run_here(*options, "launch=zero3", TWO)
    assert summary_of(out, "sft")["resumed_from"]
    assert_same_adapter(*stages(single, "sft"), *stages(out, "sft"))
