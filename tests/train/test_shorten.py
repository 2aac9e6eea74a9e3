"""One command from problems to a decision."""

import json
import random
import re
import shlex

import pytest
from transformers import AutoModelForCausalLM

from tests.runs import rows_of, run_here, settings_for, stages, write_rows
from train.data.problems import load_problems
from train.errors import RunError
from train.pipeline.race import race
from train.reporting.decision import confirm, decide, load_decision
from train.reporting.records import Record, Result, Sample, load_records
from train.store.files import digest

CONDITIONS = {"evaluate.max_tokens": 8192, "evaluate.samples": 1}
# Each arm's loss of accuracy, and its length as a share of base's.
FIELDS = {
    "ours": {
        "no_think": (0.15, 0.2),
        "a": (0.08, 0.3),
        "b": (0.0, 0.45),
        "c": (0.0, 0.6),
        "d": (0.0, 0.8),
        "e": (0.0, 0.9),
    },
    "just outside": {f"arm{n}": (0.021, 0.2 + n / 10) for n in range(6)},
}


def simulate(field, seed, validation=300, test=1300):
    """Returns the decision, and the race's tokens as a share of those of every candidate on every problem."""
    rng, arms = random.Random(seed), {"base": (0.0, 1.0)} | field
    problems = [(rng.random() < 0.8, rng.lognormvariate(7, 0.6)) for _ in range(validation + test)]

    def record(name, benchmark, first, count):
        own, (loss, length), results = random.Random(f"{seed} {name} {first}"), arms[name], {}
        for place, (right, tokens) in enumerate(problems[first : first + count], start=first):
            flips = name != "base" and own.random() < ((0.04 + loss) / 0.8 if right else 0.04 / 0.2)
            results[str(place)] = Result([Sample(tokens * length * own.uniform(0.7, 1.3), right != flips, True)], "1")
        return Record(name, 0.0, 0, benchmark, "m", CONDITIONS, results)

    full = {name: record(name, "b-validation", 0, validation) for name in arms}
    entrants = {name: lambda count, r=full[name]: [r.only(list(r.results)[:count])] for name in field}
    raced, left = race([full["base"]], entrants, 0.02)
    records = [full["base"], *(each[0] for each in raced.values())]
    decision = decide(records, 0.02, records, {raced[name][0].key: why for name, why in left.items()})
    tested = [record(name, "b", validation, test) for name in ("base", decision.chosen) if decision.chosen]
    spent, whole = (sum(s.tokens for r in some for s in r.samples) for some in (records[1:], [full[n] for n in field]))
    return confirm(decision, records + tested, tested), spent / whole


@pytest.mark.slow
def test_an_arm_just_outside_the_tolerance_is_confirmed_in_at_most_5_percent_of_runs():
    decisions = [simulate(FIELDS["just outside"], seed)[0] for seed in range(60)]
    assert sum(bool(decision.chosen) for decision in decisions) > 48  # so the test is what holds it back
    assert sum(decision.confirmed for decision in decisions) <= 3


def test_the_race_mostly_finds_the_right_arm_for_at_most_half_the_tokens():
    decisions, shares = zip(*(simulate(FIELDS["ours"], seed, test=10) for seed in range(40)), strict=True)
    assert sum(decision.chosen == "b" for decision in decisions) >= 30
    assert sum(shares) / len(shares) <= 0.5


@pytest.fixture
def shorten(smoke, thinker, tmp_path, scripted):
    rows = [{"question": f"Add {n} and {3 * n}.", "answer": 4 * n, "level": n % 2} for n in range(400)]
    data = [f"data.train={write_rows(tmp_path / 'own.jsonl', rows)}", "data.validation_size=40", "data.test_size=20"]
    job = [*smoke, "task=shorten", "traces=null", f"model.name={thinker}", "sft.steps=1", "evaluate.max_tokens=200"]
    return [*job, *data, "shorten.candidates=['decode=no_think','method=random rate=0.5']"]


def test_where_thinking_off_is_enough_it_says_so_and_no_other_arm_sees_the_test(shorten, out, caplog):
    told = run_here(*shorten)
    decision = json.loads((out / "decision.json").read_text())
    assert (decision["chosen"], decision["confirmed"], len(decision["candidates"])) == ("no_think", False, 2)
    assert told["decode with"] == "decode=no_think"
    assert {r.method for r in load_records(out) if r.benchmark == "own"} == {"base", "no_think"}
    assert caplog.text.index("20 test problems resolve about") < caplog.text.index("rows to compute")


def test_every_default_candidate_runs_or_says_why_not(shorten, out):
    run_here(*shorten[:-1], "data.train_size=2", "data.validation_size=2", "evaluate.max_tokens=600")
    candidates = load_decision(out).candidates
    assert len(candidates) == 7 and all(candidate.keys or candidate.left for candidate in candidates)
    assert {"no_think", "budget", "early_exit", "st_icl"} <= {record.method for record in load_records(out)}


def test_a_trained_winner_is_shipped_and_the_settling_command_pays_only_for_new_problems(
    shorten, out, scripted, thinker
):
    scripted.text = lambda *asked: "So 1." if asked[1].rstrip().endswith("</think>") else scripted.usual(*asked)
    told = run_here(*shorten, "shorten.tolerance=0.1")
    decision = load_decision(out)
    assert (decision.chosen, decision.confirmed) == ("random 0.5", False)
    assert "after 32 problems it was clearly outside" in next(
        c.left for c in decision.candidates if c.name == "no_think"
    )
    assert "not confirmed" in (told["adapter"] / "README.md").read_text()
    loaded = eval(told["load it"], {name: __import__(name) for name in ("peft", "transformers")})
    assert type(loaded.base_model.model) is type(AutoModelForCausalLM.from_pretrained(thinker))

    scripted.asked.clear()
    run_here(*shorten, "shorten.tolerance=0.1", *decision.settle.split()[2:])
    settled = load_decision(out)
    assert settled.confirmed and settled.earlier_choices == 0
    assert len(scripted.asked) == 3 * (settled.test.n - 20) and len(stages(out, "sft")) == 1


def test_where_nothing_qualifies_the_test_stays_unseen_and_what_cannot_be_built_says_why(
    shorten, out, scripted, tiny_folder
):
    scripted.text = lambda question, prompt, tuned: "So 1." if tuned else scripted.usual(question, prompt, tuned)
    run_here(
        *shorten,
        f"model.name={tiny_folder}",
        "shorten.candidates=['decode=no_think','method=random','method=tts_core']",
    )
    decision = load_decision(out)
    reasons = " | ".join(candidate.left for candidate in decision.candidates)
    assert decision.chosen is None and "The nearest is random 0.5" in decision.sentences()[1]
    assert "no thinking to switch off" in reasons and "never settled" in reasons
    assert str(out) not in reasons  # cards and W&B get them
    assert {record.benchmark for record in load_records(out)} == {"own-validation"}
    judged, *unbuilt = decision.sentences()[-3:]
    assert "Judged from 1 arm on" in judged and "never settled" in " ".join(unbuilt)


def test_a_given_adapter_is_not_judged_on_what_it_trained_on(shorten, out, tmp_path):
    trained = run_here(
        *shorten,
        "task=train",
        "method=random",
        "data.test=sums",
        "data.train_size=60",
        "sft.examples=null",
        "data.test_size=1",
        f"out={tmp_path / 'first'}",
    )
    run_here(*shorten, f"shorten.candidates=['model.adapter={trained['adapter']}']", "data.test_size=null")
    seen = {digest(row["question"]) for row in rows_of(tmp_path / "first", "dataset")}
    assert len(seen) == 60 and all(seen.isdisjoint(record.results) for record in load_records(out))


def test_an_arm_that_the_test_rules_out_is_not_shipped_and_a_smaller_test_does_not_save_it(shorten, out, scripted):
    job = [*shorten, "shorten.candidates=['decode=no_think']", "shorten.tolerance=0.1", "data.test_size=140"]
    late = {problem.question for problem in load_problems(settings_for(*job)).test["own"][70:]}
    scripted.text = lambda *asked: "So 1." if asked[0] in late and "</think>" in asked[1] else scripted.usual(*asked)
    for size in (140, 70):
        assert "decode with" not in run_here(*job, f"data.test_size={size}")
        decision = load_decision(out)
        assert (decision.test.n, decision.confirmed) == (140, False) and "Do not use" in decision.sentences()[0]


def test_where_the_file_is_too_small_a_file_of_new_problems_settles_it_with_the_same_adapter(shorten, out, tmp_path):
    job = [*shorten, "shorten.candidates=['method=random']", "data.test_size=null"]
    run_here(*job)
    more, _, advice = load_decision(out).settle.partition("#")
    count = int(re.sub(r"\D", "", advice))
    rows = [{"question": f"Total {n} and 7.", "answer": n + 7} for n in range(count)]
    run_here(*job, *shlex.split(more.replace("MORE", str(write_rows(tmp_path / "more.jsonl", rows))))[2:])
    assert load_decision(out).confirmed and len(stages(out, "sft")) == 1


def test_where_only_capped_responses_rule_an_arm_out_a_higher_cap_is_offered(shorten, out, scripted):
    scripted.text = lambda *asked: "Hmm. " * 99 if "0 and" in asked[0] else scripted.usual(*asked)
    run_here(*shorten, "shorten.candidates=['decode=no_think']", "shorten.max_tokens=200")
    assert load_decision(out).settle.endswith("evaluate.max_tokens=400") and not load_decision(out).chosen


def test_the_cap_rises_until_base_finishes_and_no_further_than_its_limit(shorten, out, tmp_path):
    for folder, limit, cap in ((out, 1000, 80), (tmp_path / "low", 30, 30)):
        only = "shorten.candidates=['decode=no_think']"
        run_here(*shorten, only, "evaluate.max_tokens=20", f"shorten.max_tokens={limit}", f"out={folder}")
        assert {record.conditions["evaluate.max_tokens"] for record in load_records(folder)} == {cap}


def test_a_dry_run_says_what_would_be_tried_and_afterwards_that_all_is_stored(shorten, out, scripted):
    plan = run_here(*shorten, "dry_run=true")["plan"]
    assert "Candidates: decode=no_think; method=random rate=0.5" in plan and "2 points needs about 1,300" in plan
    assert "cached" not in run_here(*shorten, "dry_run=true", "evaluate.max_tokens=80", "shorten.max_tokens=80")["plan"]
    assert scripted.asked == [] and not (out / "decision.json").exists()
    run_here(*shorten)
    assert "At most 0 tokens would be generated" in run_here(*shorten, "dry_run=true")["plan"]


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [
        ("decode=absent", "number 1"),
        ("rate=0.3", "must name a method"),
        ("decode=concise model.system=x", "all share"),
        ("method=random max_traces=2", "`max_traces`, which all"),
        ("method=random match=tts", "`match`, which all"),
        ("decode=concise name=base", "untuned model's"),
        ("method=tts +score.perturber.request.user=x", "published"),
    ],
)
def test_a_bad_candidate_is_refused_before_any_work(candidate, cause, shorten, scripted):
    with pytest.raises(RunError, match=cause):
        run_here(*shorten, f"shorten.candidates=['{candidate}']")
    assert scripted.asked == []
