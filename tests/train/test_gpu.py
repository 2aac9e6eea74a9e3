"""What only a GPU can show. `pytest -m gpu` runs these, on tiny models and with no download."""

import math
import os
from importlib.util import find_spec

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.conftest import ROOT
from tests.runs import settings_for
from tests.tiny import QUESTION, REASONING, RESPONSE, save_tiny, tiny_model, tiny_tokenizer
from tests.train.training import train, train_in_worker
from train.decoding.request import Request
from train.decoding.transformers_engine import generate
from train.models.adapters import load_adapter
from train.runtime.launch import run_worker
from train.store.files import read_json
from tts import Scorer, find_core
from tts.scoring.reference import reference_logps

pytestmark = [pytest.mark.gpu, pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
DEVICE = "cuda"
SIZES = {"hidden_size": 64, "head_dim": 16, "initializer_range": 0.05}  # flex takes no narrower head
FAMILIES = ["qwen3", "gpt_oss", "nemotron_h", "qwen3_5_text"]


@pytest.mark.parametrize("attention", ["flex", "blocked"])
@pytest.mark.parametrize("family", FAMILIES)
def test_scores_in_bfloat16_are_as_near_to_float32_as_plain_passes_are(family, attention):
    model = tiny_model(family, **SIZES).to(DEVICE, torch.bfloat16)
    scorer, response = Scorer(model, tiny_tokenizer(), attention=attention, pass_tokens=512), REASONING + RESPONSE
    ours = torch.tensor([step.logp for step in scorer.score(QUESTION, response, "19").steps])
    probes = scorer.prepare(QUESTION, response), *scorer.probe("19")
    plain = torch.tensor(reference_logps(model, *probes))
    exact = torch.tensor(reference_logps(model.float().cpu(), *probes))
    assert (ours - exact).abs().mean() < 3 * (plain - exact).abs().mean() + 0.002


@pytest.mark.parametrize("family", ["qwen3", "nemotron_h"])
def test_cores_and_greedy_responses_in_float32_are_the_cpus(family):
    results = []
    for device in ("cpu", DEVICE):
        model = tiny_model(family, **SIZES | {"initializer_range": 0.2}).to(device)
        core = find_core(Scorer(model, tiny_tokenizer(), pass_tokens=512), QUESTION, RESPONSE)
        requests = [Request(str(length), list(range(20, 20 + length)), 6, 0) for length in (3, 9, 30)]
        results.append((core, {done.key: done.ids for done in generate(model, requests, stop_ids=(), batch_size=2)}))
    assert results[0] == results[1]


@pytest.fixture
def options(smoke, tmp_path):
    return [*smoke, f"model.name={save_tiny(tmp_path / 'base', 'qwen3', **SIZES)}", "model.dtype=bfloat16"]


def test_a_padded_batch_trains_on_the_flash_kernel_alone(options, tmp_path):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # it raises if a call needs another
        adapter = train(settings_for(*options, "sft.batch_size=4", "sft.micro_batch_size=4"), tmp_path / "sft")
    assert math.isfinite(read_json(adapter.parent / "training.json")["last_loss"])


@pytest.mark.parametrize(
    "choice", ["launch=single", "launch=ddp", "launch=zero2", "launch=zero3", "model.quantize=nf4"]
)
def test_each_launch_trains_an_adapter_that_acts(choice, options, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)  # the workers import from tests/
    needed = "deepspeed" if "zero" in choice else "bitsandbytes" if "nf4" in choice else "torch"
    if not find_spec(needed):
        pytest.skip(f"{needed} is not installed")
    processes = 2 if torch.cuda.device_count() > 1 and choice.endswith(("ddp", "zero2", "zero3")) else 1
    (folder := tmp_path / "sft").mkdir()
    settings = settings_for(*options, choice, f"launch.processes={processes}")
    run_worker(train_in_worker, "ranks", folder, settings, {"steps": 2})
    facts = read_json(folder / "training.json")
    assert facts["processes"] == processes and facts["first_loss"] == pytest.approx(math.log(640), abs=0.5)
    load_adapter(tiny_model("qwen3", **SIZES), folder / "adapter")  # which refuses one that changes no logit
