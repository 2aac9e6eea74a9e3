from importlib.util import find_spec

import pytest

from tests.conftest import SMALL_MODEL
from tests.runs import command, stages
from train.runtime.store import read_json, read_jsonl


@pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")
def test_greedy_output_equals_the_transformers_engines_with_and_without_an_adapter(smoke, out, monkeypatch):
    for name, value in {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}.items():
        monkeypatch.setenv(name, value)
    options = [*smoke, f"model.name={SMALL_MODEL}", "model.dtype=float32", "method=random", "wandb.mode=disabled"]
    options += ["sft.steps=6", "sft.batch_size=2", "sft.learning_rate=3e-3", "evaluate.max_tokens=64"]
    for engine in ("transformers", "vllm"):
        command(*options, f"generate.engine={engine}", "+generate.vllm.enforce_eager=true")
    rows = {}
    for folder in stages(out, "evaluate"):
        inputs = read_json(folder / "manifest.json")["inputs"]
        rows[inputs["engine"], bool(inputs["sft"])] = read_jsonl(folder / "rows.jsonl")
    assert rows["vllm", False] == rows["transformers", False]
    assert rows["vllm", True] == rows["transformers", True] != rows["transformers", False]
    assert any(row["finished"] for row in rows["vllm", True])
