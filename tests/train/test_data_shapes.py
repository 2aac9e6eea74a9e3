"""The shapes that public data sets come in. All rows here are model-written."""

import gzip
import json
import logging
import random
import re
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from tests.train.reading import read, read_traces, reader
from train.errors import RunError

FILES = Path(__file__).parent.parent / "cases" / "files"
CASES = [json.loads(line) for line in (FILES / "expected.jsonl").read_text().splitlines()]
ASK = "Answer with the letter of the best choice."
PETS = ["cat", "dog", "eel"]
ASKED = f"Which barks?\nA. cat\nB. dog\nC. eel\n{ASK}"


def golds(*rows, **options):
    return [row["gold"] for row in read(*rows, **options)]


def option_at(row):
    return re.search(rf"^{row['gold']}\. (.*)$", row["question"], re.MULTILINE)[1]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_a_public_shape_reads_with_no_setting(case):
    rows = read_traces(FILES / case["file"])
    assert len(rows) == case["rows"]
    assert all(text in rows[0]["question"] for text in case["question_contains"])
    assert case.get("response_contains", "\\boxed") in rows[0]["response"]
    assert rows[0]["gold"] == case["gold"] if case["gold"] else option_at(rows[0]) == "It doubles"


@pytest.mark.parametrize(
    "options",
    [
        {"choices": PETS},
        {"options": ["(A) cat", "(B) dog", "(C) eel"]},
        {"options": {"c": "eel", "a": "cat", "b": "dog"}},
        {"options": "a ) cat , b ) dog , c ) eel"},
        {"options": "A. cat\nB. dog\nC. eel"},
        {"options": "cat | dog | eel"},
        {"choices": str(PETS)},
        {"choices": {"text": PETS, "label": ["A", "B", "C"]}},
        {"choices": [{"text": pet} for pet in PETS]},
        {"Option A": "cat", "Option B": "dog", "Option C": "eel", "Option D": ""},
        {"opa": "cat", "opb": "dog", "opc": "eel"},
        {"choice_1": "cat", "choice_2": "dog", "choice_3": "eel"},
    ],
    ids=str,
)
@pytest.mark.parametrize("gold", ["B", "(b)", "dog", "B. dog", "Dogs bark. The answer is (B)."])
def test_options_in_any_layout_give_one_question_and_one_letter(options, gold):
    assert read({"question": "Which barks?", "answer": gold} | options) == [{"question": ASKED, "gold": "B"}]


@pytest.mark.parametrize(
    ("answers", "letters"),
    [([0, 2], "AC"), ([1, 3], "AC"), (["1", "3"], "AC"), (["0", "1.0"], "AB"), ([[0], [1]], "AB"), ([1, 2], "BC")],
)
def test_the_whole_column_shows_where_positions_start(answers, letters):
    assert golds(*({"question": "q", "choices": PETS, "label": answer} for answer in answers)) == list(letters)


def test_a_number_among_numeric_options_is_a_position_or_a_text_as_its_column_shows():
    rows = [{"question": "q", "choices": ["2", "3", "7", "1"]}] * 2
    assert golds(rows[0] | {"answer": 2}, rows[1] | {"answer": 0}) == ["C", "A"]
    assert golds(rows[0] | {"answer": 2}, rows[1] | {"answer": 7}) == ["A", "C"]
    with pytest.raises(RunError, match="texts or as positions from 0 or as positions from 1; write them as letters"):
        read(rows[0] | {"answer": "2"})


def test_shuffled_options_keep_the_right_one_and_favour_no_letter():
    rng = random.Random(0)
    texts = [[str(number) for number in rng.sample(range(6), 4)] for _ in range(200)]
    rows = [
        {"question": f"q{n}", "correct_answer": right, "distractor1": a, "distractor2": b, "distractor3": c}
        for n, (right, a, b, c) in enumerate(texts)
    ]
    asked = read(*rows)
    assert list(map(option_at, asked)) == [options[0] for options in texts]
    assert sorted(counts := Counter(row["gold"] for row in asked)) == list("ABCD") and min(counts.values()) > 30
    assert read(*reversed(rows)) == asked[::-1]


def test_a_response_to_shuffled_options_counts_by_its_text_and_never_by_its_letter():
    row = {"question": "Which barks?", "correct_answer": "dog", "incorrect_answers": ["cat", "eel"]}
    assert read(row | {"response": "\\boxed{dog}"}, responses=True)[0]["gold_text"] == "dog"
    with pytest.raises(RunError, match="order in which it saw the options is unknown"):
        read(row | {"response": "\\boxed{A}"}, responses=True)
    shown = row | {"question": "Which barks? (A) eel (B) cat (C) dog", "response": "\\boxed{C}"}
    assert golds(shown, responses=True) == ["C"]


def test_options_that_the_question_lists_are_not_listed_again():
    question = "Which barks?\nA) cat\nB) dog\nC) eel\nThink first."
    assert read({"question": question, "options": PETS, "answer": "B"}) == [{"question": question, "gold": "B"}]


@pytest.mark.parametrize(
    "others",
    [{"a": 3, "b": 4}, {"options": {"seed": 1}}, {"answer_1": "7", "answer_2": "8"}, {"wrong_answer": "8"}],
    ids=str,
)
def test_columns_that_only_look_like_options_are_ignored(others):
    assert read({"question": "3 + 4?", "answer": 7} | others) == [{"question": "3 + 4?", "gold": "7"}]


def test_a_letter_is_refused_as_the_gold_of_a_question_that_shows_no_choices():
    row = {"question": "A dog does what?", "picks": PETS, "answer": "A"}
    with pytest.raises(RunError, match=r"line 1: the answer is the letter A, .* set data.columns.choices"):
        read(row)
    assert option_at(read(row, choices="picks")[0]) == "cat"
    assert golds(row, choices="none") == ["A"]
    assert golds({"question": "Which is nearer, $A$ or $B$?", "answer": "B"}) == ["B"]
    assert golds({"question": "Root of -1?", "answer": "i"}, {"question": "1?", "answer": "1"}) == ["i", "1"]


def test_positions_beside_options_of_an_unknown_name_are_refused():
    rows = [{"question": "Which barks?", "picks": PETS, "answer": answer} for answer in (0, 1)]
    with pytest.raises(RunError, match=r"data\.columns\.choices=picks"):
        read(*rows)
    assert golds(*rows, choices="picks") == ["A", "B"]


@pytest.mark.parametrize(
    ("cell", "gold"),
    [
        ("2 + 2 = 4 apples.\nThe answer is: 4", "4"),
        ("So the answer is $\\frac{1}{2}$.", "\\frac{1}{2}"),
        ("Final Answer: The final answer is $(3, 4)$. I hope it is correct.", "(3, 4)"),
        ("It lies on the Seine.\n\n**Answer:** Paris", "Paris"),
        ("#### Step 1\nAdd 1.5 and 2. Therefore, the answer is 3.5 miles in all.", "3.5"),
        ("It starts at 3. The answer is 3:15.", "3:15"),
        ("Add them. <answer>12</answer>", "12"),
        ("So the answer is $\\$18.90$.", "\\$18.90"),
        ("The answer is: 5.4 \\text{ cents}", "5.4 \\text{ cents}"),
        ("The answer is 5 and 7.", "5, 7"),
        ("The answer is 5 million.", "5 million"),
        (["7", "7"], "7, 7"),
        (["1/2", 0.5], "1/2"),
        (["[1, 2]", [1, 2]], "[1, 2]"),
        ("She makes 9 * 2 = 18 a day.\nA: 18", "18"),
        (["Paris", "Paris"], "Paris"),
        ("['7']", "7"),
        ("[2, 5]", "[2, 5]"),
        ("９", "9"),
        ("# 18", "18"),
        ("f(x) = 2x for all real x", "f(x) = 2x for all real x"),
    ],
)
def test_the_gold_is_taken_out_of_a_solution(cell, gold):
    assert golds({"question": "q", "solution": cell}) == [gold]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"answer": "She has 3 + 4 = 7 apples left"}, "holds a text with no"),
        ({"answer": ["Paris", "City of Light"]}, "alternatives or parts"),
        ({"answer": {"value": "7", "aliases": []}}, "as in answer.value"),
        ({"answer": "D", "choices": PETS}, "'D' is not one of the options"),
        ({"answer": "A", "choices": "['cat' 'dog']"}, "no list of options"),
        ({"answer": "7", "Answer": "8"}, "'answer' and 'Answer' differ"),
        ({"answer": "NaN"}, "missing value"),
        ({"correct": True}, "no answer column"),
    ],
    ids=str,
)
def test_an_unclear_gold_is_refused_by_its_cause(row, cause):
    with pytest.raises(RunError, match=cause):
        read({"question": "q"} | row)


def test_one_of_two_spellings_can_be_chosen():
    row = {"question": "q", "answer": "7", "Answer": "8", "id": 1, "ID": 2}
    assert golds(row, answer="answer") + golds(row, answer="Answer") == ["7", "8"]


def test_a_context_goes_before_the_question_once_and_a_level_is_the_group():
    row = {"context": "Bo has 3.", "question": "How many?", "answer": 3, "level": 2, "topic": "counting"}
    assert read(row) == [{"question": "Bo has 3.\n\nHow many?", "gold": "3", "group": "2"}]
    assert read(row | {"question": "Bo has 3. How many?"})[0]["question"] == "Bo has 3. How many?"
    assert read(row, context="none", group="topic") == [{"question": "How many?", "gold": "3", "group": "counting"}]
    nested = row | {"context": {"texts": ["One.", "Two."], "leak": "3"}}
    assert read(nested, context="context.texts")[0]["question"] == "One.\n\nTwo.\n\nHow many?"


def test_a_run_says_which_columns_it_used_and_which_it_ignored(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("train"), "propagate", True)
    with caplog.at_level(logging.INFO, "train"):
        read_traces(FILES / "reward_model.jsonl")
    assert [message.partition(": ")[2] for message in caplog.messages] == [
        "question from prompt.user, response from responses, answer from reward_model.ground_truth; "
        "ignored data_source, ability, reward_model.style, extra_info"
    ]


def turns(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": content} for n, content in enumerate(contents)]


THOUGHT = "<think>\nHmm.\n</think>\n\n7"


@pytest.mark.parametrize(
    "row",
    [
        {"messages": turns("q", [{"type": "thinking", "thinking": "Hmm."}, {"type": "text", "text": "7"}])},
        {"messages": [*turns("q"), {"role": "assistant", "content": "7", "reasoning_content": "Hmm."}]},
        {"messages": turns("q"), "output": THOUGHT},
        {"messages": json.dumps(turns("q", THOUGHT))},
        {"prompt": turns("q"), "completion": [{"role": "assistant", "content": THOUGHT}]},
        {"doc": {"question": "q"}, "resps": [[THOUGHT]]},
        {"question": "q", "choices": [{"message": {"content": "7", "reasoning": "Hmm."}, "finish_reason": "stop"}]},
    ],
)
def test_chats_and_dumps_give_the_same_trace(row):
    assert read(row | {"answer": 7}, responses=True) == [
        {"question": "q", "gold": "7", "response": THOUGHT, "finished": True}
    ]


def test_a_question_with_a_picture_is_refused():
    with pytest.raises(RunError, match="part of type image"):
        read({"messages": turns([{"type": "image"}, {"type": "text", "text": "q"}]), "answer": 7})


def test_each_generation_keeps_its_own_finish_reason():
    row = {"problem": "q", "answer": 7, "generations": ["7", "So"], "finish_reasons": ["stop", "length"]}
    traces = read(row, responses=True)
    assert [(trace["response"], trace["finished"]) for trace in traces] == [("7", True), ("So", False)]
    with pytest.raises(RunError, match="3 responses, but 2 entries in column finish_reasons"):
        read(row | {"generations": ["1", "2", "3"]}, responses=True)


def test_traces_need_no_gold_where_only_scores_are_wanted():
    rows = [{"question": "q", "response": "r"}, {"question": "q", "response": "r", "answer": 7}]
    assert golds(rows[0], responses=True, needs_gold=False) == [""]
    assert golds(*rows, responses=True, needs_gold=False) == ["", "7"]
    with pytest.raises(RunError, match="no answer column"):
        read(rows[0], responses=True)


def test_exemplars_in_st_icls_layout_have_their_solutions_as_responses(tmp_path):
    solutions = ["Bo has 4 + 8 = 12 buns.\n\nThe answer is 12.", "Bo has 30 - 21 = 9 minutes to get there."]
    rows = [{"dataset": "gsm8k", "question": "How many?", "solution": solution} for solution in solutions]
    (tmp_path / "few-shot.json").write_text(json.dumps(rows, indent=4))
    traces = read_traces(tmp_path / "few-shot.json")
    assert [(trace["response"], trace["gold"]) for trace in traces] == [(solutions[0], "12"), (solutions[1], "")]
    with pytest.raises(RunError, match=r"data\.columns\.response=attempt"):
        read(rows[0] | {"attempt": "I think that it is 11."}, responses=True)


def test_rows_of_any_shape_are_read_or_refused_but_never_crash():
    rng = random.Random(0)
    columns = ["question", "answer", "choices", "options", "messages", "responses", "context", "level", "a", "b"]
    names = [*columns, "role", "content", "type", "text", "label"]
    leaves = [None, "", "A", "user", "text", "a) x b) y", "[1]", "{}", 0, 1, 2.5, True, b"x", float("nan")]

    def value(depth):
        items = [value(depth - 1) for _ in range(rng.randint(0, 3) if depth else 0)]
        return rng.choice([*rng.choices(leaves, k=2), items, dict(zip(rng.sample(names, 3), items, strict=False))])

    outcomes = Counter()
    for _ in range(400):
        usual = {"question": "q", "answer": "1", "response": "r"}
        try:
            rows = read(usual | {name: value(3) for name in rng.sample(columns, 2)}, responses=True)
            outcomes["read"] += 1
            assert all(row["question"] and row["gold"] and isinstance(row["response"], str) for row in rows)
        except RunError:
            outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 40


ROWS = [{"question": f"q{n}", "answer": str(n)} for n in range(4)]


def from_path(name, split="train"):
    read = reader().problems("data.train", str(name), split)
    return read.label, [{"question": row.question, "answer": row.gold} for row in read.rows]


def test_compressed_files_and_globs(tmp_path):
    for shard in (1, 0):
        text = "".join(json.dumps(row) + "\n" for row in ROWS[2 * shard :][:2])
        (tmp_path / f"train-0{shard}.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    assert from_path(tmp_path / "train-00.jsonl.gz") == ("train-00", ROWS[:2])
    assert from_path(tmp_path / "*.gz") == ("train", ROWS)
    (tmp_path / "train-02.jsonl.gz").write_bytes(gzip.compress(text.encode())[:-9])
    for name, cause in [("*.gz", "cannot read .*train-02"), ("*.csv", "no file matches"), ("", "name its files")]:
        with pytest.raises(RunError, match=cause):
            from_path(tmp_path / name)


def test_folders_written_by_save_to_disk(tmp_path):
    from datasets import Dataset, DatasetDict

    DatasetDict(train=Dataset.from_list(ROWS[:3]), dev=Dataset.from_list(ROWS[3:])).save_to_disk(tmp_path / "sums")
    assert from_path(tmp_path / "sums") == ("sums", ROWS[:3])
    assert from_path(tmp_path / "sums:dev", "test") == ("sums:dev", ROWS[3:])
    assert from_path(tmp_path / "sums" / "dev", "test") == ("dev", ROWS[3:])
    with pytest.raises(RunError, match=r"has no split test; write .*sums:train or .*sums:dev"):
        from_path(tmp_path / "sums", "test")


@pytest.mark.parametrize(
    "whole",
    [
        {"version": 1, "authors": [{"name": "x"}], "items": ROWS},
        {"test": ROWS[:1], "train": ROWS},
        {f"id{n}": row for n, row in enumerate(ROWS)},
        json.loads(pd.DataFrame(ROWS).to_json()),
        pd.DataFrame(ROWS).to_dict("list"),
    ],
)
def test_rows_inside_one_json_object(whole, tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps(whole))
    assert from_path(tmp_path / "rows.json") == ("rows", ROWS)


def test_a_fault_in_a_json_array_is_placed_by_its_line(tmp_path):
    text = json.dumps({"data": [*ROWS, {"question": "bad", "answer": ""}]}, indent=1)
    (tmp_path / "rows.json").write_text(text)
    opening_brace = text.splitlines().index('   "question": "bad",')
    with pytest.raises(RunError, match=f"line {opening_brace}: the answer"):
        from_path(tmp_path / "rows.json")
