import json
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from tests.conftest import SMALL_MODEL
from tests.runs import command, settings_for, stages
from tests.tiny import tiny_model
from train.decoding import transformers_engine, vllm_engine
from train.decoding.request import Request
from train.errors import RunError
from train.models.policy import Policy
from train.store.files import read_json, read_jsonl


class FakeLLM:
    """vLLM's step loop on plain passes: outputs are cumulative, keep their stop token, and have logprobs if asked."""

    def __init__(self, name, **options):
        FakeLLM.options, self.llm_engine, self.model, self.running = options, self, tiny_model(), {}

    def add_request(self, name, prompt, params, lora_request):
        assert name not in self.running and params.max_tokens > 0 and params.temperature == 0
        own = SimpleNamespace(token_ids=[], logprobs=None if params.logprobs is None else [], finish_reason=None)
        self.running[name] = prompt["prompt_token_ids"], params, own

    def has_unfinished_requests(self):
        return bool(self.running)

    @torch.no_grad()
    def step(self):
        outputs = []
        for name, (prompt, params, own) in list(self.running.items()):
            logp, token = self.model(torch.tensor([prompt + own.token_ids])).logits[0, -1].log_softmax(0).max(0)
            own.token_ids.append(int(token))
            if own.logprobs is not None:
                own.logprobs.append({int(token): SimpleNamespace(logprob=float(logp))})
            full = (
                len(own.token_ids) == params.max_tokens or len(prompt + own.token_ids) == self.options["max_model_len"]
            )
            own.finish_reason = "stop" if int(token) in params.stop_token_ids else "length" if full else None
            outputs.append(SimpleNamespace(request_id=name, outputs=[own], finished=bool(own.finish_reason)))
            if own.finish_reason:
                del self.running[name]
        return outputs

    def generate(self, prompt, params, lora_request, use_tqdm):
        """An adapter acts only under the names that its layers have beside a vision tower."""
        names = load_file(Path(lora_request) / "adapter_model.safetensors") if lora_request else []
        acts = any(name.startswith("base_model.model.model.language_model.layers.") for name in names)
        return [SimpleNamespace(outputs=[SimpleNamespace(logprobs=[{0: SimpleNamespace(logprob=-1.0 - acts)}])])]


@pytest.fixture
def policy_for(smoke, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(LLM=FakeLLM, SamplingParams=SimpleNamespace))
    monkeypatch.setitem(sys.modules, "vllm.lora.request", SimpleNamespace(LoRARequest=lambda _, __, path: path))

    def build(*options, family=None):
        policy = Policy(settings_for(*smoke, "model.sampling.temperature=0", *options))
        vars(policy).update({"config": AutoConfig.for_model(family)} if family else {})
        return policy

    return build


def generate(policy, requests=None, follow=lambda _: None, count=lambda _: None):
    requests = requests or [Request("a", [20, 21], 2, 0)]
    return list(vllm_engine.generate(policy, requests, policy.settings.model.sampling, 12, follow, count))


def test_stops_pauses_following_requests_and_logps_are_the_transformers_engines(policy_for):
    policy, prompts = policy_for(), {str(row): [20 + row, 40, 50 + row] for row in range(8)}
    vars(policy)["stop_ids"] = list(range(0, 640, 12))
    requests = [Request(key, prompt, 6, 0, pause=frozenset(range(1, 640, 5))) for key, prompt in prompts.items()]

    def transcript(engine):
        seen, counts = {key: [] for key in prompts}, []

        def follow(done):
            seen[done.key].append(done)
            again = not done.finished and len(seen[done.key]) == 1
            return Request(done.key, prompts[done.key] + done.ids, 6, 0, greedy=True) if again else None

        assert {done.key: done for done in engine(follow, counts.append)} == {key: seen[key][-1] for key in seen}
        return [done for key in prompts for done in seen[key]], sum(counts)

    ours, tokens = transcript(lambda follow, count: generate(policy, requests, follow, count))
    theirs, expected = transcript(
        lambda follow, count: transformers_engine.generate(
            tiny_model(), requests, stop_ids=policy.stop_ids, batch_size=8, follow=follow, count_tokens=count
        )
    )
    assert [(done.ids, done.finished, pytest.approx(done.logps, abs=1e-4)) for done in ours] == [
        (done.ids, done.finished, done.logps) for done in theirs
    ]
    assert tokens == expected
    assert {(True, True), (False, True), (False, False)} <= {(d.finished, len(d.ids) < 6) for d in ours}


def test_a_begun_response_goes_on_up_to_the_same_cap(policy_for):
    policy, request, notes = policy_for(), Request("a", [20, 21], 9, 0), []
    [whole] = generate(policy, [request])
    begun = [replace(request, begun=tuple(whole.ids[:4]))]
    sampling, note = policy.settings.model.sampling, lambda _, ids: notes.append(ids)
    assert list(vllm_engine.generate(policy, begun, sampling, 12, lambda _: None, lambda _: None, note)) == [whole]
    assert notes == [whole.ids[:count] for count in range(5, 9)]


def test_a_response_that_vllm_gives_up_does_not_pass_for_capped(policy_for, monkeypatch):
    given_up = SimpleNamespace(
        request_id="0", finished=True, outputs=[SimpleNamespace(token_ids=[5], logprobs=None, finish_reason="error")]
    )
    monkeypatch.setattr(FakeLLM, "step", lambda _: [given_up])
    with pytest.raises(RunError, match="gave up"):
        generate(policy_for())


@pytest.mark.parametrize(("family", "rows"), [("llama", None), ("nemotron_h", 64), ("qwen3_5", 64)])
def test_hybrids_start_with_few_rows_unless_the_user_chooses(family, rows, policy_for):
    generate(policy_for(family=family))
    assert FakeLLM.options.get("max_num_seqs") == rows
    generate(policy_for("+generate.vllm.max_num_seqs=7", family=family))
    assert FakeLLM.options["max_num_seqs"] == 7


def test_a_text_models_adapter_is_renamed_beside_a_tower_and_one_that_does_nothing_is_refused(policy_for, tmp_path):
    weights = {"base_model.model.model.layers.0.mlp.up_proj.lora_A.weight": torch.ones(4, 8)}
    save_file(weights, tmp_path / "adapter_model.safetensors")
    (tmp_path / "adapter_config.json").write_text(json.dumps({"r": 4}))
    options = ["task=evaluate", f"model.adapter={tmp_path}"]
    assert generate(policy_for(*options, family="qwen3_5"))
    assert (FakeLLM.options["max_lora_rank"], FakeLLM.options["language_model_only"]) == (8, True)
    with pytest.raises(RunError, match="does not change the model's logits"):
        generate(policy_for(*options))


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
