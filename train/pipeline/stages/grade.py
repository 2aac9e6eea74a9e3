"""Grade responses. It is a stage of its own, so that a better grader reaches stored runs without generating again."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from train.data.traces import mark_cut_off
from train.pipeline.run import Run, library_code
from train.rows import Trace, typed
from train.store.files import ROWS, Row, digest, write_jsonl
from train.store.stage import Stage, contents
from tts import ChatFormat
from tts.grading.grade import Verdict, judge

log = logging.getLogger(__name__)


def grade(run: Run, responses: Stage, name: str) -> tuple[Stage, list[Trace]]:
    """The model's responses. `name` is what the user is told that they are."""

    def traces() -> list[Trace]:
        return [_counted(run.policy.chat, trace) for trace in typed(Trace, responses.rows())]

    return _graded(run, name, {"responses": responses.name}, traces, contents(responses))


def grade_file(run: Run) -> tuple[Stage, list[Trace]]:
    """The responses in the user's file."""
    traces = [trace for trace in run.problems.train if isinstance(trace, Trace)]
    inputs = {"traces": digest([asdict(trace) for trace in traces]), "markers": run.settings.model.markers}
    return _graded(run, "responses", inputs, lambda: mark_cut_off(traces, run.policy.chat), {})


def _graded(
    run: Run, name: str, inputs: Row, traces: Callable[[], list[Trace]], sources: Row
) -> tuple[Stage, list[Trace]]:
    def work(folder: Path) -> Row:
        markers = run.policy.chat.own_markers
        rows = []
        for trace in traces():
            answer, verdict = None, Verdict.NO_ANSWER if trace.gold else None
            if trace.finished and trace.gold:  # a number that a cut-off response happens to end on is not its answer
                answer, verdict, _ = judge(
                    (trace.opening or "") + trace.response, trace.gold_text or trace.gold, markers
                )
            rows.append(replace(trace, answer=answer, verdict=verdict))
        write_jsonl(folder / ROWS, map(asdict, rows))
        verdicts = Counter(row.verdict for row in rows if row.finished)
        counts = {verdict.value: verdicts[verdict] for verdict in Verdict} | {"no_gold": verdicts[None]}
        return {"n": len(rows), "unfinished": sum(not row.finished for row in rows), **counts}

    code = library_code(__file__, "train.data.traces")
    stage = run.stage("grade", {"version": 1, **inputs}, work, sources | {"code": code})
    labels = {"wrong": "wrong", "no_answer": "with no answer", "unfinished": "cut off", "timeout": "too slow to grade"}
    labels["no_gold"] = "with no gold to grade by"
    others = "".join(f", {stage.summary[key]} {label}" for key, label in labels.items() if stage.summary[key])
    log.info("  %s: %d of %d correct%s", name, stage.summary["correct"], stage.summary["n"], others)
    return stage, typed(Trace, stage.rows())


def _counted(chat: ChatFormat, trace: Trace) -> Trace:
    assert trace.tokens is not None
    opening = chat.with_opening_tag("") if trace.opening is None else trace.opening
    final = chat.split(opening + trace.response)
    # With no block of thinking, all of a thinking model's response is its final part.
    visible = len(chat.encode(final.final)) if final.tagged or not chat.thinks else trace.tokens
    return replace(trace, opening=opening, thinking_tokens=max(0, trace.tokens - visible))
