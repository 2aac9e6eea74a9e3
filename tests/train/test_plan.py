import re
import shutil
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from tests.runs import command, run_here, stages
from train.errors import RunError
from train.pipeline.plan import Cost, Plan

QUICK = ["sft.steps=1", "sft.batch_size=2", "evaluate.max_tokens=2"]
RANDOM = [*QUICK, "method=random"]


def planned(*overrides):
    """Each stage's folder or kind, its state and its work; and the whole text."""
    text = run_here(*overrides, "dry_run=true")["plan"]
    return re.findall(r"^([a-z]+(?:-\w{12})?) {2,}((?:would|cached).*?) {2,}(.*)$", text, re.MULTILINE), text


def bound(text):
    return [int(count.replace(",", "")) for count in re.search(r"At most (\S+) .* and (\S+) trained", text).groups()]


def files_of(out):
    return {file: file.read_bytes() for file in out.rglob("*") if file.is_file() and ".checked" not in file.parts}


@pytest.mark.parametrize(
    "job",
    [
        "method=tts export=true export_rows=true",
        "method=entropy data.test=[sums,short_problems]",
        "method=st_icl method.search.few_shot=1 method.search.shots=1",
        "method=random rounds=2",
        "task=prune method=random",
        "task=score",
        "task=evaluate decode=concise",
        "task=evaluate evaluate.checkpoint=OTHER",
        "task=reprompt reprompt.baselines=[concise] reprompt.rates=[0.5]",
        "task=steer data.train_size=10 steer.quantile=0.3 steer.min_steps=1 steer.cases_per_trace=1",
    ],
)
def test_the_plan_lists_the_stages_of_the_real_run(job, scripted, tiny_folder, out, tmp_path, monkeypatch):
    other = shutil.copytree(tiny_folder, tmp_path / "other")
    (other / "config.json").write_text((other / "config.json").read_text() + "\n")
    job = ["recipe=smoke", f"model.name={tiny_folder}", f"out={out}", "data.train_size=2", *QUICK, *job.split()]
    job = [override.replace("OTHER", str(other)) for override in job]
    before, _ = planned(*job)
    assert files_of(out) == {}
    run_here(*job)
    summaries = ("grade", "analyze", "reprompt", "steer")  # which need no model
    real = [folder.name for folder in stages(out, "*") if not folder.name.startswith(summaries)]
    assert {row[0].partition("-")[0] for row in before} == {name.partition("-")[0] for name in real}
    assert before[0][0] in real and before[0][1] == "would run"

    stored = files_of(out)
    after, text = planned(*job)
    assert {row[:2] for row in after} == {(name, "cached") for name in real}
    assert bound(text) == [0, 0]
    assert files_of(out) == stored


def test_it_shows_the_prompt_the_steps_and_the_bound_and_starts_nothing(smoke, out, monkeypatch, caplog):
    monkeypatch.setattr("train.runtime.launch.run_worker", None)
    sizes = ["sft.steps=null", "sft.examples=null", "sft.epochs=3", "sft.batch_size=5", "sft.max_length=300"]
    rows, text = planned(*smoke, *sizes, "model.system=Be_kind", "wandb.mode=offline")
    assert "response from response" in caplog.text
    assert "Be_kind<|im_end|>\n<|im_start|>user\nAva has 11 books." in text
    assert "<|im_start|>assistant\n\nIts gold: 12\n" in text
    assert [state for _, state, _ in rows] == ["would run", "would follow", "would follow", "would run", "would follow"]
    assert rows[2][2].startswith("up to 5 optimiser steps")  # 8 rows x 3 epochs / 5, rounded up
    assert bound(text) == [2 * 4 * 24, 5 * 5 * 300]
    assert [path.name for path in out.iterdir()] == [".checked"]

    rows, text = planned(*smoke, "task=grpo", "grpo.steps=3", "grpo.prompts=2", "grpo.max_tokens=10")
    assert [row[0].partition("-")[0] for row in rows] == ["grpo", "evaluate", "evaluate"]
    assert bound(text)[0] == 3 * 2 * 8 * 10 + 2 * 4 * 24


def test_it_tells_what_a_change_would_redo(smoke, out):
    adapter = run_here(*smoke, *RANDOM)["adapter"]

    def states(*changes):
        return [state for _, state, _ in planned(*smoke, *RANDOM, *changes)[0]]

    assert states("rate=0.3") == ["would run", "would follow", "cached", "would follow"]
    assert states("data.test=[short_problems,sums]")[2:] == ["would add rows", "would add rows", "cached", "cached"]
    assert states("task=evaluate", f"model.adapter={adapter}", "decode=concise") == ["cached", "would run"]
    rows, text = planned(*smoke, *RANDOM, "data.test_size=7")
    assert [row[1:] for row in rows[2:]] == [
        ("would add rows", f"{arm} on sums: 3 responses of at most 2 tokens") for arm in ("base", "tuned")
    ]
    assert bound(text) == [2 * 3 * 2, 0]
    (adapter / "adapter_model.safetensors").unlink()
    with pytest.raises(RunError, match=r"adapter_model\.safetensors is missing"):
        states()


def test_the_command_prints_a_plan_for_each_job_and_no_report(smoke, out):
    said = command("-m", *smoke, "method=random", "rate=0.3,0.5", "dry_run=true")
    assert said.count("Plan for ") == said.count("Its gold: 12") == 2
    assert "W&B" not in said
    assert {path.name for path in out.iterdir()} == {".checked", "commands"}


def test_the_version_is_ours():
    assert command("--version") == f"ttsprune {version('ttsprune')}\n"


@pytest.mark.parametrize(("responses", "left"), [(40, "; roughly 8.0 minutes are left"), (1, "")])
def test_the_time_left_follows_the_pace_of_a_step_without_what_it_trained(monkeypatch, caplog, responses, left):
    minutes, plan = [], Plan()
    monkeypatch.setattr("train.pipeline.plan.time", SimpleNamespace(monotonic=lambda: 60 * sum(minutes)))
    train = Plan(part_of=plan).add("sft", "", lambda: minutes.append(30), Cost("sft", 1, 1))
    race = plan.add("race", "", lambda: (train(), minutes.append(2)), Cost("generate", 10, 1))
    plan.add("test", "", list, Cost("generate", responses, 1))
    race()
    assert caplog.messages == ["  sft took 30.0 minutes", f"  race took 2.0 minutes{left}"]
