"""Stored work is reused by declared versions, so behaviour may not change under an old one.

If a test here fails after a deliberate change, raise the version and record the new digest beside it.
"""

import hashlib
import json
import random

import pytest

from tts import split_steps
from tts.grading.grade import GRADER_VERSION, gold_answer, judge
from tts.text import TEXT_VERSION
from tts.text.mentions import numbers_in, states_answer
from tts.text.perturb import perturb
from tts.text.responses import split_response

PIECES = [
    *("So ", "she has ", "x = ", " and ", " or ", ", ", ". ", "! ", "? ", "\n", "\n\n", "e.g. ", "z. B. ", "Step 2: "),
    *(
        "12",
        "12",
        " 7 ",
        "-",
        "1,250",
        "2,5",
        "0.5",
        "3/4",
        "২৪",
        "万",
        " cm",
        "%",
        "$3.$ ",
        "\\[ 4. \\]",
        "```\na. b\n```",
    ),
    *("。", "।", "．", "选", "答案是", "The answer is ", "Answer: ", "#### ", "(B)", "C", "No", "option ", "</think>"),
    *("\\boxed{12}", "\\boxed{B}", "\\boxed{A, C}", "\\boxed{[7, 12]}", "<answer>12</answer>", '{"answer": 12}'),
]
PAIRS = [
    *(("\\sqrt{12}", "2\\sqrt3"), ("2t", "2"), ("0.333333", "1/3"), ("0.33", "1/3"), ("12\\text{ cm}", "12")),
    *(("Grade 12", "12"), ("3:15 pm", "15:15"), ("314_5", "314"), ("4.5e3", "4500"), ("[7, 12]", "7, 12")),
    *(("A, C", "AC"), ("B", "B. 12"), ("2{,}5", "2.5"), ("7万", "70000"), ("50\\%", "0.5"), ("Paris", "paris")),
]


def texts(count):
    rng = random.Random(0)
    return ["".join(rng.choices(PIECES, k=rng.randint(1, 14))) for _ in range(count)]


def digest(outputs):
    return hashlib.sha256(json.dumps(outputs).encode()).hexdigest()[:16]


def test_steps_numbers_and_perturbations_change_only_with_their_version():
    outputs = [
        [
            split_steps(text),
            split_response(text).reasoning,
            sorted(map(str, numbers_in(text))),
            [states_answer(text, answer) for answer in ("12", "C", "3/4")],
            perturb(text, random.Random(0)),
        ]
        for text in texts(1500)
    ]
    assert (TEXT_VERSION, digest(outputs)) == (1, "8c57d357eebeb54b")


@pytest.mark.slow
def test_answers_and_verdicts_change_only_with_their_version():
    outputs = [[gold_answer(text), judge(text, "B"), judge(text, "no")] for text in texts(1000)]
    outputs += [judge(f"\\boxed{{{answer}}}", gold) for answer, gold in PAIRS]
    assert (GRADER_VERSION, digest(outputs)) == (3, "15559f02900aa992")
