import logging
import shutil

import pytest
import torch

from tests.runs import run_here, traces, work_here, write_rows
from tests.tiny import save_tiny


@pytest.fixture(autouse=True)
def _in_process(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr("train.runtime.launch.run_worker", work_here)
    monkeypatch.setattr("train.pipeline.prepare.count_gpus", torch.cuda.device_count)
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "wandb-data"))
    monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path / "wandb-cache"))
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "train")


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def traces_file(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("data") / "traces.jsonl", traces())


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def smoke(tiny_folder, traces_file, out):
    return ["recipe=smoke", f"model.name={tiny_folder}", f"traces={traces_file}", f"out={out}"]


@pytest.fixture(scope="session")
def _finished_folder(tmp_path_factory, tiny_folder, traces_file):
    out = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("train.runtime.launch.run_worker", work_here)
        run_here("recipe=smoke", f"model.name={tiny_folder}", f"traces={traces_file}", f"out={out}")
    return out


@pytest.fixture
def finished(_finished_folder, smoke, out):
    """As `smoke`, with that run already done in `out`."""
    shutil.copytree(_finished_folder, out)
    return smoke
