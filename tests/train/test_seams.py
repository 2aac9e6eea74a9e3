"""A method, a decoder and an objective from outside the package: the examples in docs/architecture.md, as written."""

import re
from importlib import import_module

import pytest

from tests.conftest import ROOT
from tests.runs import results_of, rows_of, run_here, settings_for, stages, summary_of
from train.pipeline.plan import Plan
from train.pipeline.prepare import prepare
from train.store.files import read_jsonl


@pytest.fixture
def own(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "architecture.md").read_text()
    for name, text in re.findall(r"```(?:python|yaml)\n# (mine/\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "mine")
    return [f"hydra.searchpath=[file://{tmp_path / 'mine'}]", "sft.steps=1", "evaluate.max_tokens=6"]


def test_a_method_measures_on_the_model_once_for_all_rates(own, smoke, out):
    for rate in (0.3, 0.6):
        run_here(*smoke, *own, "method=unexpected", f"rate={rate}")
    measured = [row["value"] for row in rows_of(out, "measure")]
    rows = min(
        (read_jsonl(folder / "rows.jsonl") for folder in stages(out, "dataset")), key=lambda rows: rows[0]["steps"]
    )
    assert [row["steps"] for row in rows] == [len(scores) - int(0.6 * len(scores)) for scores in measured]
    assert [row["method"] for row in results_of(out)] == ["base", "unexpected", "unexpected"]


def test_a_stage(own, smoke, out):
    run, plan = prepare(settings_for(*smoke)), Plan()
    lengths = plan.add("length", "count the tokens", lambda: import_module("length").lengths(run, run.problems.train))
    assert [row["tokens"] for row in lengths().rows] == [
        len(run.policy.chat.encode(t.response)) for t in run.problems.train
    ]
    assert rows_of(out, "length") == lengths().rows


def test_a_decoder(own, smoke, out):
    run_here(*smoke, *own, "task=evaluate", "decode=prefilled", "evaluate.max_tokens=40")
    assert all(row["response"].startswith("In short:") and row["tokens"] <= 40 for row in rows_of(out, "evaluate"))
    assert [row["method"] for row in results_of(out)] == ["prefilled"]


def test_an_objective(own, finished, out):
    [plain] = stages(out, "sft")
    sft_loss, adapter = summary_of(out, "sft")["first_loss"], run_here(*finished, *own, "objective=dft")["adapter"]
    assert adapter.parent != plain
    assert (
        0 < read_jsonl(adapter.parent / "log.jsonl")[0]["loss"] < sft_loss / 10
    )  # each token is weighted by its probability
