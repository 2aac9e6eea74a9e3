"""Files that the first release read rightly, with the values that it gave."""

import json

import pytest

from tests.train.reading import reader, shown
from train.errors import RunError


def read(path, text, responses=False, **columns):
    path.write_text(text)
    own = reader(**columns)
    rows = (own.traces("traces", str(path)) if responses else own.problems("data.train", str(path), "train")).rows
    own.check_all_matched()
    return shown(rows)


def chat(question, response, **more):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": response, **more}]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("order", [1, -1])
def test_chats_and_plain_rows_share_a_file(order, tmp_path):
    rows = [
        {"question": "q0", "response": "r0", "reasoning_content": "t0", "answer": 0},
        {"messages": chat("q1", "r1", reasoning_content="t1"), "answer": 1},
        {"prompt": chat("q2", "")[:1], "completion": chat("", "r2", reasoning_content="t2")[1:], "answer": 2},
        {"question": "q3", "messages": chat("Solve q3", "r3"), "reasoning_content": "t3", "answer": 3},
    ]
    expected = [
        {"question": f"q{n}", "gold": str(n), "response": f"<think>\nt{n}\n</think>\n\nr{n}", "finished": True}
        for n in range(4)
    ]
    assert read(tmp_path / "a.jsonl", lines(rows[::order]), responses=True) == expected[::order]


def test_a_reference_chat_does_not_stand_in_for_an_empty_response(tmp_path):
    rows = [
        {"question": "q", "response": text, "messages": chat("q", "ideal"), "answer": 1} for text in ("r", "", None)
    ]
    assert [row["response"] for row in read(tmp_path / "a.jsonl", lines(rows), responses=True)] == ["r", "", ""]


def test_a_turns_reasoning_can_be_chosen_by_its_name(tmp_path):
    rows = lines([{"messages": chat("q", "r", reasoning_content="t"), "answer": 1}])
    [row] = read(tmp_path / "a.jsonl", rows, responses=True, reasoning="reasoning_content")
    assert row["response"] == "<think>\nt\n</think>\n\nr"


@pytest.mark.parametrize(
    ("body", "golds"),
    [
        ("Which one?,(4)\nAnd now?,(2)", ["(4)", "(2)"]),
        ("Which one?,(4)\nSum?,5\nLoss?,-3", ["(4)", "5", "-3"]),
        ("Pick: 1. cat 2. dog 3. eel 4. hen,(4)\nSum?,5", ["(4)", "5"]),
        ("Which one?,\\boxed{(4)}\nSum?,5", ["(4)", "5"]),
        ("The charge of an oxide ion?,2-\nSum?,5", ["2-", "5"]),
        ("What is 0/0 in JavaScript?,NaN", ["NaN"]),
        ("Say N/A if it has no root.,N/A", ["N/A"]),
        ("What does it return?,#### null", ["null"]),
        ("What does Excel show for 1/0?,#DIV/0!\nWhich Excel formula adds?,=SUM(A1:A2)", ["#DIV/0!", "=SUM(A1:A2)"]),
        ("What date follows the first of January?,2-Jan", ["2-Jan"]),
        ("Give it in scientific notation.,1.25E+11", ["1.25E+11"]),
    ],
)
def test_a_gold_that_only_looks_damaged_is_read_as_written(body, golds, tmp_path):
    assert [row["gold"] for row in read(tmp_path / "a.csv", f"question,answer\n{body}\n")] == golds


def test_an_accountants_column_is_still_refused(tmp_path):
    with pytest.raises(RunError, match=r"line 3: the answer \(4\) may be negative"):
        read(tmp_path / "a.csv", "question,answer\nProfit in May?,5\nAnd in June?,(4)\n")
