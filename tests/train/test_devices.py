"""Finding, refusing and sharing GPUs, against a script that answers as nvidia-smi does."""

import os
import threading

import pytest
import torch
from hydra import compose, initialize_config_dir

from tests.runs import settings_for
from train.config.command import CONF, Invocation
from train.errors import RunError
from train.models.policy import Policy
from train.runtime.gpus import reserved
from train.runtime.launch import run_worker

FOUR = "\n".join(f"GPU {index}: NVIDIA H100 80GB HBM3 (UUID: GPU-{index}abc)" for index in range(4))
only_on_a_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use a GPU here")


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def answer(text):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{text}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return answer


@only_on_a_cpu
@pytest.mark.parametrize("listing", [FOUR, "Failed to initialize NVML: Driver/library version mismatch"])
def test_a_gpu_that_torch_cannot_use_is_refused_before_a_precision_is_pinned(
    listing, nvidia_smi, smoke, out, monkeypatch
):
    nvidia_smi(listing)
    for dtype in ("auto", "float32"):
        with pytest.raises(RunError, match=r"cannot use: .+\n.*CUDA_VISIBLE_DEVICES"):
            _ = Policy(settings_for(*smoke, f"model.dtype={dtype}")).dtype
    assert not (out / "auto_dtype.json").exists()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert Policy(settings_for(*smoke)).dtype == "float32"


def test_a_driver_without_a_gpu_is_no_fault_and_cudnn_attention_is_off(nvidia_smi, smoke):
    nvidia_smi("No devices found.")
    torch.backends.cuda.enable_cudnn_sdp(True)
    _ = Policy(settings_for(*smoke)).dtype
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "1"),
        (["launch.gpus_per_model=2"], "1,2"),
        (["launch=ddp", "launch.processes=3", "sft.batch_size=3"], "1,2,3"),
    ],
)
def test_workers_get_gpus_that_no_other_job_holds(options, expected, nvidia_smi, smoke, out, tmp_path, monkeypatch):
    nvidia_smi(FOUR)
    monkeypatch.setattr("train.runtime.launch._python", lambda *_: ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES > seen"])
    with reserved(1, out):
        run_worker(print, "replicas", tmp_path, settings_for(*smoke, *options), {})
    assert (tmp_path / "seen").read_text() == f"{expected}\n"


def test_a_job_waits_for_gpus_among_those_that_the_user_shows(nvidia_smi, out, monkeypatch):
    nvidia_smi(FOUR)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-1abc")
    waiting, got = threading.Event(), []
    monkeypatch.setattr("train.runtime.gpus.log.info", lambda *_: waiting.set())

    def second_job():
        with reserved(2, out) as environment:
            got.append(environment)

    with reserved(1, out) as first:
        (thread := threading.Thread(target=second_job, daemon=True)).start()
        assert waiting.wait(30) and not got
    thread.join(30)
    assert [first, *got] == [{"CUDA_VISIBLE_DEVICES": "3"}, {"CUDA_VISIBLE_DEVICES": "3,GPU-1abc"}]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], (1, 8, 720)),
        (["launch=zero3", "launch.processes=4"], (4, 8, 720)),
        (["launch.gpus_per_model=2", "hydra.launcher.timeout_min=60"], (2, 8, 60)),
        (["hydra.launcher.gres=gpu:2", "hydra.launcher.cpus_per_gpu=4"], (None, None, 720)),
    ],
)
def test_slurm_is_asked_for_the_gpus_that_a_job_uses(options, expected, monkeypatch):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", ["hydra/launcher=submitit_slurm", *options], return_hydra_config=True)
    monkeypatch.setattr(Invocation, "folder", None)
    Invocation().on_multirun_start(config)
    asked = config.hydra.launcher
    assert (asked.gpus_per_node, asked.cpus_per_task, asked.timeout_min) == expected
