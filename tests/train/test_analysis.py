import shutil

import pytest
import torch

from tests.conftest import ROOT, SMALL_MODEL
from tests.runs import rows_of, run_here, settings_for, stages, summary_of, wandb_runs, write_rows
from tests.scored import scored_trace
from train.errors import RunError
from train.reporting.findings import Finding, load_findings
from train.reporting.report import write_report
from train.reporting.sections import sections_of
from train.studies.reprompt import pruned_versions
from train.studies.scores import statistics
from train.studies.steering import choose_contrasts, split_by_problem, tally
from tts import ChatFormat, is_correct
from tts.steering import Directions
from tts.text.taxonomy import step_type

PRUNED = ("lowest", "highest", "random", "llmlingua")


def sums(count):
    return [
        {
            "question": f"What is {a} plus 2?",
            "answer": a + 2,
            "response": f"Let me see.\nWe have {a} + 2 = {a + 2}.\nThe answer is {a + 2}.",
        }
        for a in range(3, 3 + count)
    ]


def test_each_condition_removes_the_steps_that_it_names():
    scored = scored_trace({"A.": 0.1, " B.": 0.4, " C.": 0.2, " It is 19.": 0.9, " D.": 0.3})
    options = ["recipe=reprompt", "reprompt.rates=[0.5]", "reprompt.baselines=[]"]
    shown, hidden = (
        pruned_versions(settings_for(*options, f"reprompt.hide_answer={hide}"), None, scored, "19")
        for hide in (False, True)
    )
    assert (shown["lowest", 0.5], shown["highest", 0.5]) == ("B. It is 19. D.", "A. C. D.")
    assert (hidden["whole", 0], hidden["lowest", 0.5], hidden["highest", 0.5]) == ("A. B. C. D.", "B. D.", "A. C.")


def test_reprompting_gives_the_answers_of_plain_generation(smoke, out, tmp_path, small_model, small_tokenizer):
    rows = sums(2)
    options = [f"traces={write_rows(tmp_path / 't.jsonl', rows)}", f"model.name={SMALL_MODEL}", "task=reprompt"]
    run_here(*smoke, *options, "reprompt.rates=[0.5]", "generate.max_tokens=24", "wandb.mode=offline")
    chat = ChatFormat(small_tokenizer, instruction="Think step by step.")
    for row, result in zip(rows, rows_of(out, "answers"), strict=True):
        outcomes = {outcome["condition"]: outcome for outcome in result["outcomes"]}
        for condition, reasoning in (("whole", row["response"].partition("The answer")[0]), ("no_reasoning", "")):
            pieces = (chat.prompt(row["question"]), reasoning, "\nThe final result is \\boxed{")
            ids = torch.tensor([[token for piece in pieces for token in chat.encode(piece)]])
            answer = chat.decode(small_model.generate(ids, max_new_tokens=8, do_sample=False)[0, ids.shape[1] :])
            assert outcomes[condition]["right"] == is_correct("\\boxed{" + answer, row["answer"])
            assert outcomes[condition]["states_answer"] == bool(reasoning)
            assert outcomes[condition]["tokens"] == len(chat.encode(reasoning))
        assert set(outcomes) == {"whole", "no_reasoning", *PRUNED, "concise", "word_limit"}
        assert all(0 < outcomes[name]["tokens"] < outcomes["whole"]["tokens"] for name in PRUNED)
    lowest = [o for row in rows_of(out, "answers") for o in row["outcomes"] if o["condition"] == "lowest"]
    right, tokens = (sum(outcome[key] for outcome in lowest) for key in ("right", "tokens"))
    accuracy = ["0 [0, 66]", "50 [9, 91]", "100 [34, 100]"][right]
    shown = write_report(out).sections[0].grids[0].rows[1]
    assert shown[:4] == ["lowest TTS removed", "0.5", accuracy, f"{tokens / 2:.0f}"]
    assert "".join(f"<td>{cell}</td>" for cell in shown) in (out / "report.html").read_text()
    assert any(key.startswith("reprompt/plot") for key in wandb_runs(out)[0]["values"])


def test_problems_are_split_60_10_30():
    splits = split_by_problem([{"question": str(index % 20)} for index in range(40)], (60, 70), seed=0)
    questions = [{item["question"] for item in part} for part in splits.values()]
    assert list(map(len, questions)) == [12, 2, 6]
    assert len(set.union(*questions)) == 20


def test_a_direction_with_too_few_steps_is_refused_and_quantiles_are_the_remedy():
    traces = [scored_trace({f"{index}.": index / 100 for index in range(20)})]
    with pytest.raises(RunError, match=r"0 are high and 1 are low.*steer\.quantile"):
        choose_contrasts(traces, settings_for("model.name=x").steer)
    steer = settings_for("model.name=x", "steer.quantile=0.1", "steer.min_steps=2").steer
    assert choose_contrasts(traces, steer)["tts"] == ([(0, 18), (0, 19)], [(0, 0), (0, 1)])


def test_the_layer_chosen_on_validation_is_reported_beside_the_best_one():
    def row(split, *flips):
        trials = [{"method": "tts", "layer": str(layer), "flipped": flip} for layer, flip in enumerate(flips)]
        case = {"test": "engagement", "trials": trials, "attention": {"unsteered": 1.0, "steered": 1.5}}
        return {"split": split, "cases": [case], "unstable": 0}

    data = tally([row("validation", 1, 0), row("test", 1, 1), row("test", 0, 1)]) | {"traces": {}}
    grid = sections_of([Finding("steer-0", "m", data)])[0].grids[0]
    assert grid.rows == [["TrueThinking", "1", "2/2 = 100 [34, 100]", "0", "1/2 = 50 [9, 91]"]]
    assert grid.caption.endswith("+50%")


def test_steering_runs_on_a_real_model_and_its_directions_transfer(smoke, out, tmp_path, tiny_folder):
    options = [
        *smoke,
        f"traces={write_rows(tmp_path / 't.jsonl', sums(10))}",
        f"model.name={SMALL_MODEL}",
        "task=steer",
        "steer.cases_per_trace=1",
    ]
    file = run_here(*options, "steer.quantile=0.5", "steer.min_steps=6", "steer.layer_stride=15")["directions"]
    vectors = Directions.load(file).vectors
    assert vectors["tts"].shape == (30, 576)
    torch.testing.assert_close(vectors["random"].norm(dim=1), vectors["tts"].norm(dim=1))
    assert summary_of(out, "steer")["traces"] == {"train": 6, "validation": 1, "test": 3}
    assert vectors["tts"].norm(dim=1).min() > 0
    tests = summary_of(out, "steer")["tests"].values()
    drawn = [axes.lines[0].get_xydata().tolist() for axes in write_report(out).sections[0].figure.axes]
    assert sorted(drawn) == sorted(
        [[layer, 100 * test["flips"]["tts"][str(layer)]["test"] / test["cases"]["test"]] for layer in (0, 15)]
        for test in tests
        if test["cases"].get("test")
    )
    shutil.copytree(out, tmp_path / "other", ignore=shutil.ignore_patterns("directions-*", "steer-*", "findings"))
    run_here(
        *options, f"steer.directions={file}", "steer.strength=0", "steer.layer_stride=30", f"out={tmp_path / 'other'}"
    )
    assert not stages(tmp_path / "other", "directions")
    tests = summary_of(tmp_path / "other", "steer")["tests"].values()
    assert {flips for test in tests for flips in test["flips"]["tts"]["0"].values()} == {0}
    with pytest.raises(RunError, match="comes from other weights"):
        run_here(*options, f"steer.directions={file}", f"model.name={tiny_folder}")


def test_statistics_equal_values_worked_out_by_hand():
    first = scored_trace({"Let me check.": 0, " So 1 + 1 = 2.": 0.82})
    second = scored_trace({"Hmm.": 0, " Then 2 + 2 = 4.": 0.004, " Thus done.": 0.42})
    found = statistics([first, second])
    assert found["mean_tts"] == pytest.approx({"value": 1.244 / 5, "low": 0.424 / 3, "high": 0.41})
    assert found["decorative"]["value"] == pytest.approx(0.6)
    assert {index: count for index, count in enumerate(found["histogram"]) if count} == {0: 3, 8: 1, 16: 1}
    assert found["quadrants"] == {"neither": 3, "necessary": 0, "sufficient": 0, "both": 2}
    assert found["by_position"][7:] == [pytest.approx(0.82), pytest.approx(0.42), None]
    counted = {name: tuple(counts.values()) for name, counts in found["types"].items() if counts["steps"]}
    assert counted == {"verification": (1, 1), "restatement": (1, 0), "calculation": (2, 1), "other": (1, 1)}


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        ("She starts with 11 books.", "number"),
        ("Step 2: Ben has $3.50 and 1/2 of a pie.", "number"),
        ("* 3 apples, from 9-5 on 3/4", "number"),
        ("- Apples - the red ones", "other"),
        ("**Step 3:** Add *all* the apples.", "other"),
        ("Let the 2 boxes be full.", "setup"),
        ("That is 11 + 2 books.", "calculation"),
        ("So 16 minus 3 leaves 13.", "calculation"),
        ("We get $2 per egg times 9.", "calculation"),
        ("Subtracting 3 from 16 gives 13.", "calculation"),
        ("Then $x^2 - 1$ is left.", "calculation"),
    ],
)
def test_a_calculation_takes_arithmetic_and_not_only_a_digit(step, kind):
    assert step_type(step) == kind


def test_a_stored_analysis_has_its_step_types_counted_again(out):
    shutil.copytree(ROOT / "tests" / "stored" / "format_1", out)
    run_here("recipe=compare", f"out={out}")
    [finding] = load_findings(out)
    assert finding.data["types"]["calculation"] == {"steps": 4, "decorative": 4}
