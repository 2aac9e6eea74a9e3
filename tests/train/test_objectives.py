import math

import pytest
import torch
from peft import PeftModel
from trl.kernels.chunked_logprob import ChunkedLogProbFunction

from tests.runs import assert_same_adapter, rows_of, run_here, stages
from tests.tiny import tiny_model, tiny_tokenizer
from train.reporting.records import load_records
from train.store.files import read_json, read_jsonl
from train.store.identity import adapter_fingerprint


def test_the_output_head_skips_prompts_and_padding_and_trains_the_same_adapter(finished, out, tmp_path, monkeypatch):
    projected, project = [], ChunkedLogProbFunction.apply

    def counted(states, *arguments):
        projected.append(len(states))
        return project(states, *arguments)

    monkeypatch.setattr(ChunkedLogProbFunction, "apply", counted)
    rows = rows_of(out, "dataset")
    options = [*finished, "sft.steps=2", f"sft.batch_size={len(rows)}"]
    ours = run_here(*options)["adapter"].parent
    labelled = 2 * sum(len(row["input_ids"]) - row["prompt_tokens"] for row in rows)
    assert sum(projected) == labelled
    monkeypatch.setattr("train.objectives.distributed.project_labelled_tokens_only", lambda: None)
    monkeypatch.setattr("trl.trainer.utils._use_triton", lambda _: False)
    assert_same_adapter(ours, run_here(*options, f"out={tmp_path / 'whole'}")["adapter"].parent)
    assert sum(projected) > 2 * labelled


@torch.no_grad()
def logp(model, prompt, completion):
    logits = model(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(completion)), completion].sum().item()


def test_preference_moves_the_model_from_the_full_response_to_the_pruned(finished, out):
    adapter = run_here(*finished, "objective=preference", "objective.options.sft_weight=0")["adapter"]
    assert read_jsonl(adapter.parent / "log.jsonl")[0]["loss"] == pytest.approx(math.log(2), abs=1e-4)
    base, tuned, tokenizer = tiny_model(), PeftModel.from_pretrained(tiny_model(), adapter), tiny_tokenizer()
    for row in rows_of(out, "dataset"):
        prompt, pruned = row["input_ids"][: row["prompt_tokens"]], row["input_ids"][row["prompt_tokens"] :]
        full = tokenizer.encode(row["original"], add_special_tokens=False) + pruned[-1:]
        before, after = (logp(model, prompt, pruned) - logp(model, prompt, full) for model in (base, tuned))
        assert after > before
    assert {record.training.get("objective") for record in load_records(out)[1:]} == {None, "preference"}


def test_a_second_round_generates_with_the_first_adapter_and_trains_it_on(smoke, out, monkeypatch):
    monkeypatch.setattr("train.pipeline.stages.grade.judge", lambda _, gold, __: (gold, "correct", "box"))
    monkeypatch.setattr("train.models.policy.Policy.stop_ids", range(20, 60))
    options = [*smoke, "traces=null", "method=unpruned", "generate.max_tokens=40", "sft.learning_rate=1e-2"]
    first = run_here(*options)["adapter"].parent
    second = run_here(*options, "rounds=2")["adapter"].parent
    assert set(stages(out, "sft")) == {first, second}
    generated = {read_json(f / "manifest.json")["inputs"]["model"]["adapter"]: f for f in stages(out, "generate")}
    tuned = generated[adapter_fingerprint(first / "adapter", out)]
    assert read_jsonl(generated[None] / "rows.jsonl") != read_jsonl(tuned / "rows.jsonl")
    assert sorted(record.training.get("rounds", 1) for record in load_records(out)[1:]) == [1, 2]
    assert len(stages(out, "dataset")) == 2
    # With a rate this low, training on leaves the adapter where it was, and a new adapter would stay at zero.
    monkeypatch.setattr("train.pipeline.tasks.training.tune.sft", slower_after_the_first_round())
    again = run_here(*options, "rounds=2")["adapter"].parent
    assert again != first
    assert_same_adapter(first, again)


def slower_after_the_first_round():
    from dataclasses import replace

    from train.pipeline.stages.tune import sft

    def train(run, *arguments):
        slow = run.settings.model_copy(update={"sft": run.settings.sft.model_copy(update={"learning_rate": 1e-9})})
        return sft(replace(run, settings=slow) if run.model["adapter"] else run, *arguments)

    return train
