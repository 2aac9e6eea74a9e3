import os
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from tests.ranks import train_on_ranks
from tests.runs import (
    assert_same_adapter,
    results_of,
    run_here,
    settings_for,
    stages,
    summary_of,
    wandb_runs,
    write_rows,
)
from tests.tiny import tiny_model, tiny_tokenizer
from train.data.overlap import was_seen
from train.data.problems import load_problems
from train.errors import RunError
from train.models.policy import Policy
from train.objectives.grpo import _reward
from train.store.files import read_jsonl
from train.store.origin import read_origin
from tts import ChatFormat

QUESTIONS = [f"What is {a} + {7 - a}?" for a in range(1, 7)]
RESPONSES = [
    "So 3 + 4 = 7. The answer is 7.",
    "Hmm. Wait. Let me check. So 5 + 2 = 7. The answer is 7.",
    "The answer is 8.",
]


@pytest.fixture(scope="module")
def sometimes_right(tmp_path_factory):
    """A tiny model that has learnt a short, a long and a wrong response, so that a group's rewards differ."""
    model, chat = (
        tiny_model(initializer_range=0.05).train(),
        ChatFormat(tiny_tokenizer(), instruction="Think step by step."),
    )
    texts = [f"{chat.prompt(question)}{response}<|im_end|>" for question in QUESTIONS for response in RESPONSES]
    batch = chat.tokenizer(texts, padding=True, add_special_tokens=False, return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(120):
        model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    folder = tmp_path_factory.mktemp("policy")
    model.save_pretrained(folder)
    chat.tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def grpo(sometimes_right, out, tmp_path):
    file = write_rows(tmp_path / "p.jsonl", [{"question": question, "answer": 7} for question in QUESTIONS])
    small = [
        "grpo.steps=3",
        "grpo.temperature=1",
        "grpo.learning_rate=1e-3",
        "grpo.checkpoint_steps=1",
        "generate.max_tokens=64",
        "grpo.micro_batch_size=8",
    ]
    return ["recipe=grpo", f"model.name={sometimes_right}", f"data.train={file}", f"out={out}", *small]


@pytest.mark.parametrize("reward", ["tts", "correctness", "length"])
def test_real_steps_change_the_adapter_and_are_logged(reward, grpo, out):
    adapter = run_here(*grpo, f"grpo.reward={reward}", "wandb.mode=offline")["adapter"]
    assert all(weight.any() for weight in load_file(adapter / "adapter_model.safetensors").values())
    assert [row["method"] for row in results_of(out)] == ["base", f"grpo_{reward}"]
    logged = wandb_runs(out)[0]["values"]
    assert {"train/reward", "train/completions/mean_length", f"train/{reward}/correct"} <= set(logged)
    assert ("train/tts/decorative" in logged) == (reward == "tts")
    seen = read_origin(adapter).seen
    assert all(was_seen(problem.question, seen) for problem in load_problems(settings_for(*grpo)).train)


def test_it_starts_from_an_adapter(grpo, smoke, sometimes_right):
    first = run_here(*smoke, f"model.name={sometimes_right}", "method=random", "sft.steps=1")["adapter"]
    second = run_here(
        *grpo, f"grpo.adapter={first}", "grpo.learning_rate=1e-5", "grpo.score_with=base", "grpo.beta=0.1"
    )["adapter"]
    before, after = (load_file(folder / "adapter_model.safetensors") for folder in (first, second))
    assert all(0 < (before[name] - after[name]).abs().max() < 1e-4 for name in before)


def test_a_resumed_run_equals_an_unbroken_one(grpo, out, tmp_path, monkeypatch):
    run_here(*grpo, f"out={tmp_path / 'unbroken'}")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            "train.objectives.loop._Recorder.on_step_begin",
            lambda _, __, state, *a, **k: 1 / (2 - state.global_step) and None,
        )
        run_here(*grpo)
    run_here(*grpo)
    assert summary_of(out, "grpo")["resumed_from"] == "checkpoint-2"
    assert_same_adapter(*stages(out, "grpo"), *stages(tmp_path / "unbroken", "grpo"), tolerance=1e-5)


def test_a_run_in_which_every_completion_is_cut_off_fails_and_names_the_cap(grpo):
    with pytest.warns(UserWarning, match="token cap"), pytest.raises(RunError, match=r"100% .* hit grpo\.max_tokens"):
        run_here(*grpo, "grpo.max_tokens=2")


def test_two_ranks_with_unequal_work_finish_under_zero2(grpo, out, monkeypatch):
    monkeypatch.setattr("train.runtime.launch.run_worker", train_on_ranks)
    run_here(*grpo, "launch=zero2", "launch.processes=2")
    assert (summary_of(out, "grpo")["zero_stage"], summary_of(out, "grpo")["steps"]) == (2, 3)
    log = read_jsonl(stages(out, "grpo")[0] / "log.jsonl")
    assert any(0 < entry["tts/correct"] < 1 for entry in log)


def test_vllm_gets_our_prompt_ids_and_each_steps_weights(grpo, out, monkeypatch):
    """TRL's own code drives a stand-in for `vllm.LLM`, which holds a second copy of the model."""
    calls = []

    class LLM:
        def __init__(self, model, max_model_len, **_):
            self.copy, self.longest = AutoModelForCausalLM.from_pretrained(model), max_model_len
            runner = SimpleNamespace(model_runner=SimpleNamespace(model=self))
            self.llm_engine = SimpleNamespace(model_executor=SimpleNamespace(driver_worker=runner))

        def load_weights(self, weights):
            assert not self.copy.load_state_dict(dict(weights), strict=False).unexpected_keys

        def reset_prefix_cache(self):
            pass

        def generate(self, prompts, sampling_params, **_):
            prompts, cap = [prompt["prompt_token_ids"] for prompt in prompts], sampling_params.max_tokens
            assert max(map(len, prompts)) + cap <= self.longest
            calls.append((prompts, self.copy.model.layers[0].mlp.up_proj.weight.clone()))
            return [self.sample(prompt, cap, sampling_params.stop_token_ids) for prompt in prompts]

        def sample(self, prompt, cap, stop_ids):
            options = {"do_sample": True, "top_k": 0, "output_logits": True, "return_dict_in_generate": True}
            done = self.copy.generate(torch.tensor([prompt]), max_new_tokens=cap, eos_token_id=stop_ids, **options)
            ids = done.sequences[0, len(prompt) :].tolist()
            logprobs = [
                {token: SimpleNamespace(logprob=float(logits[0].log_softmax(0)[token]), rank=1)}
                for token, logits in zip(ids, done.logits, strict=True)
            ]
            return SimpleNamespace(prompt_token_ids=prompt, outputs=[SimpleNamespace(token_ids=ids, logprobs=logprobs)])

    fakes = {"LLM": LLM, "SamplingParams": SimpleNamespace, "is_vllm_available": lambda **_: True}
    for name, fake in fakes.items():
        monkeypatch.setattr(f"trl.generation.vllm_generation.{name}", fake, raising=False)
    monkeypatch.setattr("train.pipeline.checks.find_spec", lambda _: True)
    monkeypatch.setattr(os, "environ", dict(os.environ))  # TRL sets the rank there
    options = [*grpo, "grpo.engine=vllm", "generate.engine=transformers"]
    run_here(*options)
    chat = Policy(settings_for(*options)).chat
    ours = [chat.encode(chat.prompt(question)) for question in QUESTIONS]
    assert len(calls) == 3 and all(prompt in ours for prompts, _ in calls for prompt in prompts)
    assert not torch.equal(calls[0][1], calls[-1][1])
    log = read_jsonl(stages(out, "grpo")[0] / "log.jsonl")
    assert all(step["sampling/sampling_logp_difference/max"] < 1e-3 for step in log)
    assert any(step["tts/correct"] for step in log)


@pytest.mark.parametrize("reward", ["tts", "correctness"])
def test_the_reward_knows_the_models_markers(reward, grpo):
    policy = Policy(settings_for(*grpo, f"grpo.reward={reward}", "model.markers=['BEGIN:',':END']"))
    texts = ["BEGIN: It is \\boxed{7}.", "BEGIN: So 3 + 4 = 7. :END It is \\boxed{7}."]
    ids = [[*policy.chat.encode(text), policy.chat.end_token_id] for text in texts]
    prompts = [policy.chat.prompt(QUESTIONS[0])] * 2
    unclosed, closed = _reward(policy, policy.network)(
        prompts=prompts, completions=texts, completion_ids=ids, answer=["7"] * 2, log_metric=lambda *_: None
    )
    assert unclosed == 0 and closed >= 1


def test_zero3_is_refused_at_the_start():
    with pytest.raises(RunError, match="use launch=zero2"):
        settings_for("recipe=grpo", "launch=zero3")
