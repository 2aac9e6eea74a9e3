import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from tests.conftest import SMALL_MODEL
from tests.runs import settings_for
from tests.tiny import tiny_model
from train.decoding import engines, transformers_engine, vllm_engine
from train.decoding.request import Callbacks, Request
from train.errors import RunError
from train.models.adapters import Adapter
from train.models.policy import Policy


class FakeLLM:
    """vLLM's step loop on plain passes: outputs are cumulative, keep their stop token, and have logprobs if asked."""

    def __init__(self, name, **options):
        FakeLLM.options = options
        self.llm_engine, self.running = self, {}

    def model(self, adapter):
        return PeftModel.from_pretrained(tiny_model(), adapter) if adapter else tiny_model()

    def add_request(self, name, prompt, params, lora_request):
        assert name not in self.running and params.max_tokens > 0 and params.temperature == 0
        assert len(params.stop_token_ids) <= 128
        own = SimpleNamespace(token_ids=[], logprobs=None if params.logprobs is None else [], finish_reason=None)
        self.running[name] = prompt["prompt_token_ids"], params, own, self.model(lora_request)

    def abort_request(self, names):
        for name in names:
            self.running.pop(name, None)

    def has_unfinished_requests(self):
        return bool(self.running)

    @torch.no_grad()
    def step(self):
        outputs = []
        for name, (prompt, params, own, model) in list(self.running.items()):
            logp, token = model(torch.tensor([prompt + own.token_ids])).logits[0, -1].log_softmax(0).max(0)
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
        """An adapter acts only under the names that its layers have in the checkpoint's own class."""
        layers = "model.language_model.layers." if "language_model_only" in self.options else "model.model.layers."
        acts = bool(lora_request) and any(layers in name for name in Adapter(Path(lora_request)).weight_names)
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
    return list(
        engines.generate("vllm", policy, requests, policy.settings.model.sampling, 12, Callbacks(follow, count))
    )


@pytest.mark.parametrize("spacing", [7, 4], ids=["vllm watches for the pauses", "too many for vllm"])
def test_stops_pauses_following_requests_and_logps_are_the_transformers_engines(policy_for, spacing):
    policy, prompts = policy_for(), {str(row): [20 + row, 40, 50 + row] for row in range(8)}
    vars(policy)["stop_ids"] = list(range(0, 640, 18))
    requests = [Request(key, prompt, 6, 0, pause=frozenset(range(1, 640, spacing))) for key, prompt in prompts.items()]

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
            tiny_model(), requests, callbacks=Callbacks(follow, count), stop_ids=policy.stop_ids, batch_size=8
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
    assert list(engines.generate("vllm", policy, begun, sampling, 12, Callbacks(note=note))) == [whole]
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


def save_adapter(folder, model, seed=0, rank=4):
    torch.manual_seed(seed)
    config = LoraConfig(r=rank, lora_alpha=4 * rank, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    get_peft_model(model, config).save_pretrained(folder)
    return folder


def test_a_text_models_adapter_is_renamed_beside_a_tower_and_one_that_does_nothing_is_refused(
    policy_for, tmp_path, monkeypatch
):
    monkeypatch.setattr(FakeLLM, "model", lambda *_: tiny_model())
    options = ["task=evaluate", f"model.adapter={save_adapter(tmp_path, tiny_model())}"]
    assert generate(policy_for(*options, family="qwen3_5"))
    assert (FakeLLM.options["max_lora_rank"], FakeLLM.options["language_model_only"]) == (8, True)
    assert FakeLLM.options["lora_target_modules"] == ["q_proj", "up_proj"]
    with pytest.raises(RunError, match="does not change the model's logits"):
        generate(policy_for(*options, "+generate.vllm.language_model_only=true"))


def same_on_both_engines(policy, request):
    arguments = policy, [request], policy.settings.model.sampling, request.max_tokens, Callbacks()
    [ours], [theirs] = (engines.generate(engine, *arguments) for engine in ("vllm", "transformers"))
    assert ours.ids == theirs.ids
    return tuple(ours.ids)


def test_an_adapter_acts_at_its_scale(policy_for, tmp_path):
    tuned = ["task=evaluate", f"model.adapter={save_adapter(tmp_path / 'adapter', tiny_model(), 12, 12)}"]
    arms = [], [*tuned, "model.adapter_scale=0.5"], tuned
    assert len({same_on_both_engines(policy_for(*options), Request("", [20, 21], 12, 0)) for options in arms}) == 3
    assert FakeLLM.options["max_lora_rank"] == 16


needs_vllm = pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")


@pytest.mark.slow
@needs_vllm
def test_the_real_sampling_params_take_any_number_of_pause_tokens(smoke):
    request = Request("a", [20], 9, 0, pause=frozenset(range(100, 604)), greedy=True)
    parameters = vllm_engine.sampling_params(request, settings_for(*smoke).model.sampling, [1, 2])
    assert parameters.stop_token_ids[:3] == [1, 2, 100]


@pytest.mark.slow
@needs_vllm
def test_the_real_vllm_equals_transformers_with_adapters_and_many_pause_tokens(smoke, tmp_path, monkeypatch):
    for name, value in {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}.items():
        monkeypatch.setenv(name, value)
    dtype = "bfloat16" if torch.cuda.is_available() else "float32"  # vLLM's LoRA kernels for GPUs take no other
    options = [f"model.name={SMALL_MODEL}", f"model.dtype={dtype}", "model.sampling.temperature=0"]
    policy = Policy(settings_for(*smoke, *options, "+generate.vllm.enforce_eager=true"))
    folder = save_adapter(tmp_path / "adapter", AutoModelForCausalLM.from_pretrained(SMALL_MODEL))
    request = Request("", policy.chat.encode(policy.chat.prompt("Why is the sky blue?")), 16, 0)
    [plain] = transformers_engine.generate(policy.network, [request], stop_ids=(), batch_size=1)
    late = max(plain.ids[8:-1])  # listed after the 128 that vLLM takes
    request = replace(request, pause=frozenset({*range(3, 250)} - {*plain.ids} | {late}))
    base = same_on_both_engines(policy, request)
    assert list(base) == plain.ids[: plain.ids.index(late) + 1]
    assert same_on_both_engines(Policy(policy.settings.with_model(adapter=folder, adapter_scale=0.3)), request) != base
