"""The report, in a real browser."""

import math
import random
import shutil

import pytest

from tests.runs import run_here, traces, write_rows
from tests.scored import scored_trace
from train.results.report import write_report
from train.runtime.store import read_jsonl
from train.studies.scores import statistics
from tts import ScoredTrace, prune, prune_chain

MARKUP = "</script><script>window.hit=1</script><img src=x onerror='window.hit=1'><!--"


@pytest.fixture
def page(smoke, out, tmp_path):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    rows = traces(3)
    rows[1]["response"] = (
        "".join(f"Note {random.Random(i).randint(1, 9)}x{i}. Hmm. " for i in range(47)) + rows[1]["response"]
    )
    rows[2] |= {"question": MARKUP, "response": f"See {MARKUP} now.\n" + rows[2]["response"]}
    run_here(*smoke, "recipe=score", f"traces={write_rows(tmp_path / 't.jsonl', rows)}")
    write_report(out)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()
        problems = []
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        page.goto((out / "report.html").as_uri())
        yield page
        assert not problems


def test_the_slider_strikes_out_what_pruning_removes(page, out):
    scored = ScoredTrace.from_dict(read_jsonl(out / "scores.jsonl")[1])
    page.select_option("#list", "1")
    for method, function in (("tts", prune), ("tts_chain", prune_chain)):
        page.select_option("#method", method)
        for percent in (0, 1, 29, 50, 57, 99):
            page.fill("#rate", str(percent))
            kept = page.locator("#trace .step:not(.removed), #final").all_text_contents()
            assert " ".join(kept).split() == function(scored, percent / 100).split()
    page.select_option("#method", "tts")
    page.fill("#rate", "50")
    saved = sum(step.tokens for step in sorted(scored.steps, key=lambda step: step.tts)[: len(scored.steps) // 2])
    assert f"saves {saved} of" in page.text_content("#saved")


def test_search_sorting_and_a_steps_probes(page, out):
    page.select_option("#sort", "tokens")
    assert page.input_value("#list") == "1"
    page.fill("#search", "WITH 11 BOOKS")
    assert page.text_content("#count") == "1 of 3 traces"
    page.select_option("#method", "tts_chain")
    page.locator("#trace .step").nth(2).focus()
    step, details = read_jsonl(out / "scores.jsonl")[0]["steps"][2], page.text_content("#details")
    assert step["perturbed"].strip() in details
    assert "it works out 13" in details
    assert float(details.split("intact context: ")[1].split()[0]) == pytest.approx(math.exp(step["logp"][0]), rel=0.01)
    page.fill("#search", "nothing has this")
    assert page.text_content("#question") == "No trace matches."


def test_markup_in_a_response_stays_text(page):
    page.select_option("#list", "2")
    page.locator("#trace .step").first.hover()
    assert page.text_content("#question") == MARKUP
    assert MARKUP in page.text_content("#trace")
    assert page.evaluate("window.hit") is None


def test_statistics_equal_values_worked_out_by_hand():
    first = scored_trace({"Let me check.": 0, " So 1 + 1 = 2.": 0.82})
    second = scored_trace({"Hmm.": 0, " Then 2 + 2 = 4.": 0.004, " Thus done.": 0.42})
    found = statistics([first, second])
    assert found["mean_tts"] == pytest.approx({"value": 1.244 / 5, "low": 0.424 / 3, "high": 0.41})
    assert found["decorative"]["value"] == pytest.approx(0.6)
    assert {index: count for index, count in enumerate(found["histogram"]) if count} == {0: 3, 8: 1, 16: 1}
    assert found["quadrants"] == {"neither": 3, "necessary": 0, "sufficient": 0, "both": 2}
    assert found["by_position"][7:] == [pytest.approx(0.82), pytest.approx(0.42), None]
    assert [name for name, counts in found["types"].items() if counts["decorative"]] == [
        "verification",
        "calculation",
        "other",
    ]
