"""Grade the responses in a user's file."""

from train.runtime.store import Row
from tts import split_steps
from tts.answers import last_box
from tts.grade import Verdict, grade
from tts.markers import GivenMarkers, as_markers, find_markers
from tts.responses import is_thinking


def graded(traces: list[Row], markers: GivenMarkers = None) -> list[Row]:
    """Each trace with an id and a verdict. One that stopped in the middle of its thinking is not finished."""
    given = as_markers(markers)
    marked = [find_markers(trace["response"], given) is not None for trace in traces]
    usually_marked = 2 * sum(marked) > len(traces)
    rows = []
    for index, trace in enumerate(traces):
        response = trace["response"]
        # Where the opening tag was in the prompt, only the other rows show that this one stopped mid-thought.
        cut_off = is_thinking(response, given) if marked[index] else usually_marked and not _ends_with_a_box(response)
        finished = trace["finished"] and not cut_off
        verdict = grade(response, trace["gold"], given) if finished else Verdict.NO_ANSWER
        rows.append(trace | {"id": index, "finished": finished, "verdict": verdict})
    return rows


def _ends_with_a_box(response: str) -> bool:
    return any(map(last_box, split_steps(response)[-1:]))
