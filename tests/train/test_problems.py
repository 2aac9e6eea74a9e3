"""Which problems go where."""

import random
from itertools import product

import pytest

from tests.conftest import read_jsonl
from tests.runs import settings_for, write_rows
from train.data.overlap import Questions, seen_keys, was_seen
from train.data.problems import load_problems
from train.data.word_problems import word_problems
from train.errors import RunError

QUESTION = "Nina's shop sells a lamp for $1,200. She takes 15 dollars off the price. What does the lamp cost now?"
REWORDINGS = {
    "prefix": lambda text: f"Solve the following problem. {text}",
    "numbered": lambda text: f"Question 7: {text}",
    "suffix": lambda text: f"{text} Give only the number.",
    "instruction": lambda text: text + "\nPlease reason step by step, and put your final answer within \\boxed{}.",
    "no question mark": lambda text: text.rstrip("?"),
    "escaped and curly": lambda text: text.replace("$", "\\$").replace("'", "’"),
    "case and spaces": lambda text: "  ".join(text.upper().split()),
}


def sets(file, train, validation, test):
    sizes = [f"data.train_size={train}", f"data.validation_size={validation}", f"data.test_size={test}"]
    problems = load_problems(settings_for("model.name=x", f"data.train={file}", *sizes))
    parts = problems.train, problems.validation["p-validation"], problems.test["p"]
    return [[problem.question for problem in part] for part in parts]


def test_no_size_and_no_added_row_moves_a_problem_to_another_set(tmp_path):
    rows, seen = word_problems(300), [set(), set(), set()]
    for count, *sizes in [*product([300], [5, "null"], [3, 500], [4, "null"]), (120, "null", 500, "null")]:
        file = write_rows(tmp_path / "p.jsonl", random.Random(count).sample(rows, count))
        for all_so_far, part in zip(seen, sets(file, *sizes), strict=True):
            all_so_far.update(part)
    assert sum(map(len, seen)) == len(set().union(*seen)) > 280


def test_a_smaller_set_is_the_start_of_a_larger_one(tmp_path):
    file = write_rows(tmp_path / "p.jsonl", word_problems(300))
    small, large = sets(file, 5, 3, 4), sets(file, 50, 20, 40)
    assert [part[:size] for part, size in zip(large, (5, 3, 4), strict=True)] == small


def test_sources_of_training_problems_take_turns(tmp_path):
    rows = word_problems(40)
    files = [write_rows(tmp_path / f"{name}.jsonl", part) for name, part in (("a", rows[:5]), ("b", rows[5:]))]
    options = [f"data.train=[{files[0]},{files[1]}]", "data.test=sums", "data.train_size=12"]
    first = {row["question"] for row in rows[:5]}
    chosen = load_problems(settings_for("model.name=x", *options)).train
    assert [problem.question in first for problem in chosen] == [True, False] * 5 + [False] * 2


@pytest.mark.parametrize("reword", REWORDINGS.values(), ids=REWORDINGS)
def test_a_reworded_question_is_found_from_either_side(reword):
    for held, asked in ((QUESTION, reword(QUESTION)), (reword(QUESTION), QUESTION)):
        assert asked in Questions([held, *(row["question"] for row in word_problems(50))])
        assert was_seen(asked, seen_keys([held]))


@pytest.mark.parametrize(
    ("held", "asked"),
    [
        (QUESTION, QUESTION.replace("15", "16")),
        (QUESTION, QUESTION.replace("1,200", "1.200")),
        (QUESTION.replace("15", "five"), QUESTION.replace("15", "nine")),
        ("What is 12 + 5?", "What is 12 - 5?"),
        ("小明有3个苹果，又买了5个。他一共有多少个苹果？", "小明有4个苹果，又买了5个。他一共有多少个苹果？"),
    ],
)
def test_questions_that_differ_in_their_numbers_are_different(held, asked):
    assert held in Questions([held])
    assert asked not in Questions([held])
    assert not was_seen(asked, seen_keys([held]))


def test_a_long_instruction_that_all_questions_share_makes_none_alike():
    def asked(question):
        return f"Read the question with care, think about each of the possible answers, and then reply. {question}"

    held = Questions(asked(f"Where do {animal} live?") for animal in ("fish", "owls", "bees", "ants", "moles", "bats"))
    assert asked("Which planet is the largest?") not in held
    assert asked("Where do owls live") in held


@pytest.mark.parametrize("name", ["prefix", "instruction", "no question mark"])
def test_reworded_test_questions_are_left_out_of_training_and_counted(name, tmp_path):
    rows = word_problems(60)
    leaked = [row | {"question": REWORDINGS[name](row["question"])} for row in rows[:20]]
    options = ["model.name=x", f"data.test={write_rows(tmp_path / 'test.jsonl', rows[:20])}", "data.test_size=2"]
    problems = load_problems(
        settings_for(*options, f"data.train={write_rows(tmp_path / 'a.jsonl', leaked + rows[20:])}")
    )
    assert {problem.question for problem in problems.train} == {row["question"] for row in rows[20:]}
    assert problems.left_out["training"] == {"matches a held-out question": 20}
    with pytest.raises(RunError, match="every training problem is also a test problem"):
        load_problems(settings_for(*options, f"data.train={write_rows(tmp_path / 'b.jsonl', leaked)}"))


def test_on_gsm8k_every_rewording_is_found_and_almost_no_training_question(public_data):
    test, train = ([row["question"] for row in read_jsonl(public_data / f"gsm8k_{n}.jsonl")] for n in ("test", "train"))
    held = Questions(test)
    assert all(reword(question) in held for reword in REWORDINGS.values() for question in test[:100])
    assert sum(question in held for question in train[:1000]) <= 1
