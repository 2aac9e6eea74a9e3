"""Nothing that the model computed is paid for twice. Each test counts what the model is asked."""

import shutil

import pytest

from tests.runs import results_of, rows_of, run_here, stages, traces, write_rows
from train.decoding import transformers_engine
from train.reporting.decision import decide_after_the_fact
from train.reporting.records import load_records, read_responses
from train.runtime import shards
from train.store.files import read_jsonl


@pytest.fixture
def drawn(monkeypatch):
    """Runs a job, and returns how many tokens the model drew for it."""
    counts, choose = [], transformers_engine._choose
    monkeypatch.setattr(transformers_engine, "_choose", lambda *given: counts.append(len(given[1])) or choose(*given))

    def run(*overrides):
        counts.clear()
        run_here(*overrides)
        return sum(counts)

    return run


@pytest.fixture
def computed(monkeypatch):
    """Runs a job, and returns how many rows its workers were given in each table."""
    counts = {}

    def spy(work, folder, settings, items, arguments):
        counts[folder.name.partition("-")[0]] = len(items)
        shards.share_out(work, folder, settings, items, arguments)

    monkeypatch.setattr("train.pipeline.run.share_out", spy)

    def run(*overrides):
        counts.clear()
        run_here(*overrides)
        return dict(counts)

    return run


@pytest.fixture
def evaluating(smoke):
    return [*smoke, "task=evaluate", "model.sampling.temperature=1", "evaluate.max_tokens=12"]


def responses(out, cap):
    [record] = [record for record in load_records(out) if record.conditions["evaluate.max_tokens"] == cap]
    rows = (row for samples in read_responses(out, record).values() for row in samples)
    return sorted((row["question"], row["response"], row["tokens"], row["finished"]) for row in rows)


def test_more_problems_or_samples_cost_only_what_is_new_and_fewer_cost_nothing(evaluating, computed, out):
    assert computed(*evaluating) == {"evaluate": 4}
    assert computed(*evaluating, "data.test_size=7") == {"evaluate": 3}
    assert computed(*evaluating, "data.test_size=2") == {}
    assert computed(*evaluating, "evaluate.samples=3") == {"evaluate": 8}
    assert computed(*evaluating, "evaluate.samples=2") == {}
    assert len(stages(out, "evaluate")) == 1


@pytest.mark.parametrize(
    "decoder",
    ["decode=plain", "decode=concise", "decode=early_exit decode.options.before=[a,e,the,Ava,o,s]"],
)
def test_a_higher_cap_continues_and_a_lower_one_is_read_off(decoder, evaluating, drawn, out, tmp_path):
    job = [*evaluating, *decoder.split()]
    unbroken = drawn(*job, "evaluate.max_tokens=40", f"out={tmp_path / 'high'}")
    drawn(*job, "evaluate.max_tokens=5", f"out={tmp_path / 'low'}")
    first = drawn(*job)
    assert first + drawn(*job, "evaluate.max_tokens=40") <= unbroken + 8  # a turn's last token is drawn again
    assert drawn(*job, "evaluate.max_tokens=5") == 0
    assert responses(out, 40) == responses(tmp_path / "high", 40)
    assert responses(out, 5) == responses(tmp_path / "low", 5)


def test_a_response_that_finished_is_not_continued(evaluating, scripted):
    scripted.text = lambda question, *_: "So 5." if "8" in question else "Hmm. " * 20
    run_here(*evaluating, "data.test_size=12")
    capped = [asked for asked in scripted.asked if "8" not in asked[0]]
    scripted.asked.clear()
    run_here(*evaluating, "data.test_size=12", "evaluate.max_tokens=500")
    assert sorted(scripted.asked) == sorted(capped) and 0 < len(capped) < 12


@pytest.mark.parametrize(
    ("method", "table"),
    [("tts", "score"), ("entropy", "uncertainty"), ("st_icl method.search.few_shot=1 method.search.shots=1", "search")],
)
def test_more_training_problems_cost_only_what_is_new(method, table, smoke, scripted, computed):
    job = [*smoke, "task=prune", "traces=null", *f"method={method}".split()]
    assert computed(*job, "data.train_size=3") == {"generate": 3, table: 3}
    assert computed(*job, "data.train_size=5") == {"generate": 2, table: 2}
    assert computed(*job, "data.train_size=2") == {}


def test_a_longer_file_is_measured_and_scored_only_where_it_is_new(smoke, computed, tmp_path):
    for count, new in ((3, 3), (5, 2)):
        job = [*smoke, f"traces={write_rows(tmp_path / 't.jsonl', traces(count)[::-1])}", "task=prune"]
        assert computed(*job, "task=score") == {"score": new}
        own = ["method=random", "+method.measure.function=tests.train.test_growth.count_steps"]
        assert computed(*job, *own) == {"measure": new}


def count_steps(example, scorer):
    return len(example.steps)


def test_a_study_goes_on_from_its_records_alone_and_pieces_merge(evaluating, computed, out, tmp_path):
    run_here(*evaluating, "data.test_size=9", f"out={tmp_path / 'whole'}")
    run_here(*evaluating, f"out={tmp_path / 'first'}")
    shutil.copytree(tmp_path / "first" / "results", out / "results")
    assert computed(*evaluating, "data.test_size=9") == {"evaluate": 5}
    assert len(list(out.glob("results/*"))) == 2
    assert results_of(out) == results_of(tmp_path / "whole")


def test_training_scores_a_trace_by_its_own_answer_and_the_analysis_by_the_early_exit(
    smoke, out, computed, monkeypatch
):
    def exits(self, runner, tips, own):
        return [answer if int(answer) % 8 else "15.25" for answer in own]

    monkeypatch.setattr("tts.scoring.scorer.Scorer.early_exits", exits)
    golds = [str(row["answer"]) for row in traces()]
    run_here(*smoke, "task=score")
    analysed = [row["answer"] for row in read_jsonl(out / "scores.jsonl")]
    assert analysed.count("15.25") == 4
    assert computed(*smoke, "task=prune") == {"score": 4}
    assert [row["answer"] for row in rows_of(out, "score")[:8]] == golds
    assert computed(*smoke, "task=score") == {}
    assert [row["answer"] for row in read_jsonl(out / "scores.jsonl")] == analysed


def test_every_arm_follows_the_golds_and_problems_of_the_latest_command(smoke, thinker, scripted, out, tmp_path):
    rows = [{"question": f"Add {n} and 9.", "answer": n + 9, "guess": n + 9 + n % 2} for n in range(20)]
    job = [*smoke, "task=evaluate", "traces=null", f"model.name={thinker}", "evaluate.max_tokens=200"]
    job += [f"data.test={write_rows(tmp_path / 'f.jsonl', rows)}", "data.test_size=null"]
    for more, accuracy in (([], 1), (["decode=no_think", "data.columns.answer=guess"], 0.5), ([], 1)):
        run_here(*job, *more)
        assert {record.metrics()["accuracy"] for record in load_records(out)} == {accuracy}
    write_rows(tmp_path / "f.jsonl", rows[:12])
    run_here(*job)
    assert decide_after_the_fact(load_records(out), 0.02).test.n == 12
