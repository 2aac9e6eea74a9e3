import csv
import io
import json

import pandas as pd
import pytest

from tests.runs import settings_for, write_rows
from tests.train.reading import read_traces
from train.data.problems import load_problems
from train.errors import RunError

ROWS = [
    {"question": "Zoë has 12; how many, 多少?", "answer": "025", "response": "First line.\nSo 25."},
    {"question": 'Is "NA" a number?', "answer": "7", "response": "It is 7."},
    {"question": "A long one?", "answer": "123456789012345678901234567890", "response": "No."},
]
CLEAN = [(row["question"], row["answer"], row["response"]) for row in ROWS]


def lines(rows, end="\n"):
    return "".join(json.dumps(row, ensure_ascii=False) + end for row in rows)


def table(delimiter=",", header=("question", "answer", "response")):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([header, *CLEAN])
    return text.getvalue()


def chat(row):
    turns = [("system", "Help."), ("user", row["question"]), ("assistant", row["response"])]
    return {"messages": [{"role": role, "content": text} for role, text in turns], "answer": row["answer"]}


SAVED = {
    "bom.jsonl": "\ufeff" + lines(ROWS, "\r\n"),
    "blank.jsonl": "\n" + lines([{}, *ROWS, {"question": ""}], "\n\n"),
    "array.json": json.dumps(ROWS, indent=2),
    "lines.json": lines(ROWS).rstrip(),
    "numbers.jsonl": lines([ROWS[0], ROWS[1] | {"answer": 7.0}, ROWS[2] | {"answer": int(ROWS[2]["answer"])}]),
    "messages.jsonl": lines(map(chat, ROWS)),
    "excel.csv": "\ufeff" + table().replace("line.\n", "line.\r\n") + ",,\r\n\r\n",
    "semicolons.CSV": table(";", ("Question ", "ANSWER", "Response")),
    "tabs.tsv": table("\t"),
}


def read(path):
    return [(row["question"], row["gold"], row["response"]) for row in read_traces(path)]


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(name, tmp_path):
    (tmp_path / name).write_bytes(SAVED[name].encode())
    assert read(tmp_path / name) == CLEAN


def test_a_spreadsheets_thousands_spaces_are_removed(tmp_path):
    (tmp_path / "french.csv").write_bytes("question;answer;response\nq;1\xa0197;r\n".encode())
    assert read(tmp_path / "french.csv") == [("q", "1197", "r")]


def test_an_evaluation_dump_is_graded_against_its_ground_truth(tmp_path):
    row = {"instruction": "Add.", "input": "3 and 4", "answer": 8, "ground_truth": 7, "output": "8", "finished": 0}
    [trace] = read_traces(write_rows(tmp_path / "dump.jsonl", [row]))
    assert trace == {"question": "Add. 3 and 4", "gold": "7", "response": "8", "finished": False}


def test_hub_presets_ask_for_the_right_splits_and_count_rows_that_have_no_answer(monkeypatch, caplog):
    from datasets import Dataset

    asked = []

    def load_dataset(*names, split):
        asked.append((*names, split))
        boxes = ["", *range(39)]
        return Dataset.from_list(
            [{"problem": f"{asked[-1]} {box}", "solution": f"So \\boxed{{{box}}}."} for box in boxes]
        )

    monkeypatch.setattr("datasets.load_dataset", load_dataset)
    assert len(load_problems(settings_for("recipe=paper")).train) == 39
    assert asked[1:] == [("HuggingFaceH4/MATH-500", "test"), ("openai/gsm8k", "main", "test")]
    assert "left out 1 of 40 rows (no usable answer): row 1" in caplog.text
    assert list(load_problems(settings_for("recipe=paper", "data=aime")).test) == ["aime"]


def test_parquet_reads_the_same(tmp_path):
    pd.DataFrame(ROWS).to_parquet(tmp_path / "rows.parquet")
    assert read(tmp_path / "rows.parquet") == CLEAN


def test_reasoning_in_its_own_field_becomes_a_think_block(tmp_path):
    row = {"question": "q", "answer": 2, "reasoning_content": "1 + 1 = 2.", "response": "It is 2."}
    assert read(write_rows(tmp_path / "r.jsonl", [row]))[0][2] == "<think>\n1 + 1 = 2.\n</think>\n\nIt is 2."


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("torn.jsonl", lines(ROWS).encode()[:-9], "line 3"),
        ("wide.jsonl", lines(ROWS).encode("utf-16"), "not UTF-8"),
        ("gap.jsonl", lines([ROWS[0], ROWS[1] | {"answer": None}]).encode(), "line 2: the answer"),
        ("other.csv", table(header=("frage", "answer", "response")).encode(), "set data.columns.question"),
        ("twice.csv", table(header=("question", "answer", "answer")).encode(), "two columns"),
        ("german.csv", b"question;answer;response\nHalf of 5?;2,5;x\n", "line 2: the answer 2,5 may have a decimal"),
        ("points.csv", b"question;answer;response\nTen hundreds?;1.000;x\n", "thousands or decimals"),
        ("empty.jsonl", b"", "no rows"),
        ("rows.pkl", b"x", "must end in"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(RunError, match=cause) as refusal:
        read(tmp_path / name)
    assert name in str(refusal.value)


def test_choices_are_written_into_the_question(tmp_path):
    choices = [{"label": "A", "text": "pond"}, {"label": "B", "text": "tree"}]
    row = {"question": {"stem": "Where do fish live?", "choices": choices}, "answerKey": "A", "response": "A"}
    [(question, gold, _)] = read(write_rows(tmp_path / "c.jsonl", [row]))
    assert (question.splitlines()[:3], gold) == (["Where do fish live?", "A. pond", "B. tree"], "A")


@pytest.mark.slow
def test_every_public_file_loads_with_no_setting(public_data):
    for file in [*public_data.glob("*.json*")]:
        problems = load_problems(settings_for("recipe=score", "model.name=x", f"data.train={file}"))
        assert len(problems.train) == 100
        assert all(0 < len(row.gold) < 100 for row in problems.train)
    for file in public_data.glob("traces/*"):
        assert len(read(file)) == len(file.read_bytes().splitlines())
