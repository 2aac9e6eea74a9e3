"""Tell which responses in a user's file were cut off."""

from dataclasses import replace

from train.rows import Trace
from tts import ChatFormat, split_steps
from tts.grading.answers import last_box
from tts.text.markers import as_markers, find_markers
from tts.text.responses import is_thinking


def mark_cut_off(traces: list[Trace], chat: ChatFormat) -> list[Trace]:
    """A trace that stopped in the middle of its thinking is not finished."""
    given = as_markers(chat.markers)
    marked = [find_markers(trace.response, given) is not None for trace in traces]
    usually_marked = 2 * sum(marked) > len(traces)
    rows = []
    for trace, has_markers in zip(traces, marked, strict=True):
        response = trace.response
        # Where the opening tag was in the prompt, only the other rows show that this one stopped mid-thought.
        cut_off = is_thinking(response, given) if has_markers else usually_marked and not _ends_with_a_box(response)
        rows.append(replace(trace, finished=trace.finished and not cut_off))
    return rows


def _ends_with_a_box(response: str) -> bool:
    return any(map(last_box, split_steps(response)[-1:]))
