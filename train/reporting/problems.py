"""Each test problem with what base and an arm wrote, for the page and for W&B."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from train.reporting.comparison import Panel, base_for
from train.reporting.records import Record, read_responses
from train.store.files import ROWS, Row
from tts.grading.grade import Verdict

MAX_READ = 200_000_000  # bytes of stored rows that one page reads
MAX_TEXT = 30_000_000  # characters of responses that it holds
_ROW_COST = 2000  # a row takes about as long to handle as this many bytes
_SHOWN = ("response", "answer", "verdict", "tokens", "finished")

Samples = dict[str, list[Row]]  # for each question


@dataclass(frozen=True)
class _Evaluation:
    label: str
    record: Record
    samples: Samples


def change_of(ours: list[Row], theirs: list[Row] | None) -> str | None:
    """Whether fewer, more or as many of a problem's samples are right. Beating a capped response is no gain."""
    if not theirs:
        return None
    after, before = (fmean([row["verdict"] == Verdict.CORRECT for row in rows]) for rows in (ours, theirs))
    if after <= before:
        return "regression" if after < before else "same"
    at_best = fmean([row["verdict"] == Verdict.CORRECT or not row["finished"] for row in theirs])
    return "gain" if after > at_best else "unsettled"


def side_by_side(out: Path, record: Record, base: Record | None) -> list[Row]:
    """A row for each response of `record`, with base's beside it."""
    before, rows = read_responses(out, base) if base else {}, []
    for question, samples in read_responses(out, record).items():
        theirs = before.get(question)
        for index, ours in enumerate(samples):
            other = theirs[index % len(theirs)] if theirs else {}
            row = {key: ours[key] for key in ("question", "gold", "sample")}
            row |= {"change": change_of(samples, theirs), "capped": not ours["finished"]}
            rows.append(row | {f"base_{key}": other.get(key) for key in _SHOWN} | {k: ours.get(k) for k in _SHOWN})
    return rows


def problem_sets(out: Path, panels: Sequence[Panel]) -> Row:
    """What the page shows: for each test set its problems, and every arm's responses to them."""
    sets: dict[str, list[_Evaluation]] = {}
    room, left_out, several = MAX_READ, 0, len({panel.table for panel in panels}) > 1
    ranked = [(rank, panel, arm) for panel in panels for rank, arm in enumerate(panel.by_interest())]
    for _, panel, arm in sorted(ranked, key=lambda entry: entry[0]):
        for record in arm.records:
            file = _file(out, record)
            if room <= 0 or not file.exists() or not (samples := read_responses(out, record)):
                left_out += 1
                continue
            room -= file.stat().st_size + _ROW_COST * len(record.samples)
            label = arm.label + f", seed {record.seed}" * (len(arm.records) > 1)
            sets.setdefault(panel.title if several else panel.benchmark, []).append(_Evaluation(label, record, samples))
    with_text = _within_the_limit(list(sets.values()))
    return {"sets": [_shown(name, sets[name], with_text) for name in sorted(sets)], "left_out": left_out}


def _within_the_limit(sets: list[list[_Evaluation]]) -> set[tuple[int, str]]:
    """Whose text the page holds. Arms take turns, and those problems go last which neither changed nor hit the cap."""
    queue = []
    for evaluations in sets:
        for ours in evaluations:
            base, taken = _base(ours, evaluations), Counter[str | None]()
            for question, samples in ours.samples.items():
                change = change_of(samples, base.samples.get(question))
                kind = change if change != "same" or all(row["finished"] for row in samples) else "capped"
                taken[kind] += 1
                queue.append(((base is ours, kind in ("same", None), taken[kind]), question, ours, base))
    chosen, room = set(), MAX_TEXT
    for _, question, *pair in sorted(queue, key=lambda entry: entry[0]):
        if room <= 0:
            break
        for evaluation in pair:
            if (id(evaluation), question) not in chosen:
                chosen.add((id(evaluation), question))
                room -= sum(len(row["response"]) for row in evaluation.samples.get(question, []))
    return chosen


def _shown(name: str, evaluations: list[_Evaluation], with_text: set[tuple[int, str]]) -> Row:
    golds = {question: rows[0]["gold"] for each in evaluations for question, rows in each.samples.items()}

    def samples(evaluation: _Evaluation, question: str) -> list[Row]:
        keys = _SHOWN if (id(evaluation), question) in with_text else _SHOWN[1:]
        return [{key: row[key] for key in keys if key in row} for row in evaluation.samples.get(question, [])]

    arms = [
        {
            "label": each.label,
            "base": _base(each, evaluations).label,
            "file": _file(Path(), each.record).as_posix(),
            "samples": [samples(each, question) for question in golds],
        }
        for each in sorted(evaluations, key=lambda each: (each.record.method != "base", each.label))
    ]
    return {"label": name, "problems": [{"question": q, "gold": gold} for q, gold in golds.items()], "arms": arms}


def _base(ours: _Evaluation, evaluations: list[_Evaluation]) -> _Evaluation:
    """The evaluation that `ours` is shown beside: base's, or its own where there is none."""
    record = base_for(ours.record, [each.record for each in evaluations])
    return next((each for each in evaluations if each.record is record), ours)


def _file(out: Path, record: Record) -> Path:
    return out / (record.grades or "") / ROWS
