import gc
import json
import os
from pathlib import Path

import pytest

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "TOKENIZERS_PARALLELISM": "false"}
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
gc.set_threshold(100_000)  # as the command does

ROOT = Path(__file__).parent.parent
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


# A test that asks for one of these runs a whole job or a downloaded model, and so belongs to the slow tier.
SLOW_FIXTURES = {"smoke", "grpo", "tiny_folder", "small_model"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("TTSPRUNE_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public benchmark files are absent; set TTSPRUNE_TEST_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def small_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMALL_MODEL)


@pytest.fixture(scope="session")
def small_model():
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32)
