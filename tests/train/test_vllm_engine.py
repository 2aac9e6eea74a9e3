import sys
from dataclasses import replace
from importlib.util import find_spec
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from filelock import FileLock
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from tests.conftest import ROOT, SMALL_MODEL
from tests.fake_vllm import MODULES, FakeLLM
from tests.runs import run_here, settings_for, stages
from tests.tiny import tiny_model
from train.decoding import engines, transformers_engine, vllm_engine
from train.decoding.request import Callbacks, Request
from train.errors import Outgrown, RunError
from train.models.policy import Policy
from train.pipeline.prepare import prepare
from train.pipeline.stages.generate import evaluate
from train.runtime import launch
from train.runtime.launch import run_worker
from train.store.files import before_waiting, locked


@pytest.fixture
def policy_for(smoke, monkeypatch):
    for name, module in MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)

    def build(*options, family=None, fresh=True):
        if fresh:
            monkeypatch.setattr(vllm_engine, "_engine", None)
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


def test_one_start_serves_base_and_each_adapter_that_it_has_room_for(policy_for, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(vllm_engine, "_LONGER_PROMPTS", 10)
    first, second, larger = (
        ["task=evaluate", f"model.adapter={save_adapter(tmp_path / str(seed), tiny_model(), seed, rank)}"]
        for seed, rank in enumerate((12, 16, 32))
    )
    arms, request = (first, [], [*first, "model.adapter_scale=0.5"], second), Request("", [20, 21], 12, 0)
    assert len({same_on_both_engines(policy_for(*arm, fresh=arm is first), request) for arm in arms}) == 4
    assert FakeLLM.options["max_lora_rank"] == 16 and capsys.readouterr().out.count("vLLM starts") == 1
    for arm, prompt in ((larger, [20]), ([], [20] * 13), (["+generate.vllm.seed=1"], [20])):
        with pytest.raises(Outgrown):
            generate(policy_for(*arm, fresh=False), [Request("a", prompt, 2, 0)])


@pytest.fixture
def on_vllm(smoke, tmp_path, monkeypatch):
    """Settings under which generation has real child processes, which import the stand-in."""
    (site := tmp_path / "site").mkdir()
    (site / "vllm.py").write_text("import sys, tests.fake_vllm; sys.modules.update(tests.fake_vllm.MODULES)")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", f"{site}:{ROOT}")
    here = launch.run_worker

    def generation_in_children(work, layout, folder, settings, arguments, poll=None):
        if arguments.get("engine") == "vllm":
            return run_worker(work, layout, folder, settings, arguments, poll)
        launch.dismiss_workers()
        here(work, layout, folder, settings, arguments, poll)

    monkeypatch.setattr(launch, "run_worker", generation_in_children)
    return [*smoke, "model.sampling.temperature=0", "generate.engine=vllm", "evaluate.max_tokens=4"]


def test_a_race_starts_vllm_once_before_training_and_once_after(on_vllm, out, capfd):
    candidates = "['decode=concise','method=random','method=random model.adapter_scale=0.5']"
    run_here(*on_vllm, "task=shorten", f"shorten.candidates={candidates}", "data.validation_size=2")
    assert len(stages(out, "evaluate")) == 4 and capfd.readouterr().out.count("vLLM starts") == 2
    assert not launch._staying


def test_workers_that_stayed_make_way_for_a_larger_engine_and_for_a_job_that_holds_a_lock(on_vllm, out, capfd):
    options = [*on_vllm, "task=evaluate", "launch=ddp", "launch.processes=2"]
    for more in ([], ["evaluate.max_tokens=6"], ["+generate.vllm.seed=1"]):
        run = prepare(settings_for(*options, *more))
        [problems] = run.problems.test.values()
        assert len(evaluate(run, problems, "", "base").traces) == 4
    assert capfd.readouterr().out.count("vLLM starts") == 2 * 2 and launch._staying

    other_job = FileLock(out / ".locks" / "stage")
    other_job.acquire()
    with mock.patch("train.store.files.before_waiting", [*before_waiting, other_job.release]), locked(out, "stage"):
        assert not launch._staying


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
