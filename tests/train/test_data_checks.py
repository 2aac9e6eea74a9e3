"""What is refused rather than guessed, and what is left out and counted. All rows here are model-written."""

import datetime
import json
import re
import shlex
from dataclasses import asdict

import pytest

from tests.runs import settings_for
from tests.train.reading import read, read_traces, reader, reading
from train.data.layouts import KNOWN_LAYOUTS, known_layout
from train.errors import RunError
from train.rows import Trace
from tts import is_correct


def work(number):
    return f"We add the two numbers up. The answer is \\boxed{{{number}}}."


def rows(count=4, **columns):
    """Questions whose gold is their number, with a cell from each function in `columns`."""
    return [{"question": f"q{n}"} | {name: cell(n) for name, cell in columns.items()} for n in range(count)]


def off_by_one(n):
    return n + n % 2


def attempt(n):
    return work(off_by_one(n))


@pytest.mark.parametrize("known", KNOWN_LAYOUTS, ids=lambda known: known.name)
def test_no_layout_hides_another(known):
    assert known_layout(known.columns | {"id"}) == known


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({"answer": off_by_one, "target": str, "response": attempt}, {"answer": "target"}),
        ({"answer": off_by_one, "true_answer": str, "response": attempt}, {"answer": "true_answer"}),
        ({"label": str, "solution": attempt}, {"answer": "label"}),
        ({"answer": str, "output": work, "generation": attempt}, {"response": "generation"}),
        ({"answer": str, "output": work, "prediction": attempt}, {"response": "prediction"}),
        ({"answer": str, "solution": work, "llama_solution": attempt}, {"response": "llama_solution"}),
        ({"answer": off_by_one, "solution": work, "response": attempt}, {"answer": "solution"}),
        ({"truth": str, "solution": attempt, "pred": off_by_one}, {"answer": "truth"}),
        ({"wert": str, "text": attempt}, {"answer": "wert", "response": "text"}),
    ],
    ids=lambda value: ",".join(value),
)
def test_a_source_that_reads_two_ways_is_refused_with_settings_that_read_it_right(columns, settings):
    with pytest.raises(RunError) as refusal:
        read(*rows(**columns), responses=True)
    assert set(settings.items()) <= set(re.findall(r"data\.columns\.(\w+)=(\S+)  '", str(refusal.value)))
    traces = read(*rows(**columns), responses=True, **settings)
    assert [(trace["gold"], trace["response"]) for trace in traces] == [(str(n), attempt(n)) for n in range(4)]


@pytest.mark.parametrize("name", ["答案", "Lösung (final)", "1", "it's", "7b.value"])
def test_an_offered_setting_can_be_pasted_whatever_the_name(name):
    with pytest.raises(RunError) as refusal:
        read({"question": "q", name: 7})
    setting = shlex.split(str(refusal.value).splitlines()[1])[0]
    chosen = settings_for("model.name=x", setting).data.columns.answer
    assert read({"question": "q", name: 7}, answer=chosen)[0]["gold"] == "7"


def test_reasoning_under_an_unknown_name_is_not_dropped_unasked():
    source = rows(answer=str, response=work, r1_thoughts=lambda n: "Let me think this through.")
    with pytest.raises(RunError, match=r"reasoning=r1_thoughts .*\n  data.columns.reasoning=none"):
        read(*source, responses=True)
    assert read(*source, responses=True, reasoning="r1_thoughts")[0]["response"].startswith("<think>\nLet me")


@pytest.mark.parametrize(
    ("cells", "name"), [({"table": "x | 3"}, "table"), ({"context": {"t": ["x | 3"]}}, "context.t")]
)
def test_what_may_be_the_questions_context_is_not_dropped_unasked(cells, name):
    row = {"question": "What is x?", "answer": 3} | cells
    with pytest.raises(RunError, match=rf"context={name} .*\n  data.columns.context=none"):
        read(row)
    assert read(row, context=name)[0]["question"] == "x | 3\n\nWhat is x?"


def test_columns_that_agree_are_one_reading():
    source = rows(answer=str, target=lambda n: f"{n}.0", response=work, generation=work, model_answer=off_by_one)
    assert [trace["gold"] for trace in read(*source, responses=True)] == list("0123")
    options = {"question": "q", "options": ["cat", "dog"], "answer": "dog", "answer_idx": "B"}
    assert read(options)[0]["gold"] == "B"


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({"solution": work, "response": work}, {}),
        ({"response": work}, {"answer": "response"}),
        ({"answer": str, "response": work, "is_correct": lambda n: n % 2 == 0}, {}),
    ],
)
def test_a_gold_that_is_its_own_response_stops_the_run(columns, settings):
    with pytest.raises(RunError, match=r"only repeats the response|no response column"):
        read(*rows(**columns), responses=True, **settings)


def test_a_gold_by_which_no_answer_is_right_must_be_chosen():
    source = rows(50, answer=lambda n: n + 1, response=work)
    with pytest.raises(RunError, match=r"no right answer among 50, .*\n  data.columns.answer=answer"):
        read(*source, responses=True)
    assert len(read(*source, responses=True, answer="answer")) == 50


def test_responses_that_repeat_stop_the_run_unless_they_are_separate_draws():
    source = rows(12, answer=str, response=work)
    with pytest.raises(RunError, match="line 13: its question and response repeat line 1"):
        read(*source, *source, responses=True)
    assert len(read(*(row | {"sample": n} for n in (0, 1) for row in source), responses=True)) == 24
    with pytest.raises(RunError, match="12 of 12 rows have the same response"):
        read(*rows(12, answer=str, response=lambda n: "Solve it."), responses=True)


def test_a_gold_that_is_the_text_of_an_option_in_the_question_takes_its_letter():
    row = {"question": "最大的是（ ）A．-6 B．$11$ C．4", "answer": "11"}
    [problem] = read(row)
    assert [is_correct(f"\\boxed{{{given}}}", problem["gold"]) for given in ("B", 11, "C", 4)] == [1, 1, 0, 0]
    assert read(row | {"response": "所以选B。"}, responses=True)[0]["gold"] == "B"
    assert read(row | {"answer": "C", "response": "\\boxed{4}"}, responses=True)[0]["gold_text"] == "4"
    with pytest.raises(RunError, match="'12' is none of the options"):
        read(row | {"answer": "12", "response": "所以选B。"}, responses=True)


def test_several_options_may_be_right():
    [problem] = read({"question": "Which purr or bark?", "choices": ["cat", "eel", "dog"], "answer": ["A", "C"]})
    assert problem["gold"] == "AC" and problem["question"].endswith("letters of all the right choices.")


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ('{"question": "q", "answer": ""}', "no usable answer"),
        ('{"question": "q", "answer": "D", "choices": ["a", "b"]}', "no usable answer"),
        ('{"question": "", "answer": 1}', "no question"),
        ('{"question": "q", "answer": 1, "image": "a.png"}', "needs a picture"),
        ('{"question": "See <image 1>.", "answer": 1}', "needs a picture"),
        ('{"question": "See ![](figures/1.png)", "answer": 1}', "needs a picture"),
        ('{"question": "q", "ans', "malformed"),
        ("[1, 2]", "malformed"),
    ],
)
def test_up_to_one_row_in_twenty_is_left_out_and_listed(bad, reason, tmp_path):
    good, file = [json.dumps(row) for row in rows(19, answer=str)], tmp_path / "p.jsonl"
    file.write_text("\n".join([*good[:2], bad, *good[2:]]))
    found = reader().problems("data.train", str(file), "train")
    assert ([row.gold for row in found.rows], found.left_out) == (list(map(str, range(19))), {reason: ["line 3"]})
    file.write_text("\n".join([*good[:2], bad, *good[3:]]))
    with pytest.raises(RunError, match=r"line 3: .*1 of 19 rows are unusable"):
        reader().problems("data.train", str(file), "train")


def test_chats_with_tools_or_earlier_turns_are_left_out_however_many():
    asked, reply = {"role": "user", "content": "q"}, {"role": "assistant", "content": "7"}
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "add"}}]}
    chats = [
        [{"role": "system", "content": "Help."}, asked, reply],
        [asked, call, {"role": "tool", "content": "7"}, reply],
        [asked, call],
        [{"from": "human", "value": "q"}, {"from": "function_call", "value": "add"}, {"from": "gpt", "value": "7"}],
        [asked, reply | {"content": "<tool_call>add</tool_call> 7"}],
        [asked, reply, asked | {"content": "And twice that?"}, reply],
    ]
    source = [{"messages": chat, "answer": 7} for chat in chats]
    found = reading(*source, responses=True)
    assert len(found.rows) == 1
    assert found.left_out == {"calls a tool": ["line 2", "line 3", "line 4", "line 5"], "has earlier turns": ["line 6"]}
    assert reading(*source).left_out == {"has earlier turns": ["line 6"]}
    with pytest.raises(RunError, match="no rows that can be used; has earlier turns: 1"):
        read(source[-1], responses=True)


def test_a_huge_cell_is_refused_before_it_is_parsed_or_tokenized(tmp_path):
    (tmp_path / "big.csv").write_text('question,answer,responses\nq,1,"[' + "1," * 1_500_000 + ']"\n')
    with pytest.raises(RunError, match="line 2: column responses holds 3,000,002 characters"):
        read_traces(tmp_path / "big.csv")


def test_groups_that_differ_only_in_case_are_one():
    source = rows(answer=str, level=lambda n: ["Größe", "GRÖSSE", "größe ", "Zahl"][n])
    assert [row["group"] for row in read(*source)] == ["Größe"] * 3 + ["Zahl"]


def test_a_problem_keeps_its_other_columns_as_json(tmp_path):
    row = {"question": "q", "Tests": [{"n": 1, "x": 0.5}], "answer": {"any": ["a", "b"]}}
    (tmp_path / "p.jsonl").write_text(json.dumps(row))
    [problem] = reader().problems("data.train", str(tmp_path / "p.jsonl"), "train", needs_gold=False).rows
    assert (problem.gold, problem.columns) == ("", {"Tests": row["Tests"], "answer": row["answer"]})
    [problem] = reading({"question": "q", "gold": 1, "day": datetime.date(2020, 1, 2), "raw": b"x"}).rows
    assert problem.columns == {"day": "2020-01-02", "raw": None}


def test_our_own_graded_rows_load_as_they_were():
    traces = [
        Trace(question="q", gold="B", response="It is a dog.", finished=True, gold_text="dog", columns={"output": 1}),
        Trace(question="q", gold="B", response="It is a dog.", finished=False, group="Pets", sample=1),
    ]
    extras = {"answer": "A", "verdict": "wrong", "rule": "box", "key": "k", "cap": 9, "ids": [1, 2], "turns": []}
    found = reading(*(asdict(trace) | extras for trace in traces), responses=True).rows
    for name in ("question", "gold", "response", "finished", "gold_text", "group", "columns"):
        assert [getattr(row, name) for row in found] == [getattr(trace, name) for trace in traces]


def test_exported_rows_load_beside_the_columns_that_they_keep():
    chat = {"prompt": [{"role": "user", "content": "q"}], "completion": [{"role": "assistant", "content": work(7)}]}
    kept = {"gold": "7", "answer": "3 + 4\n#### 7", "solution": work(8), "original_response": work(7) + " Yes."}
    assert read(chat | kept, responses=True) == [{"question": "q", "gold": "7", "response": work(7), "finished": True}]
    ours = {"question": "Q", "response": work(7) + " ", "original": "", "prompt_text": "", "completion_text": work(7)}
    assert read(chat | kept | ours, responses=True)[0]["response"] == ours["response"]
