import logging
import re
import shutil

import pytest
import torch

from tests.runs import run_here, traces, work_here, write_rows
from tests.tiny import save_tiny
from train.decoding.request import Completion


@pytest.fixture(autouse=True)
def _in_process(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr("train.runtime.launch.run_worker", work_here)
    monkeypatch.setattr("train.pipeline.checks.count_gpus", torch.cuda.device_count)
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


class Scripted:
    """In place of an engine: it adds a question's numbers after some filler, which an adapter or an exemplar stops."""

    def __init__(self):
        self.asked = []
        self.answer = lambda question: sum(map(int, re.findall(r"\d+", question)))
        self.text = self.usual

    def usual(self, question, prompt, tuned):
        if prompt.rstrip().endswith("</think>"):
            return f"So \\boxed{{{self.answer(question)}}}."
        terse = tuned or "A bus has 34 riders" in prompt
        filler = "" if terse else "Hmm, what next? Wait, let me check the zebra. Okay, let me think. "
        return f"<think>\nTake 3 and 4. {filler}Then 5 + 6 = 11.\n</think>\n\nSo \\boxed{{{self.answer(question)}}}."

    def generate(self, engine, policy, requests, sampling, cap, callbacks):
        for request in requests:
            prompt = policy.chat.decode(request.prompt_ids)
            question = re.split("user\n|\nProblem: ", prompt)[-1].partition("\n")[0]
            self.asked.append((question, bool(policy.settings.model.adapter)))
            ids = policy.chat.encode(self.text(question, prompt, bool(policy.settings.model.adapter)))
            done = Completion(request.key, ids[: request.max_tokens], len(ids) < request.max_tokens)
            assert callbacks.follow(done) is None
            yield done


@pytest.fixture
def scripted(monkeypatch):
    """Responses that are right, which a random model's never are."""
    monkeypatch.setattr("train.decoding.engines.generate", (script := Scripted()).generate)
    return script


@pytest.fixture(scope="session")
def thinker(tmp_path_factory):
    """A tiny model whose template thinks, and can be told not to."""
    return save_tiny(tmp_path_factory.mktemp("models") / "thinker", template="qwen3")
