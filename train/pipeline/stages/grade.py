"""Grade responses. It is a stage of its own, so that a better grader reaches stored runs without generating again."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from train.data.traces import mark_cut_off
from train.errors import RunError
from train.pipeline.run import Run
from train.rows import Problem, Trace, typed
from train.runtime.own_grader import FAILED, OwnGrader
from train.store.files import Row, digest
from train.store.table import add_rows, grown, missing, read_table
from tts import ChatFormat
from tts.grading.grade import Verdict, judge

VERSION = 1
_MOST_FAILURES = 0.05  # of the responses, for a user's grader
_OTHERS = {
    Verdict.WRONG: "wrong",
    Verdict.NO_ANSWER: "with no answer",
    "unfinished": "cut off",
    Verdict.TIMEOUT: "too slow to grade",
    None: "with no gold to grade by",
    FAILED: "left out because grader.function failed",
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Graded:
    """Responses with their verdicts, and the table that holds them."""

    folder: Path
    traces: list[Trace]


def grade_file(run: Run) -> Graded:
    """The responses in the user's file."""
    traces = [trace for trace in run.problems.train if isinstance(trace, Trace)]
    rows = [vars(trace) | {"key": digest([trace.question, trace.response, trace.gold])} for trace in traces]

    def read(chat: ChatFormat, row: Row) -> Trace:
        return mark_cut_off(typed(Trace, [row]), chat)[0]

    return grade(run, {"model": run.model}, list(zip(traces, rows, strict=True)), read, "responses")


def grade(
    run: Run, source: Row, pairs: Sequence[tuple[Problem, Row]], read: Callable[[ChatFormat, Row], Trace], label: str
) -> Graded:
    """Grade each problem's row, which `read` turns into a trace. The user knows these responses as `label`."""
    inputs = {"version": VERSION, "grader": run.grader, **source}
    folder, own = run.folder("grade", inputs), run.settings.grader
    items = []
    for index, (problem, row) in enumerate(pairs):
        judged_by = [problem.gold, row.get("gold_text"), problem.columns if own.function else None]
        items.append(
            {"key": row["key"], "basis": digest([row["response"], row["finished"], judged_by]), "index": index}
        )
    failed: set[str] = set()  # now; a failure of an earlier command is tried again

    def find(stored: Mapping[str, Row], item: Row) -> Row | None:
        row = stored.get(item["key"])
        return (
            row
            if row and row["basis"] == item["basis"] and (row["verdict"] != FAILED or row["key"] in failed)
            else None
        )

    def graded(todo: list[Row]) -> Iterator[Row]:
        with OwnGrader(own) as grader:
            for item in todo:
                problem, row = pairs[item["index"]]
                trace = replace(read(run.policy.chat, row), gold=problem.gold, group=problem.group, columns={})
                trace = grader.judged(trace, problem) if own.function else _judged(run.policy.chat, trace)
                failed.update([item["key"]] * (trace.verdict == FAILED))
                cells = {name: value for name, value in asdict(trace).items() if name != "columns"}
                yield cells | {"key": item["key"], "basis": item["basis"]}

    if run.settings.dry_run:  # it needs no weights, and its verdicts name the stages after it
        stored = read_table(folder)
        stored |= {row["key"]: row for row in graded(missing(stored, items, find))}
        rows = [stored[item["key"]] for item in items]
    else:
        rows = grown(folder, inputs, items, lambda todo: add_rows(folder, graded(todo)), find).rows
    own_cells = ({"group": problem.group, "columns": problem.columns} for problem, _ in pairs)
    traces = typed(Trace, (row | cells for row, cells in zip(rows, own_cells, strict=True)))
    _tell(label, traces)
    return Graded(folder, traces)


def _judged(chat: ChatFormat, trace: Trace) -> Trace:
    if not (trace.finished and trace.gold):  # a number that a cut-off response happens to end on is not its answer
        return replace(trace, answer=None, verdict=Verdict.NO_ANSWER if trace.gold else None, rule=None)
    answer, verdict, rule = judge(
        (trace.opening or "") + trace.response, trace.gold_text or trace.gold, chat.own_markers
    )
    return replace(trace, answer=answer, verdict=verdict, rule=rule)


def _tell(label: str, traces: list[Trace]) -> None:
    counts = Counter(trace.verdict if trace.finished else "unfinished" for trace in traces)
    others = "".join(f", {counts[verdict]} {words}" for verdict, words in _OTHERS.items() if counts[verdict])
    log.info("  %s: %d of %d correct%s", label, counts[Verdict.CORRECT], len(traces), others)
    if counts[FAILED] > _MOST_FAILURES * len(traces):
        first = next(trace.rule for trace in traces if trace.verdict == FAILED)
        raise RunError(f"grader.function failed on {counts[FAILED]} of {len(traces)} responses; the first: {first}")
