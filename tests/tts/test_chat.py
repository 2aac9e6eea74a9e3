import pytest

from tests.tiny import FINAL, QUESTION, REASONING, TEMPLATES, native_response, tiny_tokenizer
from tts import ChatFormat, is_correct
from tts.text.responses import split_response

every_template = pytest.mark.parametrize("template", TEMPLATES)


@every_template
def test_reasoning_is_found_wherever_the_format_puts_it(template):
    parts = split_response(native_response(template))
    assert parts.reasoning == REASONING
    assert parts.head + parts.reasoning + parts.final == native_response(template)


@every_template
def test_a_models_own_response_is_its_training_text(template):
    assert ChatFormat(tiny_tokenizer(template)).completion(native_response(template)) == native_response(template)


@pytest.mark.parametrize("template", ["deepseek_r1_distill", "qwen3", "qwen3_5_think", "nemotron_3_nano", "gptoss"])
@pytest.mark.parametrize("writer", ["deepseek_r1_distill", "qwen3"])
def test_thinking_opens_once_whether_or_not_the_response_has_the_tag(template, writer):
    assert ChatFormat(tiny_tokenizer(template)).completion(native_response(writer)) == native_response(template)


def test_an_untagged_response_still_teaches_the_model_to_close_its_thinking():
    chat = ChatFormat(tiny_tokenizer("deepseek_r1_distill"))
    assert chat.completion(REASONING + FINAL) == f"{REASONING}</think>\n\n{FINAL}"


@every_template
def test_the_end_token_is_the_templates_not_the_tokenizers(template):
    chat = ChatFormat(tiny_tokenizer(template))
    assert chat.decode([chat.end_token_id]) == TEMPLATES[template]


def test_the_prompt_has_one_start_token():
    tokenizer = tiny_tokenizer("deepseek_r1_distill")
    chat = ChatFormat(tokenizer)
    assert tokenizer(chat.prompt(QUESTION))["input_ids"].count(tokenizer.bos_token_id) == 2  # the fault
    assert chat.encode(chat.prompt(QUESTION)).count(tokenizer.bos_token_id) == 1


def test_the_prompt_does_not_change_with_the_date():
    assert "Current date: 2025-08-05" in ChatFormat(tiny_tokenizer("gptoss")).prompt(QUESTION)


def test_thinking_that_the_prompt_opened_and_the_model_never_closed_is_wrong():
    chat = ChatFormat(tiny_tokenizer("nemotron_3_nano"))
    assert not is_correct(chat.with_opening_tag("Maybe it is 19"), "19")
    assert is_correct(chat.with_opening_tag(native_response("nemotron_3_nano")), "19")


@every_template
def test_exemplars_keep_their_reasoning_in_the_rendered_prompt(template):
    exemplar = ("What is 2 + 2?", "<think>\nZEBRA 2 + 2 = 4.\n</think>\n\nIt is 4.")
    prompt = ChatFormat(tiny_tokenizer(template)).few_shot_prompt(QUESTION, [exemplar])
    assert prompt.index("What is 2 + 2?") < prompt.index("ZEBRA") < prompt.index(QUESTION)


def test_without_tags_the_reasoning_ends_before_the_sentence_with_the_answer():
    parts = split_response("Add 3 and 4. She has 7 pens.\nI hope that helps!")
    assert (parts.reasoning, parts.final) == ("Add 3 and 4.", " She has 7 pens.\nI hope that helps!")
