"""The report of a folder with several arms, seeds and test sets, in a real browser."""

import csv
import random
import shutil
from dataclasses import asdict, replace

import pytest

from tests.records import record
from tests.runs import settings_for
from tests.scored import scored_trace
from train.data.problems import Problems
from train.pipeline.run import Run
from train.reporting import problems
from train.reporting.comparison import compare
from train.reporting.findings import Finding
from train.reporting.records import load_records, save_record
from train.reporting.report import write_report
from train.store.files import digest, read_jsonl, write_json, write_jsonl
from train.store.table import Table
from train.studies.scores import analyze
from tts import prune, prune_chain
from tts.pruning.removal import remove_steps

pytestmark = pytest.mark.slow

MARKUP = "</script><script>window.hit=1</script><img src=x onerror='window.hit=1'><!--"
CONDITIONS = {"evaluate.max_tokens": 100, "evaluate.samples": 2}
# Two samples of four problems: right, wrong, or cut off.
BASE, TUNED = ["rr", "rw", "ww", "rr"], ["rr", "rr", "ww", "rc"]


def scored(seed):
    rng = random.Random(seed)
    short = {"Okay.": 0.0, " Step 1: she has 11 books.": 0.001, " Step 2: 11 + 2 = 13.": 0.9, " Hmm, again 13.": 0.8}
    long = {f"Note {index} is {'long ' * 3}😀.\n\n": rng.random() ** 3 for index in range(700)}
    traces = [
        scored_trace(short, "Ava buys books", "\n</think>So 13 in all.", "13"),
        scored_trace(long, "A long one", "</think>So 19."),
        scored_trace({f"See {MARKUP} now.": 0.1, " Then 1.": 0.2}, MARKUP, "</think>So 1."),
    ]
    return [replace(trace, head="<think>\n") for trace in traces]


def without_odd_steps(trace, final=None):
    texts = [step.text for step in trace.steps]
    return remove_steps(trace.head, texts, final or trace.final, range(1, len(texts), 2))


METHODS = {
    "tts": prune,
    "tts_chain": prune_chain,
    "random": without_odd_steps,
    "tts_core": lambda trace: without_odd_steps(trace, "</think>\\boxed{7}"),
    "tokenskip": lambda trace: " ".join(trace.response.split()[::2]),
    "shortest": lambda trace: "<think>\nAnother sample.</think>7",
}


def write_evaluation(out, method, seed, benchmark):
    name, verdicts = f"evaluate-{method}-{seed}-{benchmark}", BASE if method == "base" else TUNED
    rows = [
        {"question": f"{benchmark} problem {index} {MARKUP}", "gold": "7", "sample": sample, "tokens": 20 + index}
        | {"response": f"{method} {seed} wrote p{index}s{sample} {MARKUP}", "finished": letter != "c"}
        | {
            "verdict": {"r": "correct", "w": "wrong", "c": "no_answer"}[letter],
            "answer": {"r": "7", "w": "8"}.get(letter),
        }
        for index, letters in enumerate(verdicts)
        for sample, letter in enumerate(letters)
    ]
    write_jsonl(out / name / "rows.jsonl", rows)
    fields = {"seed": seed, "benchmark": benchmark, "conditions": CONDITIONS, "grades": name, "result": {"gold": "7"}}
    tuned = {} if method == "base" else {"achieved_rate": 0.39, "dataset": f"dataset-{method}-{seed}"}
    ids = [digest(row["question"]) for row in rows[::2]]
    save_record(out, record(method, verdicts, [20, 21, 22, 23], ids=ids, **fields, **tuned))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    for seed in (0, 1):
        rows = [trace.to_dict() | {"key": trace.question} for trace in scored(seed)]
        run = Run(settings_for("model.name=unused", f"out={out}"), Problems([], {}))
        stage = analyze(run, Table(out / f"score-{seed}", rows))
        write_json(out / "findings" / f"{seed}.json", asdict(Finding(stage.folder.name, f"run {seed}", stage.summary)))
        for method, rewrite in METHODS.items():
            rows = [
                {"question": trace.question, "original": trace.response, "response": rewrite(trace), "note": None}
                | {"original_tokens": 50, "tokens": 28}
                for trace in scored(seed)
            ]
            write_jsonl(out / f"dataset-{method}-{seed}" / "rows.jsonl", rows)
            inputs = {"evidence": {"scores": f"score-{seed}"} if method.startswith("tts") else {}}
            manifest = {"inputs": inputs, "summary": {"rows": 3, "achieved_rate": 0.39}}
            write_json(out / f"dataset-{method}-{seed}" / "manifest.json", manifest)
        for method in ("base", *METHODS):
            for benchmark in ("one", "two"):
                write_evaluation(out, method, seed, benchmark)
    for rate in range(1, 7):  # with these, a dozen arms besides base
        ids = [digest(f"one problem {index} {MARKUP}") for index in range(4)]
        more = {"rate": rate / 10, "benchmark": "one", "conditions": CONDITIONS, "result": {"gold": "7"}}
        save_record(out, record("entropy", ["rr", "rw", "ww", "rr" if rate < 4 else "ww"], 20 - rate, ids=ids, **more))
    write_report(out, ["random"])
    return out


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()


@pytest.fixture
def page(browser, folder):
    faults = []
    browser.on("pageerror", lambda error: faults.append(error))
    browser.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
    browser.set_viewport_size({"width": 1280, "height": 720})
    load(browser, (folder / "report.html").as_uri())
    yield browser
    assert not faults
    assert browser.evaluate("window.hit") is None


def load(page, address):
    page.goto("about:blank")
    page.goto(address)
    page.wait_for_selector("body[data-ready]")


def open_trace(page, method, index):
    page.click("nav >> text=Traces")
    page.select_option("#method", method)
    page.select_option("#trace", index=index)


def letters_left(page):
    """All that is not struck, and then what was written anew."""
    script = """() => {
        const before = document.querySelector("#before").cloneNode(true), after = document.querySelector("#after");
        before.querySelectorAll("del").forEach((struck) => struck.remove());
        return before.textContent + (after.parentElement.hidden ? "" : after.querySelector("ins").textContent);
    }"""
    return "".join(page.evaluate(script).split())


def test_what_is_struck_equals_each_methods_training_rows(page, folder):
    page.click("nav >> text=Traces")
    for method in METHODS:
        page.select_option("#method", f"{method} 0.5, seed 1")
        for index, row in enumerate(read_jsonl(folder / f"dataset-{method}-1" / "rows.jsonl")):
            page.select_option("#trace", index=index)
            assert (page.text_content("#before"), page.text_content("#after")) == (row["original"], row["response"])
            assert letters_left(page) == "".join(row["response"].split())
            assert bool(page.text_content("#after ins")) == (method in ("tts_core", "shortest"))
    assert page.text_content("#saved") == "From 50 to 28 tokens, 44% removed. All rows of this arm: 39% removed."


def test_a_row_is_shown_with_the_scores_that_it_was_pruned_by(page):
    for seed in (0, 1):
        open_trace(page, f"tts 0.5, seed {seed}", 1)
        page.locator("#before .step").first.focus()
        details = page.text_content("#details").replace(" (decorative)", "")
        assert f"TTS {scored(seed)[1].steps[0].tts:.4g}, from run {seed}" in details


def test_the_preview_strikes_what_pruning_removes(page):
    trace = replace(scored(0)[1], head="")
    for method, function in (("tts", prune), ("tts_chain", prune_chain)):
        open_trace(page, f"preview of {method}: run 0", 1)
        for percent in (0, 1, 29, 57, 99):
            page.fill("#rate", str(percent))
            assert letters_left(page) == "".join(function(trace, percent / 100).split())
    open_trace(page, "preview of tts: run 0", 0)
    page.fill("#rate", "25")
    assert page.text_content("#saved").startswith("Removes 1 of 4 steps. That is about 1 of the response's 50 tokens.")
    page.fill("#rate", "50")  # the stored row of tts 0.5 has this text, and so its exact count
    assert page.text_content("#saved") == "Removes 2 of 4 steps. From 50 to 28 tokens, 44% removed."
    page.select_option("#method", "preview of tts_chain: run 0")
    page.fill("#rate", "25")
    assert page.text_content("#saved").startswith("Removes 2 of 4 steps, more than the 1 that the rate asks for")


def test_the_rate_shows_from_the_start_and_moving_it_opens_the_preview(page):
    open_trace(page, "tts_chain 0.5, seed 1", 1)
    assert page.is_visible("#rate") and page.text_content("#rate-value") == "0.50"
    page.fill("#rate", "20")
    assert (page.input_value("#method"), page.text_content("#question")) == (
        "preview of tts_chain: run 1",
        "A long one",
    )


def test_the_panel_quotes_a_pinned_step_and_follows_the_controls(page):
    open_trace(page, "preview of tts_chain: run 0", 0)
    page.locator("#before .step").nth(3).click()
    page.locator("#before .step").nth(0).hover()
    assert page.text_content("#details").startswith("“Hmm, again 13.”\nRemoved: whatever its score, it ")
    page.fill("#rate", "0")
    assert "\nKept. TTS 0.8" in page.text_content("#details")
    page.fill("#rate", "50")
    page.select_option("#method", "preview of tts: run 0")
    assert "\nKept. TTS 0.8" in page.text_content("#details")
    assert "intact context: 0.81 with the step, 0.01 with" in page.text_content("#details")
    page.select_option("#method", "preview of tts_chain: run 0")
    page.locator("#before .step").nth(1).press("Enter")
    assert "Kept: “Step 2: 11 + 2 = 13.” needs it" in page.text_content("#details")
    page.keyboard.press("Escape")
    assert "step=" not in page.url and "Pinned" not in page.text_content("#details")


def test_the_panel_stays_on_the_screen_in_a_long_trace(page):
    open_trace(page, "tts 0.5, seed 0", 1)
    for index in (0, 350, 699):
        page.locator("#before .step").nth(index).click()
        box = page.locator("#details").bounding_box()
        assert 0 < box["y"] <= 720.5 - box["height"]
        assert page.text_content("#details").startswith(f"“Note {index} is")


def test_the_address_holds_the_view_also_after_back(page):
    open_trace(page, "preview of tts: run 1", 1)
    page.fill("#rate", "29")
    page.locator("#before .step").nth(2).click()

    def view():
        controls = [page.input_value(id) for id in ("#method", "#rate", "#trace")]
        return controls, page.inner_html("#before"), page.inner_text("#traces")

    expected, address = view(), page.url
    load(page, address)
    assert view() == expected
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("body[data-ready]")
    assert view() == expected
    page.click("nav >> text=Results")
    page.go_back()
    page.wait_for_selector("#traces")
    assert view() == expected
    load(page, address.partition("#")[0] + "#view=traces&method=gone&trace=99&step=999&rate=x&sort=no")
    assert page.text_content("#question") == "This report has no trace 99."
    page.select_option("#trace", index=0)
    assert page.text_content("#question") == "Ava buys books"
    load(page, address.partition("#")[0] + "#view=problems&problem=99")
    assert page.text_content("#problem-question") == "This test set has no problem 99."


def test_search_takes_words_in_any_order_and_a_found_trace_stays_open(page):
    open_trace(page, "tts 0.5, seed 0", 1)
    for typed, count, question in (
        ("SO ", 3, "A long one"),
        ("books  ava ", 1, "Ava buys books"),
        ("absent", 0, "No trace matches."),
        ("", 3, "Ava buys books"),
    ):
        page.fill("#search", typed)
        assert (page.text_content("#count"), page.text_content("#question")) == (f"{count} of 3 rows", question)
    page.select_option("#sort", "longest")
    assert page.text_content("#trace option >> nth=0") == "A long one"
    page.select_option("#method", "random 0.5, seed 1")
    load(page, page.url)
    assert page.text_content("#question") == "Ava buys books"


def test_a_problem_that_was_found_by_words_number_or_filter_stays_open(page):
    page.click("nav >> text=Problems")
    for find, clear, number in (
        (lambda: page.fill("#find", "p2s0"), lambda: page.fill("#find", ""), 2),
        (lambda: page.fill("#find", "2"), lambda: page.fill("#find", ""), 1),
        (lambda: page.select_option("#show", "regressions"), lambda: page.select_option("#show", "all"), 3),
    ):
        find()
        clear()
        assert page.text_content("#problem-question").startswith(f"one problem {number} ")
        assert f"problem={number + 1}" in page.url


def test_beating_a_capped_response_is_no_gain(page):
    load(page, page.url.partition("#")[0] + "#view=problems&arm=base,+seed+0&beside=tts+0.5,+seed+0")
    assert page.text_content("#show option >> nth=2") == "gains (0)"
    right, capped = [{"verdict": "correct", "finished": True}], [{"verdict": "no_answer", "finished": False}]
    assert (problems.change_of(right, capped), problems.change_of(capped, right)) == ("unsettled", "regression")


def test_results_lead_with_the_verdict_one_plot_and_one_table_that_sorts(page):
    assert page.text_content("#verdict h2").startswith("entropy 0.3 is the best choice, but it is not confirmed")
    assert (page.locator("img:visible").count(), page.locator("table:visible").count()) == (1, 1)
    assert page.evaluate("document.documentElement.scrollHeight") < 2000
    table = page.locator("table").first
    assert table.locator("tr:has-text('★') td > button").all_text_contents()[:2] == ["entropy 0.3", "entropy 0.6"]
    assert "chosen" in table.locator("tr:has(button:text-is('entropy 0.3'))").inner_text()
    for descending in (False, True):
        table.locator("th button:text-is('tokens')").click()
        column = table.locator("th").all_text_contents().index("tokens") + 1
        tokens = [int(text.split()[0]) for text in table.locator(f"td:nth-child({column})").all_text_contents()]
        assert tokens == sorted(tokens, reverse=descending) and len(set(tokens)) == 7
    table.get_by_role("button", name="entropy 0.1").click()
    assert (
        "Not chosen: entropy 0.3 is shorter" in (shown := page.inner_text(":popover-open")) and "sft.epochs=1" in shown
    )


def test_on_a_phone_plots_stay_readable_and_names_stay_beside_their_numbers(page):
    page.set_viewport_size({"width": 400, "height": 800})
    pixels_per_point = page.locator("img").first.bounding_box()["width"] / (5.4 * 72)
    assert 10 * pixels_per_point > 9
    page.locator("table").first.evaluate("table => table.parentElement.scrollTo(999, 0)")
    name, last = (page.locator("tbody tr").first.locator("td").nth(i).bounding_box() for i in (0, -1))
    assert name["x"] >= 0 and name["x"] + name["width"] < last["x"] < 400


def test_problems_stand_side_by_side_and_are_filtered(page):
    page.click("nav >> text=Problems")
    page.select_option("#set", "two")
    page.select_option("#arm", "tts 0.5, seed 1")
    assert page.locator("#show option").all_text_contents() == ["all (4)", "regressions (1)", "gains (1)", "capped (1)"]
    page.select_option("#sample", "2")
    for show, index, left, right in (
        ("gains", 1, "wrong · answer: 8 · 21 tokens", "correct · answer: 7 · 21 tokens"),
        ("regressions", 3, "correct · answer: 7", "no answer, hit the token cap · answer: none"),
        ("capped", 3, "correct", "no answer"),
    ):
        page.select_option("#show", show)
        assert page.text_content("#problem-question") == f"two problem {index} {MARKUP}"
        for side, method, verdict in (("left", "base", left), ("right", "tts", right)):
            assert page.text_content(f"#{side} .text") == f"{method} 1 wrote p{index}s1 {MARKUP}"
            assert page.text_content(f"#{side} .verdict").startswith(verdict)
    page.select_option("#beside", "random 0.5, seed 0")
    assert page.text_content("#show option >> nth=1") == "regressions (0)"


def test_a_page_that_is_short_of_room_keeps_every_verdict_and_the_text_of_what_changed(folder, monkeypatch):
    tables = compare(load_records(folder))
    monkeypatch.setattr(problems, "MAX_TEXT", 10_000)
    arms = [arm for each in problems.problem_sets(folder, tables)["sets"] for arm in each["arms"]]
    with_text = [[index for index, rows in enumerate(arm["samples"]) if "response" in rows[0]] for arm in arms]
    assert (len(arms), {len(arm["samples"]) for arm in arms}, set().union(*with_text)) == (28, {4}, {1, 3})
    monkeypatch.setattr(problems, "MAX_READ", 1)
    assert problems.problem_sets(folder, tables)["left_out"] == 33


def test_a_page_past_its_limits_says_what_it_leaves_out(page, folder, tmp_path, monkeypatch):
    for limit, value in (("problems.MAX_TEXT", 1000), ("problems.MAX_READ", 200_000), ("traces.MAX_ROWS", 1)):
        monkeypatch.setattr(f"train.reporting.{limit}", value)
    write_report(out := shutil.copytree(folder, tmp_path / "out"))
    load(page, (out / "report.html").as_uri() + "#view=problems")
    for words in ("without their text", "The page has no room for this response", "more evaluations are not here"):
        assert words in page.inner_text("#problems")
    page.click("nav >> text=Traces")
    assert page.text_content("#count") == "1 of the first 1 of 3 rows"


def test_tables_and_plots_can_be_saved(page, folder):
    def saved(kind):
        with page.expect_download() as download:
            page.click(f"a:text-is('{kind}') >> nth=0")
        return download.value.path()

    names = page.locator("a[download]").evaluate_all("links => links.map((link) => link.download)")
    assert len(set(names)) == len(names) > 10
    assert "[95%]" in page.locator("table").first.text_content()
    assert saved("LaTeX").read_text() in (folder / "results.tex").read_text()
    assert [row["accuracy"] for row in csv.DictReader(saved("CSV").read_text().splitlines())][:4] == ["0.625"] * 4
    assert saved("PDF").read_bytes() == (folder / "plots" / "frontier-1.pdf").read_bytes()


def test_no_view_scrolls_sideways(page):
    for view in ("Results", "Problems", "Traces", "Analysis"):
        page.click(f"nav >> text={view}")
        for width in (320, 900):
            page.set_viewport_size({"width": width, "height": 720})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, view


@pytest.mark.parametrize(("scheme", "dark"), [("dark", True), ("light", False)])
def test_struck_text_is_legible_on_any_shade(page, scheme, dark):
    def colour(selector, name):
        text = page.locator(selector).last.evaluate(f"element => getComputedStyle(element).{name}")
        return list(map(float, text.partition("(")[2].rstrip(")").split(",")))

    def luminance(rgb):  # as WCAG 2 defines it
        linear = [v / 255 / 12.92 if v <= 10 else ((v / 255 + 0.055) / 1.055) ** 2.4 for v in rgb]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    page.emulate_media(color_scheme=scheme)
    open_trace(page, "tts 0.5, seed 0", 0)
    paper, (*shade, alpha) = colour("body", "backgroundColor"), colour(".legend .step", "backgroundColor")
    assert (luminance(paper) < 0.5) == dark
    for behind in (paper, [alpha * top + (1 - alpha) * under for top, under in zip(shade, paper, strict=True)]):
        darker, lighter = sorted(map(luminance, (behind, colour("#before del", "color"))))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5
