"""The controls, against a scripted model whose tokens can be counted by hand."""

import math

import pytest
import yaml

from tests.tiny import tiny_tokenizer
from train.config.command import CONF
from train.decoding import decoders
from train.decoding.dialogue import Task, converse
from train.decoding.request import Completion
from train.errors import RunError
from tts import ChatFormat, is_correct

THINKING = "<think>\nShe has 15 + 9 = 24. Wait, 24 - 5 = 19. Wait, let me check it.\n</think>\n\nSo \\boxed{19}."
FORCED = "\n</think>\n\nThe final result is \\boxed"


@pytest.fixture(scope="module")
def chat(small_tokenizer):
    tokenizer = tiny_tokenizer("qwen3")
    return ChatFormat(
        type(small_tokenizer)(tokenizer_object=small_tokenizer.backend_tokenizer, chat_template=tokenizer.chat_template)
    )


def run(chat, name, cap=200, **options):
    """The model writes THINKING. Cued, it answers with the last number so far, and is sure only of 19."""
    decode, prompts = yaml.safe_load((CONF / "decode" / f"{name}.yaml").read_text()), []
    task = Task(
        chat, "How many?", "", None, cap, 4096, "\nThe final result is \\boxed{", decode.get("options", {}) | options, 0
    )

    def complete(request):
        prompts.append(text := chat.decode(request.prompt_ids))
        written, sure = text.partition("assistant\n")[2], "19" in text
        if written.endswith(FORCED):
            rest = "{19}. More" if sure else "{24}. More"
        else:
            rest = THINKING.removeprefix(written) if THINKING.startswith(written) else "It is \\boxed{19}."
        ids = chat.encode(rest)
        end = min([request.max_tokens, *(place + 1 for place, token in enumerate(ids) if token in request.pause)])
        return Completion(request.key, ids[:end], end > len(ids), [math.log(0.99 if sure else 0.5)] * len(ids[:end]))

    def engine(requests, follow):
        [request] = requests
        while request := follow(done := complete(request)):
            pass
        yield done

    [(_, reply)] = converse(engine, {"0": getattr(decoders, name)(task)})
    return chat.decode(reply.ids), reply, prompts


def test_thinking_off_and_concise_change_the_prompt_alone(chat):
    assert run(chat, "no_think")[2] == [chat.prompt("How many?") + "<think>\n\n</think>\n\n"]
    assert run(chat, "concise", request="Be brief.")[2] == [chat.prompt("How many?\nBe brief.")]
    with pytest.raises(RunError, match="no thinking to switch off"):
        run(ChatFormat(tiny_tokenizer()), "no_think")


def test_a_budget_forces_the_answer_where_a_cap_gives_none(chat):
    kept = THINKING.partition(" Wait, let")[0]
    text, reply, _ = run(chat, "budget", tokens=len(chat.encode(kept)))
    assert (text, reply.finished, reply.discarded) == (kept + FORCED + "{19}.", True, 0)
    assert is_correct(text, 19)
    assert not run(chat, "plain", cap=len(chat.encode(kept)))[1].finished
    explained = run(chat, "budget", tokens=len(chat.encode(kept)), explain=True)[0]
    assert explained == kept + "\n</think>\n\nIt is \\boxed{19}."


@pytest.mark.parametrize("spare", [-2, 50])
def test_a_budget_leaves_alone_a_response_that_has_stopped_thinking(spare, chat):
    text, reply, _ = run(chat, "budget", tokens=len(chat.encode(THINKING)) + spare)
    assert (text, reply.finished) == (THINKING, True)


def test_early_exit_stops_at_the_first_confident_trial_and_counts_the_one_that_failed(chat):
    text, reply, _ = run(chat, "early_exit")
    assert (text, reply.finished) == (THINKING.partition(" Wait, let")[0] + FORCED + "{19}.", True)
    assert reply.discarded == len(chat.encode(FORCED) + chat.encode("{24}.")) + len(chat.encode(" Wait"))
    assert run(chat, "early_exit", confidence=0.999)[0] == THINKING


@pytest.mark.parametrize(
    ("name", "options"), [("early_exit", {}), ("early_exit", {"explain": True}), ("budget", {"tokens": 9})]
)
def test_no_reply_costs_more_than_the_cap(name, options, chat):
    replies = {cap: run(chat, name, cap, **options)[1] for cap in range(10, 140, 3)}
    assert all(len(reply.ids) + reply.discarded <= cap for cap, reply in replies.items())
    assert {reply.finished for reply in replies.values()} == {False, True}
