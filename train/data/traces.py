"""Tell which responses in a user's file were cut off."""

import re
from dataclasses import replace

import regex

from train.rows import Trace
from tts import ChatFormat, split_steps
from tts.grading.answers import BOX, FIELD, LAST_NUMBER, TAGS, WORD, find_answer
from tts.text.markers import find_markers, without_end_tokens
from tts.text.responses import is_thinking

_DELIBERATES = re.compile(r"\b(?:Wait|Hmm+|But wait)\b")
_COMPLETE = regex.compile(r"(?:\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"'*_]*|\S\$|\$\$|\\[)\]]|```|\*\*)\Z")


def mark_cut_off(traces: list[Trace], chat: ChatFormat) -> list[Trace]:
    """The traces, of which those that stop in mid-thought are not finished. No row's verdict depends on another."""
    return [replace(trace, finished=trace.finished and not _is_cut_off(trace.response, chat)) for trace in traces]


def _is_cut_off(response: str, chat: ChatFormat) -> bool:
    if find_markers(response, chat.own_markers):
        return is_thinking(response, chat.own_markers)
    text = without_end_tokens(response).strip()
    # The last line may only close a block of math or code.
    last = next((step.strip() for step in reversed(split_steps(text)) if any(map(str.isalnum, step))), "")
    if text != response.strip() or re.fullmatch(r"#### ?\S+", last):
        return False
    answer, complete = find_answer(last), _COMPLETE.search(text) is not None
    # Thinking that is never closed has not ended, even at a full stop or after "the answer is".
    if chat.opens_thinking or _DELIBERATES.search(text):
        return not (answer and answer.rule in (BOX, TAGS, FIELD) and (complete or text.endswith(("}", ">"))))
    is_given = answer and (answer.rule not in (LAST_NUMBER, WORD) or answer.text == text.rpartition("\n")[2])
    return not (is_given or complete)
