"""Grade the responses in a user's file."""

from train.runtime.store import Row
from tts import split_steps
from tts.answers import last_box
from tts.chat import THINK_CLOSE
from tts.grade import Verdict, grade


def graded(traces: list[Row]) -> list[Row]:
    usually_closed = 2 * sum(THINK_CLOSE in trace["response"] for trace in traces) > len(traces)
    rows = []
    for index, trace in enumerate(traces):
        response = trace["response"]
        # The opening tag was in the prompt, so only the other rows show that this one stopped mid-thought.
        cut_off = usually_closed and THINK_CLOSE not in response and not _ends_with_a_box(response)
        finished = trace["finished"] and not cut_off
        verdict = grade(response, trace["gold"]) if finished else Verdict.NO_ANSWER
        rows.append(trace | {"id": index, "finished": finished, "verdict": verdict})
    return rows


def _ends_with_a_box(response: str) -> bool:
    return any(map(last_box, split_steps(response)[-1:]))
