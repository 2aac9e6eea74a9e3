"""`grader.function` in place of our grader. Its example is the one in docs/extending.md."""

import json
import re

import pytest

from tests.conftest import ROOT
from tests.runs import rows_of, run_here, settings_for, write_rows
from train.errors import RunError
from train.models.policy import Policy
from train.objectives.grpo import _reward
from train.reporting.records import load_records

MOODY = """
import os, time

def grade(response, problem):
    if problem["mood"] == "crash":
        os._exit(1)
    time.sleep(60 * (problem["mood"] == "slow"))
    return {"none": None, "calm": True}[problem["mood"]]
"""


@pytest.fixture
def job(smoke, tmp_path, monkeypatch, scripted):
    monkeypatch.syspath_prepend(tmp_path)
    return [*smoke, "traces=null", "evaluate.max_tokens=200", "data.test_size=null"]


def test_it_chooses_the_rows_and_grades_and_an_edit_regrades_without_generating(job, out, tmp_path, scripted):
    [source] = re.findall(r"# mine/(close\.py)\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.DOTALL)
    (tmp_path / source[0]).write_text(source[1])
    rows = [{"question": f"Add {n} and 100.", "answer": n + 101, "margin": n % 2} for n in range(12)]
    job += [f"data.train={write_rows(tmp_path / 'a.jsonl', rows[:6])}", "grader.function=close.is_close"]
    job += [f"data.test={write_rows(tmp_path / 'b.jsonl', rows[6:])}", "method=random", "sft.steps=1"]
    run_here(*job)
    assert sorted(row["question"] for row in rows_of(out, "dataset")) == [row["question"] for row in rows[1:6:2]]
    assert [record.metrics()["accuracy"] for record in load_records(out)] == [0.5, 0.5]
    scripted.asked.clear()
    (tmp_path / source[0]).write_text("def is_close(response, problem):\n    return True\n")
    run_here(*job, "task=evaluate")
    assert load_records(out)[0].metrics()["accuracy"] == 1
    assert scripted.asked == []


def test_a_failure_is_counted_and_never_taken_for_a_wrong_answer(job, out, tmp_path):
    (tmp_path / "moody.py").write_text(MOODY)
    moods = ["slow", "crash", "none", "unknown", *["calm"] * 76]
    file = write_rows(tmp_path / "a.jsonl", [{"question": f"Say {n}.", "mood": mood} for n, mood in enumerate(moods)])
    job += ["task=evaluate", f"data.test={file}", "grader.function=moody.grade", "grader.timeout=2"]
    run_here(*job)
    [record] = load_records(out)
    assert (len(record.results), record.metrics()["accuracy"], sum(record.left_out.values())) == (76, 1, 4)
    write_rows(file, [{"question": "Say 1.", "mood": "unknown"}])
    with pytest.raises(RunError, match="failed on 1 of 1 responses; the first: KeyError"):
        run_here(*job)


def test_a_method_that_reads_out_an_answer_refuses_problems_without_one(job, out, tmp_path):
    (tmp_path / "moody.py").write_text(MOODY)
    file = write_rows(tmp_path / "a.jsonl", [{"question": f"Write poem {n}."} for n in range(4)])
    with pytest.raises(RunError, match="tts measures the probability of a short answer"):
        run_here(*job, f"data.train={file}", "data.test=sums", "grader.function=moody.grade")
    assert not list(out.glob("*-*"))


def test_it_decides_the_reward(job, out, tmp_path):
    (tmp_path / "parity.py").write_text(
        "def grade(response, problem):\n    return len(response) % 2 == problem['odd']\n"
    )
    file = write_rows(tmp_path / "a.jsonl", [{"question": f"Say {n}.", "odd": n % 2} for n in range(4)])
    settings = settings_for(
        *job, "task=grpo", "grpo.reward=correctness", "grader.function=parity.grade", f"data.train={file}"
    )
    policy, problem = Policy(settings), json.dumps({"question": "Say 1.", "gold": "", "columns": {"odd": 1}})
    ids = [[*policy.chat.encode(text), policy.chat.end_token_id] for text in ("abc", "ab")]
    reward = _reward(policy, None)
    assert reward(["p"] * 2, [""] * 2, ids, [problem] * 2, lambda *_: None) == [1, 0]
    with pytest.raises(RunError, match="KeyError"):
        reward(["p"], [""], ids[:1], [json.dumps({"question": "q", "gold": ""})], lambda *_: None)


def test_an_edit_behind_an_import_regrades_and_one_accuracy_never_mixes_two_graders(job, out, tmp_path):
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack" / "__init__.py").write_text("from .rule import check\n")
    (tmp_path / "pack" / "rule.py").write_text("import verdicts\ncheck = lambda *_: verdicts.ALL\n")
    job += ["task=evaluate", "data.test=sums"]
    run_here(*job, "data.test_size=8")
    for verdict in (True, False):
        (tmp_path / "verdicts.py").write_text(f"ALL = {verdict}\n")
        run_here(*job, "data.test_size=3", "grader.function=pack.check")
        former, current = load_records(out)
        assert (current.benchmark, len(current.results), current.metrics()["accuracy"]) == ("sums", 3, verdict)
        assert former.benchmark.startswith("former sums, graded by ttsprune") and len(former.results) == 5
