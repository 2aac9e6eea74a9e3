import random

import pytest

from tests.conftest import ROOT, read_jsonl
from tests.tiny import tiny_tokenizer
from tts import ChatFormat, split_steps
from tts.text.tokens import encode_in_context, tokenize_response

FRAGMENTS = [
    *("So", " x", " 3.14", ".", ". ", "!", "?", "\n", "\n\n", "\r\n", " ", "  ", "$", "$$", "\\[", "\\]", "\\(", "\\)"),
    *(
        "e.g.",
        "...",
        "。",
        "é",
        "।",
        "．",
        "```\n",
        "🙂",
        "1. ",
        "\\boxed{7}",
        "{",
        "}",
        "</think>",
        "<think>",
        " The",
        "5",
    ),
]


def random_text(seed):
    rng = random.Random(seed)
    return "".join(rng.choices(FRAGMENTS, k=rng.randrange(40)))


@pytest.mark.parametrize("case", read_jsonl(ROOT / "tests/cases/steps.jsonl"), ids=lambda case: case["text"][:30])
def test_cases(case):
    assert [step.strip() for step in split_steps(case["text"])] == case["steps"]


@pytest.mark.parametrize(
    "steps",
    [
        ["It is at 5 p.m. today.", " We leave at 6 p.m.", " Then we eat."],
        ["Call it point A.", " Then n! counts the orders."],
        ['He said "stop."', " She did!", " Good."],
        ["**Step 1. Add.**", " We get 3.\r\n\r\n", "  Next line."],
        ["It costs $5.", " Then ($x$) is known."],
        ["یہ 3 ہے۔", " کیا یہ 4 ہے؟", " ہاں۔"],
        ["１．先算 ３．５ 加 2.", "再选 A．苹果。", "「对。」", "好"],
        ["Берём 3, т. е. три.", " «Всё.»", " Das sind ca. 5 bzw. 6."],
        ["Run this:\n", "```python\nx = 1. \n\nprint('$a. B$')\n```\n", "It prints 1."],
        ["so x is 3.", " then y is 4."],
        ["\n\nLeading space stays.", " So does trailing. \n"],
    ],
)
def test_whitespace_and_harder_boundaries(steps):
    assert split_steps("".join(steps)) == steps


def test_any_text_rejoins_exactly_and_no_step_is_blank():
    for seed in range(3000):
        text = random_text(seed)
        steps = split_steps(text)
        assert "".join(steps) == text
        assert all(step.strip() for step in steps) or not text.strip()


@pytest.mark.parametrize("opener", ["$", "$$", "\\[", "\\(", "{", "\\begin{align}", "```py"])
def test_unclosed_openers_do_not_swallow_the_lines_after_them(opener):
    assert len(split_steps(f"It is {opener}5 now.\n\n" * 3000)) == 3000


@pytest.mark.parametrize("template", ["smollm2", "deepseek_r1_distill", "qwen3", "gptoss"])
def test_token_aligned_steps_rejoin_to_the_response(template):
    chat = ChatFormat(tiny_tokenizer(template))
    for seed in range(1000):
        response = random_text(seed)
        split = tokenize_response(chat, response)
        assert split.head + "".join(split.steps) + split.final == response


@pytest.mark.slow
def test_real_traces_rejoin_and_keep_the_tokens_that_the_model_wrote(public_data, small_tokenizer):
    chat = ChatFormat(small_tokenizer)
    responses = [row["ori_output"] for file in public_data.glob("traces/*_r1_*.jsonl") for row in read_jsonl(file)]
    assert len(responses) > 300
    for response in responses:
        assert "".join(split_steps(response)) == response
        split = tokenize_response(chat, response)
        assert split.head + "".join(split.steps) + split.final == response
        ids = split.opening_ids + [token for step in split.step_ids for token in step]
        assert ids == chat.encode(split.opening + response.removeprefix(split.head))[: len(ids)]


def test_a_perturbed_step_ends_in_the_same_whitespace_tokens_as_the_original(small_tokenizer):
    chat = ChatFormat(small_tokenizer)
    original, changed = (encode_in_context(chat, [f"It is {n}.\n\n", "Next."])[0] for n in (5, 7))
    assert sum(a != b for a, b in zip(original, changed, strict=True)) == 1
    assert changed != chat.encode("It is 7.\n\n")
