"""Plain decoding, and the controls that shorten thinking without any training."""

import math
from collections.abc import Generator
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import Any

from train.config.options import Budget, Concise, EarlyExit
from train.decoding.dialogue import Dialogue, Reply, Task
from train.decoding.request import Completion, Request
from train.errors import Unsuitable
from tts import ChatFormat
from tts.grading.answers import until_closing_brace

_ANSWER_TOKENS = 64


def plain(task: Task) -> Dialogue:
    """Sample one response, up to the cap."""
    done = yield task.ask(task.prompt_ids(), task.cap)
    return Reply(done.ids, done.finished, chat=task.chat)


def no_think(task: Task) -> Dialogue:
    """Sample with the template's thinking switched off."""
    if not task.chat.thinks:
        raise Unsuitable("this model's prompt shows no thinking to switch off; see model.markers")
    return plain(replace(task, chat=task.chat.without_thinking()))


def concise(task: Task) -> Dialogue:
    """Sample after a request for brevity."""
    return plain(replace(task, suffix=f"{task.suffix}\n{Concise(**task.options).request}"))


def budget(task: Task) -> Dialogue:
    """Where a cap would only mark the response wrong, end its thinking and make it answer."""
    options = Budget(**task.options)
    prompt, tokens = task.prompt_ids(), options.tokens
    if not 0 < tokens < task.cap:
        raise Unsuitable(f"decode.options.tokens={tokens} must be above 0 and below evaluate.max_tokens={task.cap}")
    done = yield task.ask(prompt, tokens)
    if done.finished:
        return Reply(done.ids, finished=True)
    if not _is_reasoning(task, done.ids):
        return (yield from _finish(task, prompt, done.ids))
    if options.explain and task.chat.thinks:
        return (yield from _finish(task, prompt, done.ids + task.chat.encode(task.chat.closing)))
    trial, confidence = yield from _try_answer(task, prompt + done.ids, task.cap - len(done.ids))
    return Reply(done.ids + trial, finished=confidence is not None)


def early_exit(task: Task) -> Dialogue:
    """Pause before each word that opens a new thought, and try the answer. Trials that fail count as tokens too."""
    options = EarlyExit(**task.options)
    prompt, pause = task.prompt_ids(), _first_tokens(task.chat, options.before)
    ids: list[int] = []
    discarded = 0
    while True:
        done = yield task.ask(prompt + ids, task.cap - len(ids) - discarded, pause=pause)
        ids += done.ids
        if done.finished or not pause.intersection(done.ids[-1:]):
            return Reply(ids, done.finished, discarded)
        if not _is_reasoning(task, ids):
            continue
        trial, confidence = yield from _try_answer(task, prompt + ids[:-1], task.cap - len(ids) - discarded)
        if confidence is None or confidence < options.confidence:
            discarded += len(trial)
        elif options.explain and task.chat.thinks:
            closed = ids[:-1] + task.chat.encode(task.chat.closing)
            return (yield from _finish(task, prompt, closed, discarded + 1 + len(trial)))
        else:
            return Reply(ids[:-1] + trial, True, discarded + 1)


def _is_reasoning(task: Task, ids: list[int]) -> bool:
    return not task.chat.thinks or task.chat.is_thinking(task.chat.decode(ids))


def _finish(task: Task, prompt: list[int], ids: list[int], discarded: int = 0) -> Dialogue:
    ids = ids[: task.cap - discarded]
    done = yield task.ask(prompt + ids, task.cap - len(ids) - discarded)
    return Reply(ids + done.ids, done.finished, discarded)


def _try_answer(
    task: Task, context: list[int], room: int
) -> Generator[Request, Completion, tuple[list[int], float | None]]:
    """The tokens of a final part that gives the greedy answer, and its confidence: None if no brace closes."""
    chat = task.chat
    # The model writes the brace, which it may merge with the answer.
    ids = chat.encode((chat.closing + task.cue.lstrip() if chat.thinks else task.cue).removesuffix("{"))
    if len(ids) >= room:
        return [], None
    written: list[int] = []
    logps: list[float] = []
    while True:
        left = min(_ANSWER_TOKENS, room - len(ids)) - len(written)
        done = yield task.ask(context + ids + written, left, pause=_closing_braces(chat.tokenizer), greedy=True)
        written, logps = written + done.ids, logps + done.logps
        text = chat.decode(written)
        if text.startswith("{") and until_closing_brace(text[1:]) is not None:
            # Braces merge with punctuation in many ways, and that choice is no doubt about the answer.
            own = [logp for token, logp in zip(written, logps, strict=True) if chat.decode([token]).strip("{}$. \n")]
            return ids + written, math.exp(fmean(own)) if own else None
        if done.finished or not done.ids:
            return ids + written, None


@cache
def _closing_braces(tokenizer: Any) -> frozenset[int]:
    return frozenset(token for piece, token in tokenizer.get_vocab().items() if "}" in piece)


def _first_tokens(chat: ChatFormat, words: list[str]) -> frozenset[int]:
    firsts = (chat.encode(space + word)[0] for word in words for space in ("", " "))
    return frozenset(token for token in firsts if chat.decode([token]).strip())
