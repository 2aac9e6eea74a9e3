"""The tables and plots, from records alone."""

import csv
import io
import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from tests.conftest import ROOT
from tests.runs import results_of, run_here
from train.errors import RunError
from train.reporting import lengths, tables
from train.reporting.comparison import compare, frontier
from train.reporting.edits import find_edit
from train.reporting.findings import load_findings
from train.reporting.grid import Grid, as_csv
from train.reporting.intervals import paired_bootstrap, wilson
from train.reporting.records import Record, load_records, save_record
from train.reporting.report import write_report, write_results_csv
from train.reporting.traces import trace_sources
from tts.pruning.removal import remove_steps

CONDITIONS = {"model.weights": "a", "evaluate.max_tokens": 100, "evaluate.samples": 1}
BASE = Record("base", 0.0, 0, "b", "m", CONDITIONS, "set", {}, None, None, [1, 0, 1, 0], [100] * 4, 0, 0, "e0", None)
TRAINING = {"data": "d", "sft.epochs": 1}
TUNED = replace(BASE, method="tts", rate=0.5, training=TRAINING, correct=[1, 1, 1, 0], tokens=[50] * 4, evaluation="e1")


def labels(*records):
    [table] = compare(records)
    return [arm.label for arm in table.arms]


def grids(*records, against=()):
    [table] = compare(records, against)
    return tables.grids_of(table)


def trained(**training):
    return replace(TUNED, training=TRAINING | training)


@pytest.mark.parametrize(("right", "count"), [(0, 10), (7, 10), (60, 60), (133, 200)])
def test_the_accuracy_interval_equals_scipys(right, count):
    assert wilson(right / count, count) == pytest.approx(
        tuple(stats.binomtest(right, count).proportion_ci(method="wilson"))
    )


def test_the_paired_interval_agrees_with_scipys():
    rng = random.Random(0)
    first = [rng.gauss(100, 30) for _ in range(200)]
    second = [value + rng.gauss(5, 4) for value in first]
    ours = paired_bootstrap(first, second, np.subtract)
    theirs = stats.bootstrap([np.subtract(first, second)], np.mean, method="percentile", rng=0).confidence_interval
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs), abs=0.06)


def test_differences_from_a_control_pool_seeds_and_pair_by_id_whatever_the_order():
    rng, ids = np.random.default_rng(0), [f"p{index}" for index in range(300)]
    ease, length = rng.random(300), rng.lognormal(5, 0.6, 300)
    correct, tokens = rng.random((2, 2, 300)) < ease, length * rng.uniform(0.5, 1.5, (2, 2, 300))
    records = []
    for arm, method in enumerate(("tts", "random")):
        for seed in (0, 1):
            order = rng.permutation(300)
            values = {"correct": correct[arm, seed, order].tolist(), "tokens": tokens[arm, seed, order].tolist()}
            names = {"method": method, "evaluation": f"{method}{seed}", "problems": [ids[i] for i in order]}
            records.append(replace(TUNED, seed=seed, **values, **names))
    [row] = grids(*records, against=["random"]).details[1].numbers
    for name, values, statistic in (
        ("accuracy_change", correct, lambda ours, theirs, axis: ours.mean(axis) - theirs.mean(axis)),
        ("tokens_saved", tokens, lambda ours, theirs, axis: 1 - ours.mean(axis) / theirs.mean(axis)),
    ):
        pooled = tuple(values.mean(axis=1))
        interval = stats.bootstrap(pooled, statistic, paired=True, method="percentile", rng=0).confidence_interval
        assert row[name] == pytest.approx(statistic(*pooled, 0))
        assert (row[f"{name}_low"], row[f"{name}_high"]) == pytest.approx(tuple(interval), abs=0.004)


def test_seeds_are_averaged_and_their_spread_is_shown():
    found = grids(BASE, TUNED, replace(TUNED, seed=1, correct=[1, 0, 0, 0], tokens=[30] * 4, evaluation="e2"))
    assert found.overview.rows == [["base", "50.0", "100"], ["tts 0.5", "50.0 ± 35.4", "40 ± 14"]]
    assert found.details[0].rows[1][6] == "60 [60, 60]"


def test_an_arm_is_paired_with_the_control_that_is_most_like_it():
    arms = [("random", 0.3, 0.2), ("random", 0.5, 0.45), ("tts", 0.3, 0.44), ("shortest", 0, 0.4), ("unpruned", 0, 0)]
    records = [replace(TUNED, method=method, rate=rate, achieved_rate=achieved) for method, rate, achieved in arms]

    def pairs(name):
        return [row[:2] for row in grids(BASE, *records, against=[name]).details[1].rows]

    assert pairs("random") == [["tts 0.3", "random 0.3"], ["shortest", "random 0.5"], ["unpruned", "random 0.3"]]
    assert pairs("random 0.5") == [[arm, "random 0.5"] for arm in ("random 0.3", "tts 0.3", "shortest", "unpruned")]


def test_an_arm_at_rate_zero_can_be_the_reference_of_its_own_method():
    cut, thinned = replace(trained(rounds=2), rate=0), replace(TUNED, rate=0.35)
    [row] = grids(cut, thinned, against=["tts 0"]).details[1].rows
    assert row[:2] == ["tts 0.35", "tts (rounds=2)"]


def test_a_shorter_evaluation_is_paired_on_the_problems_that_it_shares():
    base = replace(BASE, problems=list("abcd"), tokens=[10, 20, 30, 40])
    part = replace(TUNED, test_set="part", problems=list("dbx"), correct=[1, 0, 1], tokens=[10, 5, 999])
    [row] = grids(base, part).details[0].rows
    assert (row[4], row[6]) == ("+50.0 [+0.0, +100.0] (n=2)", "75 [75, 75] (n=2)")
    assert grids(base, replace(part, benchmark="another")).details[0].rows[0][4] == "-"
    assert grids(BASE, part).details[0].rows[0][4] == "-"  # without ids, another test set cannot be matched


def test_a_record_without_ids_pairs_with_one_that_has_them():
    assert grids(BASE, replace(TUNED, problems=list("dcba"))).details[0].numbers[1]["accuracy_change"] == 0.25


def test_decoders_share_the_table_and_pair_with_base():
    off = replace(BASE, method="no_think", tokens=[10] * 4, evaluation="off")
    budgets = [replace(BASE, method="budget", decoding={"tokens": tokens}) for tokens in (8, 16)]
    records = [BASE, off, *budgets, TUNED, replace(TUNED, decode="concise")]
    assert labels(*records)[1:] == [
        "no_think",
        "budget (tokens=8)",
        "budget (tokens=16)",
        "tts 0.5",
        "tts 0.5 + concise",
    ]
    assert [row["tokens_saved"] for row in grids(*records).details[0].numbers] == [None, 0.9, 0, 0, 0.5, 0.5]
    decoders = [row["decode"] for row in tables.flat_rows(records)]
    assert decoders == ["plain", "no_think", "budget", "budget", "plain", "concise"]


@pytest.mark.parametrize(
    "change", [{"model.weights": "other"}, {"generate.vllm.quantization": "fp8"}, {"evaluate.max_tokens": 50}]
)
def test_another_model_or_cap_gets_its_own_table(change):
    first, second = compare([BASE, replace(TUNED, conditions=CONDITIONS | change)])
    assert first.title != second.title
    assert tables.grids_of(second).details[0].numbers[0]["accuracy_change"] is None


def test_another_test_set_gets_its_own_column_and_other_training_its_own_row():
    assert compare([BASE, replace(TUNED, test_set="other")])[0].benchmarks == ["b (n=4, set other)", "b (n=4, set set)"]
    assert labels(TUNED, trained(**{"sft.epochs": 5})) == ["tts 0.5 (sft.epochs=1)", "tts 0.5 (sft.epochs=5)"]


def test_a_label_names_only_what_tells_arms_apart():
    control, outside = (
        replace(TUNED, method="random"),
        replace(TUNED, method="theirs", rate=0, training={"adapter": "a"}),
    )
    assert labels(TUNED, trained(**{"method.options.k": 3})) == ["tts 0.5", "tts 0.5 (method.options.k=3)"]
    assert labels(control, trained(**{"score.draws": 1, "method.function": "f"})) == ["random 0.5", "tts 0.5"]
    assert labels(control, trained(objective="preference")) == ["random 0.5", "tts 0.5 (objective=preference)"]
    assert labels(BASE, outside, trained(rounds=2)) == ["base", "theirs", "tts 0.5"]
    assert labels(outside, replace(outside, training={"adapter": "b"})) == ["theirs (adapter=a)", "theirs (adapter=b)"]


def test_results_are_broken_down_by_group_in_natural_order():
    [grid] = grids(replace(BASE, groups=["Level 10", "Level 2", "Level 2", "Level 10"]), TUNED).breakdowns
    assert [(row["arm"], row["group"], row["accuracy"], row["accuracy_change"]) for row in grid.numbers] == [
        ("base", "Level 2", 0.5, None),
        ("tts 0.5", "Level 2", 1.0, 0.5),
        ("base", "Level 10", 0.5, None),
        ("tts 0.5", "Level 10", 0.5, 0.0),
    ]
    [grid] = grids(replace(BASE, correct=[1] * 21, tokens=[1] * 21, groups=list(map(str, range(21))))).breakdowns
    assert (grid.rows, grid.caption.endswith("21 groups and the limit is 20")) == ([], True)


def test_the_length_plots_draw_values_worked_out_by_hand():
    samples = [(10, True), (30, False), (30, True), (70, True)]
    record = replace(TUNED, correct=[0.5, 1], tokens=[20, 50], thinking_tokens=[10, 40], responses=samples)
    [table] = compare([record])
    [curve] = lengths.budget_figure(table, table.arms).axes[0].lines
    assert curve.get_xydata().tolist() == [[0, 0], [10, 25], [30, 50], [70, 75], [70, 75]]
    bars = lengths.thinking_figure(table, table.arms).axes[0].patches
    assert [(bar.get_x(), bar.get_width()) for bar in bars] == [(0, 25), (25, 10)]
    [box] = lengths.distribution_figure(table, table.arms).axes[0].patches
    assert tuple(box.get_path().get_extents().intervalx) == (25, 40)


def test_a_folder_of_records_alone_gives_every_table_and_plot(out, caplog):
    for record in (BASE, replace(TUNED, achieved_rate=0.39, thinking_tokens=[40] * 4), replace(TUNED, method="random")):
        save_record(out, record)
    write_results_csv(out)
    assert [file.name for file in out.glob("[!.]*.*")] == ["results.csv"]
    write_report(out, ["random", "randm"])
    assert "'randm', which has no results yet; these have: base, random, tts" in caplog.text
    latex = (out / "results.tex").read_text()
    assert r"tts 0.5 & 1 & 39\% & 75.0 [30.1, 95.4] & +25.0 [+0.0, +75.0] & 50 & 50 [50, 50] & 0\% \\" in latex
    assert r"tts 0.5 & random 0.5 & +0.0 [+0.0, +0.0] & 0 [0, 0] \\" in latex
    rows = list(csv.DictReader(io.StringIO((out / "comparison.csv").read_text())))
    assert [(row["against"], row["accuracy_change"]) for row in rows[2:]] == [("base", "0.25"), ("random 0.5", "0.0")]
    kinds = ("frontier", "lengths", "budget", "thinking")
    assert {file.name for file in out.glob("plots/*")} == {f"{k}-1.{end}" for k in kinds for end in ("png", "pdf")}


@pytest.mark.parametrize("damage", ["", "{", "[]", "{}", {"correct": []}, {"tokens": [1]}, {"tokens": None}])
def test_a_damaged_record_is_named(damage, out):
    save_record(out, BASE)
    [file] = out.glob("results/*")
    file.write_text(damage if isinstance(damage, str) else json.dumps(json.loads(file.read_text()) | damage))
    for write in (write_report, write_results_csv):
        with pytest.raises(RunError, match=file.name):
            write(out)


def test_a_released_folder_shows_its_training_rows_and_has_its_step_types_counted_again(out):
    shutil.copytree(ROOT / "tests" / "stored" / "format_1", out)
    [finding] = load_findings(out)
    assert (finding.data["types"]["calculation"]["steps"], finding.data["types"]["number"]["steps"]) == (4, 2)
    [arm] = trace_sources(out, compare(load_records(out)), [finding])["arms"]
    assert (arm["label"], arm["rows"][0]["marks"][1:-1]) == ("tts 0.5", [True, False, False, True, True])
    shutil.rmtree(out / finding.stage)
    assert load_findings(out)[0].data["types"] == {}


def test_an_edit_finds_the_removed_steps_even_among_equal_ones():
    rng = random.Random(0)
    for _ in range(300):
        steps = rng.choices(
            ["Hmm.", " Hmm. ", "Hmm. So 1.\n\n", " So 1", " So 12.", "\nWait 😀."], k=rng.randint(0, 12)
        )
        scores = [rng.random() for _ in steps]
        removed = {index for index, score in enumerate(scores) if score < 0.5}
        after = remove_steps("<think>\n", steps, "</think> 1", removed)
        edit = find_edit(["<think>\n", *steps, "</think> 1"], after, [0, *(score - 0.5 for score in scores), 0])
        assert (edit.marks, edit.added) == ([True, *(index not in removed for index in range(len(steps))), True], "")


def test_an_edit_shows_removed_words_and_new_text():
    pieces = ["", "We have 3 apples. ", "So 3 + 1 = 4. ", "She has 4."]
    words = find_edit(pieces, "have 3 So 3 + 1 = 4. She has 4.")
    assert (words.marks, words.added) == (
        [True, [("We ", False), ("have 3 ", True), ("apples. ", False)], True, True],
        "",
    )
    ending = find_edit(pieces, "So 3 + 1 = 4.\n\\boxed{4}")
    assert (ending.marks, ending.added) == ([True, False, True, False], "\n\\boxed{4}")
    other = find_edit(pieces, "Four it is.")
    assert (other.marks, other.added) == ([True, False, False, False], "Four it is.")


def test_accuracy_and_its_interval_do_not_change_with_the_sample_count(smoke, out, monkeypatch):
    monkeypatch.setattr(
        "train.pipeline.stages.grade.judge", lambda _, gold, __: (gold, "correct" if int(gold) % 3 else "wrong")
    )
    monkeypatch.setattr("train.models.policy.Policy.stop_ids", range(1000))
    for samples in (1, 3):
        run_here(
            *smoke, "method=random", "model.sampling.temperature=1", "data.test_size=12", f"evaluate.samples={samples}"
        )
    [(count, accuracy, _)] = {(row["n"], row["accuracy"], row["accuracy_low"]) for row in results_of(out)}
    assert count == "12"
    assert 0 < float(accuracy) < 1


def test_the_frontier_holds_only_unbeaten_points():
    assert frontier([(100, 0.5), (50, 0.5), (80, 0.7), (50, 0.4), (90, 0.6)]) == [(50, 0.5), (80, 0.7)]


def test_a_users_text_stays_text():
    record = replace(BASE, benchmark="=cmd|'x'!A1", model="a_b & <i>$")
    [row] = csv.DictReader(io.StringIO(as_csv(tables.flat_rows([record]))))
    assert row["benchmark"] == "'=cmd|'x'!A1"
    assert r"a\_b \& \textless{}i\textgreater{}\$" in tables.as_latex([grids(record)])
    assert r"\<i\>" in tables.as_markdown([grids(record)])
    assert r"{}[a]-1 & $-$2 [$-$3, +1] & - \\" in Grid("", ["", "", ""], [["[a]-1", "-2 [-3, +1]", "-"]]).latex()


def test_a_long_latex_table_continues_in_another_float():
    latex = Grid("Arms", ["arm"], [[f"row{index}"] for index in range(50)]).latex()
    assert [part.count("\nrow") for part in latex.split(r"\begin{table}")[1:]] == [45, 5]
    assert r"\caption{Arms (continued)}" in latex
