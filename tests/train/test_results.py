"""The tables and plots, from records alone."""

import csv
import io
import json
import random
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.records import CONDITIONS, TRAINING, record
from train.errors import RunError
from train.reporting import plot, tables
from train.reporting.comparison import against_base, compare, frontier
from train.reporting.decision import decide, load_decision, save_decision
from train.reporting.edits import find_edit
from train.reporting.grid import Grid, as_csv, markdown_text
from train.reporting.labels import names_of
from train.reporting.latex import as_latex
from train.reporting.records import load_records, save_record
from train.reporting.report import write_report, write_results_csv
from train.store.files import read_jsonl
from tts.pruning.removal import remove_steps

BASE, TUNED = record("base", "rwrw", 100), record("tts", "rrrw")
STUDY = ROOT / "docs" / "thinking"


def grids(*records, against=()):
    [panel] = compare(records, against)
    return tables.grids_of(panel)


def last_row(grid):
    return dict(zip(grid.header, grid.rows[-1], strict=True))


def trained(**training):
    return replace(TUNED, training=TRAINING | training)


def test_differences_pool_seeds_and_pair_by_id_whatever_the_order():
    rng, records = np.random.default_rng(0), []
    correct, tokens = rng.random((2, 2, 50)) < 0.7, rng.integers(10, 900, (2, 2, 50))
    for arm, method in enumerate(("tts", "random")):
        for seed in (0, 1):
            order = rng.permutation(50)
            verdicts = np.where(correct[arm, seed, order], "r", "w")
            records.append(record(method, verdicts, tokens[arm, seed, order], ids=list(map(str, order)), seed=seed))
    [row] = grids(*records, against=["random"]).against.numbers
    assert row["accuracy_change"] == pytest.approx(correct[0].mean() - correct[1].mean())
    assert (row["tokens_saved"], row["paired"]) == (pytest.approx(1 - tokens[0].sum() / tokens[1].sum()), 50)


def test_seeds_are_averaged_and_their_spread_is_beside_the_interval():
    main = grids(BASE, TUNED, record("tts", "rwww", 30, seed=1)).main
    assert (last_row(main)["accuracy % [95%]"], last_row(main)["tokens"]) == ("50.0 ± 35.4 [15.0, 85.0]", "40 ± 14")
    assert "Intervals are for these adapters" in main.notes[0]


def test_accuracy_and_its_interval_do_not_change_with_the_sample_count():
    one, three = (last_row(grids(record("base", [letter * count for letter in "rwr"])).main) for count in (1, 3))
    assert one == three


def test_an_arm_is_paired_with_the_control_that_is_most_like_it():
    arms = [("random", 0.3, 0.2), ("random", 0.5, 0.45), ("tts", 0.3, 0.44), ("shortest", 0, 0.4), ("tts", 0, 0)]
    records = [replace(TUNED, method=method, rate=rate, achieved_rate=achieved) for method, rate, achieved in arms]

    def pairs(name):
        return [row[:2] for row in grids(BASE, *records, against=[name]).against.rows]

    assert pairs("random") == [["tts 0.3", "random 0.3"], ["shortest", "random 0.5"], ["tts", "random 0.3"]]
    assert pairs("random 0.5") == [[arm, "random 0.5"] for arm in ("random 0.3", "tts 0.3", "shortest", "tts")]
    assert ["tts 0.3", "tts"] in pairs("tts 0")


def test_arms_with_different_problems_pair_on_those_they_share_and_are_placed_by_that():
    base = record("base", "rwrw", [10, 20, 30, 40], ids="abcd")
    found = grids(base, record("tts", "rwr", [10, 5, 999], ids="dbx"))
    assert re.fullmatch(r"\+50.0 \[.*\] \(n=2\)", last_row(found.main)["vs base [95%]"])
    assert (last_row(found.main)["n"], found.main.numbers[1]["tokens_saved"]) == ("3", 0.75)
    tokens, accuracy = found.panel.place(found.panel.arms[1])
    assert (tokens, accuracy.value) == (25 / 4, 1)
    assert "vs base [95%]" not in grids(base, TUNED).main.header


def test_a_lead_that_comes_from_capped_responses_is_a_range_and_no_gain():
    base, ours = record("base", "c" * 25 + "r" * 25, 100), record("tts", "w" * 13 + "r" * 37)
    _, change = against_base(ours, [base, ours])
    assert change.described().startswith("-26.0 to +24.0 points, as capped responses leave open (95% interval -")
    assert change.described().endswith("at least 50% fewer tokens")
    columns = change.columns()
    assert (columns["accuracy_change_least"], columns["caps_decide"]) == (-0.26, True)
    assert columns["with_caps_low"] < -0.26 < 0 < columns["accuracy_change_low"]
    found = grids(replace(base, results={p: replace(r, group="all") for p, r in base.results.items()}), ours)
    for row in (last_row(found.main), last_row(found.by_group)):
        assert (row["vs base [95%]"][:9], row["caps allow"]) == ("+24.0? [-", "-26.0 to +24.0")
        assert row["tokens saved % [95%]"].startswith("≥50")
    assert tables.overviews([found.panel])[0].rows[0] == ["base", "50", "50.0 (≤100.0)", "100"]
    thick = [line for line in plot.frontier_figure(found.panel, 0.02).axes[0].lines if line.get_linewidth() == 5]
    assert [list(line.get_ydata()) for line in thick] == [[50, 100], pytest.approx([24, 74])]


@pytest.mark.parametrize(
    ("base", "ours", "tokens", "words"),
    [
        ("rr", "rr", 50, "50% fewer"),
        ("rr", "rc", 50, "at most 50% fewer"),
        ("cr", "rc", 50, "about 50% fewer"),
        ("cr", "rr", 150, "at most 50% more"),
    ],
)
def test_capped_responses_make_the_saving_a_bound(base, ours, tokens, words):
    _, change = against_base(record("tts", ours, tokens), [record("base", base, 100)])
    assert change.tokens_described() == f"{words} tokens"


@pytest.mark.parametrize("grading", [{"gold": "8"}, {"grader": "mine.judge"}])
def test_results_that_were_graded_differently_are_not_paired_and_every_format_says_so(grading):
    other = record("tts", "rrrr", result=grading)
    assert against_base(other, [BASE]) is None
    half = replace(other, results=other.results | BASE.only("01").results)
    for ours, paired in ((other, 0), (half, 2)):
        main = grids(BASE, ours).main
        assert (main.numbers[1]["paired"], main.numbers[1]["graded_differently"]) == (paired, 4 - paired)
        for text in (main.markdown(), as_latex(main), tables.as_terminal([grids(BASE, ours)])):
            assert f"Left out of tts 0.5 against base: {4 - paired} problems" in text
    assert main.numbers[1]["accuracy_change"] == 0
    assert grids(BASE, replace(other, seed=1), TUNED).main.numbers[1]["paired"] == 0


def test_the_precision_the_rows_left_out_and_the_last_number_share_stand_beside_the_results():
    boxed = record("tts", "rrrw", result={"precision": "7-bit"}, sample={"rule": "box"}, left_out={"no gold": 3})
    guessed = record("tts", "r", result={"precision": "7-bit"}, sample={"rule": "last_number"})
    ours = replace(boxed, results=boxed.results | guessed.results)
    main = grids(record("base", "rwrw", result={"precision": "float32"}, left_out={"no gold": 3}), ours).main
    assert last_row(main)["last number"] == "25%"
    assert main.notes[:3] == [
        "Precision (base): float32.",
        "Precision (tts 0.5): 7-bit.",
        "Rows of the data left out: 3 (no gold).",
    ]
    [row] = tables.flat_rows([ours])
    assert (row["last_number"], row["precision"], row["left_out"]) == (0.25, "7-bit", 3)


def test_decoders_share_the_table_and_pair_with_base():
    budgets = [replace(BASE, method="budget", decoding={"tokens": tokens}) for tokens in (8, 16)]
    records = [BASE, record("no_think", "rwrw", 10), *budgets, TUNED, replace(TUNED, decode="concise")]
    names = ["base", "no_think", "budget (tokens=8)", "budget (tokens=16)", "tts 0.5", "tts 0.5 + concise"]
    assert names_of(records) == names
    assert [row["tokens_saved"] for row in grids(*records).main.numbers] == [None, 0.9, 0, 0, 0.5, 0.5]
    decoders = [row["decode"] for row in tables.flat_rows(records)]
    assert decoders == ["plain", "no_think", "budget", "budget", "plain", "concise"]


@pytest.mark.parametrize("change", [{"model.weights": "b"}, {"evaluate.samples": 2}, {"evaluate.max_tokens": 50}])
def test_another_model_or_cap_gets_its_own_table(change):
    first, second = compare([BASE, replace(TUNED, conditions=CONDITIONS | change)])
    assert first.title != second.title and not second.changes


def test_a_name_holds_only_what_tells_arms_apart_and_never_a_hash():
    assert names_of([TUNED, trained(**{"sft.epochs": 5})]) == ["tts 0.5 (epochs=1)", "tts 0.5 (epochs=5)"]
    assert names_of([TUNED, trained(**{"method.options.k": 3, "score.draws": 2})]) == ["tts 0.5", "tts 0.5 (k=3)"]
    assert names_of([trained(objective="preference", rounds=2)]) == ["tts 0.5 (preference, rounds=2)"]
    assert names_of([TUNED, trained(data="ba9876543210")]) == ["tts 0.5 (variant 1)", "tts 0.5 (variant 2)"]
    named = [replace(TUNED, name="mine", rate=rate) for rate in (0.3, 0.5)]
    assert (names_of(named[:1]), names_of(named)) == (["mine"], ["mine (rate=0.3)", "mine (rate=0.5)"])


def test_an_adapter_is_one_arm_however_its_rows_arrived_and_two_of_one_seed_are_two():
    first, again = replace(TUNED, adapter_id="x"), replace(trained(data="ba9876543210"), adapter_id="x", benchmark="c")
    assert set(names_of([first, replace(again, adapter_id="y", seed=1), again])) == {"tts 0.5"}
    assert len(set(names_of([first, replace(first, adapter_id="z")]))) == 2
    assert [panel.arms[-1].style for panel in compare([replace(first, method="random"), first, again])] == [2, 2]


def test_results_are_broken_down_by_group_in_natural_order():
    grid = grids(record("base", "rwrw", groups=["Level 10", "Level 2", "Level 2", "Level 10"]), TUNED).by_group
    assert [(row["arm"], row["group"], row["accuracy"], row["accuracy_change"]) for row in grid.numbers] == [
        ("base", "Level 2", 0.5, None),
        ("tts 0.5", "Level 2", 1.0, 0.5),
        ("base", "Level 10", 0.5, None),
        ("tts 0.5", "Level 10", 0.5, 0.0),
    ]
    grid = grids(record("base", "r" * 21, groups=list(map(str, range(21))))).by_group
    assert (grid.rows, grid.markdown()) == ([], "Not shown, as there are 21 groups and the limit is 20.")


def test_the_length_plots_draw_values_worked_out_by_hand():
    [panel] = compare([record("tts", "rwrr", [10, 30, 30, 70], sample={"thinking_tokens": 25})])
    [curve] = plot.budget_figure(panel.arms).axes[0].lines
    assert curve.get_xydata().tolist() == [[0, 0], [10, 25], [30, 50], [70, 75], [70, 75]]
    bars = plot.thinking_figure(panel.arms).axes[0].patches
    assert [(bar.get_x(), bar.get_width()) for bar in bars] == [(0, 25), (25, 10)]
    [box] = plot.lengths_figure(panel.arms).axes[0].patches
    assert tuple(box.get_path().get_extents().intervalx) == (25, 40)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["frontier", "lengths", "budget"])
def test_no_label_of_a_dozen_arms_covers_another_or_leaves_the_plot(kind):
    [panel] = compare(
        [BASE, *(replace(TUNED, rate=i / 20, name=f"arm {i} " + "long name " * (i % 5)) for i in range(12))]
    )
    figure = plot.figure_of(kind, panel, panel.arms, 0.02)
    figure.draw_without_rendering()
    texts = figure.legends[0].get_texts() if figure.legends else figure.axes[0].get_yticklabels()
    boxes = [text.get_window_extent() for text in texts]
    assert len(boxes) >= 13 and all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert figure.axes[0].get_window_extent().height > 2 * figure.dpi


@pytest.mark.slow
def test_a_folder_of_records_alone_gives_every_file_and_redraws_only_after_a_change(out, caplog):
    for each in (BASE, record("tts", "rrrw", sample={"thinking_tokens": 40}), record("random", "wwww")):
        save_record(out, each)
    write_results_csv(out)
    assert [file.name for file in out.glob("[!.]*.*")] == ["results.csv"]
    report = write_report(out, ["random", "randm"])
    assert "'randm', which has no results yet; these have: base, random 0.5, tts 0.5" in caplog.text
    rows = list(csv.DictReader(io.StringIO((out / "comparison.csv").read_text())))
    assert [(row["against"], row["accuracy_change"]) for row in rows[2:]] == [("base", "0.25"), ("random 0.5", "0.75")]
    assert load_decision(out) == report.decision and (out / "results.md").read_text().startswith(report.verdict[0])
    kinds = ("frontier", "lengths", "budget", "thinking")
    assert {file.name for file in out.glob("plots/[!.]*")} == {f"{k}-1.{end}" for k in kinds for end in ("png", "pdf")}

    save_decision(out, race := decide(load_records(out), 0.02, load_records(out)))
    assert write_report(out, tolerance=0.5).verdict == race.sentences()
    written, drawn = (out / "report.html").stat().st_mtime_ns, report.plots[0].read_bytes()
    assert write_report(out).plots == report.plots and (out / "report.html").stat().st_mtime_ns == written
    save_record(out, record("tts", "wwww"))
    assert write_report(out).verdict[-1].startswith("Results have changed since")
    assert report.plots[0].read_bytes() != drawn and not list(out.glob("plots/thinking*"))


@pytest.mark.parametrize("damage", ["", "{", "[]", "{}", {"results": {}}, {"results": {"p": {"samples": [{}]}}}])
def test_a_damaged_record_is_named(damage, out):
    save_record(out, BASE)
    [file] = out.glob("results/*")
    file.write_text(damage if isinstance(damage, str) else json.dumps(json.loads(file.read_text()) | damage))
    for write in (write_report, write_results_csv):
        with pytest.raises(RunError, match=file.name):
            write(out)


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


def test_the_frontier_holds_only_unbeaten_points():
    assert frontier([(100, 0.5), (50, 0.5), (80, 0.7), (50, 0.4), (90, 0.6)]) == [(50, 0.5), (80, 0.7)]


def test_a_users_text_stays_text():
    odd = replace(BASE, benchmark="=cmd|'x'!A1", model="a_b & <i>$\x1b[2J")
    [row] = csv.DictReader(io.StringIO(as_csv(tables.flat_rows([odd]))))
    assert row["benchmark"] == "'=cmd|'x'!A1"
    assert r"a\_b \& \textless{}i\textgreater{}\$\textbackslash{}x1b" in as_latex(grids(odd).main)
    assert "\x1b" not in tables.as_terminal([grids(odd)])
    assert markdown_text("<i> [a](b) [1, 2] a_b _c\x1b") == r"\<i\> [a\](b) [1, 2] a_b \_c\\x1b"
    assert r"{}[a]-1 & $-$2 [$-$3, +1] & - \\" in as_latex(Grid("", ["", "", ""], [["[a]-1", "-2 [-3, +1]", "-"]]))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_every_table_fits_the_page_of_an_article_and_keeps_its_numbers(tmp_path):
    odd = {"model": "a_b & $\x1b%", "result": {"precision": "float32"}, "sample": {"rule": "last_number"}}
    many = [
        record(method, "rwcr", rate=rate, benchmark=f"{name}_benchmark", groups=["W" * 30, "*", "[", "b"], **odd)
        for name in "abcd"
        for method, rate in [
            ("base", 0),
            *(("Long_method_" * 3, index / 30) for index in range(30 if name == "a" else 1)),
        ]
    ]
    panels = compare([*load_records(STUDY), *many], ["no_think"])
    every = [*(grid for panel in panels for grid in tables.grids_of(panel).all), *tables.overviews(panels)]
    for grid in every:
        figures = re.findall(r"\d+\.\d\b", " ".join(cell for row in grid.rows for cell in row[1:]))
        assert set(figures) <= set(re.findall(r"\d+\.\d\b", as_latex(grid)))
    body = as_latex(*every)
    (tmp_path / "a.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}" + body + r"\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "a.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert not re.findall(r"Overfull \\hbox.*\n.*|Float too large.*", log)


def test_the_published_figures_are_what_their_records_give():
    records, page = load_records(STUDY), (ROOT / "docs" / "results.md").read_text()
    assert as_csv(tables.flat_rows(records)) == (STUDY / "results.csv").read_text()
    grids = [grid for panel in compare(records, ["no_think"]) for grid in tables.grids_of(panel).all]
    known = [
        {cell for grid in grids for cells in grid.rows if cells[0] == name for cell in cells}
        for name in names_of(records)
    ]
    rows = re.findall(r"^\| `(.*) \|$", page.partition("## A small model")[0], re.MULTILINE)
    assert len(rows) == 19
    for name, *cells in (row.replace("`", "").split(" | ") for row in rows):
        assert any({name, *cells} - {"-"} <= figures for figures in known), name
    intervals = re.findall(r"[-+]?\d+\.\d \[.*?\]", (ROOT / "README.md").read_text().partition("## The demo")[0])
    assert intervals and all(any(shown in cell for cells in known for cell in cells) for shown in intervals)


@pytest.mark.parametrize(("name", "size"), [("gsm8k_confirmation", 600), ("math500_confirmation", 150)])
def test_the_confirmation_ran_on_its_listed_problems_and_nothing_else_saw_them(name, size):
    listed = set((STUDY / f"{name}.txt").read_text().split())
    assert len(listed) == size
    assert not listed & {row["key"] for file in STUDY.glob("*_responses.jsonl") for row in read_jsonl(file)}
    for each in load_records(STUDY):
        assert listed & each.results.keys() == (each.results.keys() if each.benchmark == name else set())


def test_the_terminal_shows_a_note_under_the_only_table_that_it_holds_for():
    known = record("base", "rw", benchmark="first", result={"precision": "7-bit"})
    text = tables.as_terminal([grids(known), grids(record("base", "rw", benchmark="second"))])
    assert text.index("first") < text.index("Precision: 7-bit") < text.index("second")
