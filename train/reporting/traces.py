"""What the page's trace viewer shows: scored traces, and each arm's training rows as they are stored."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from train.reporting.comparison import Panel
from train.reporting.edits import find_edit
from train.reporting.findings import Finding
from train.reporting.labels import grouped
from train.store.files import ROWS, Row, read_json, read_jsonl
from tts import split_steps
from tts.text.responses import split_response

MAX_ROWS = 300  # of one arm
MAX_TOTAL_ROWS = 4000  # of all arms, which share these and the characters evenly
MAX_TEXT = 30_000_000


@dataclass
class _Traces:
    """Each original response is held once, however many arms were made from it."""

    shown: list[Row] = field(default_factory=list)
    scored: dict[str, list[tuple[str, str, int]]] = field(default_factory=dict)  # by question: stage, text, place
    unscored: dict[tuple[str, str], tuple[str, int]] = field(default_factory=dict)

    def add_scored(self, trace: Row, run: str, stage: str) -> int:
        text = "".join(step["text"] for step in trace["steps"]) + trace["final"]
        self.scored.setdefault(trace["question"], []).append((stage, text, len(self.shown)))
        self.shown.append(trace | {"run": run})
        return len(self.shown) - 1

    def find(self, row: Row, inputs: str) -> tuple[str, int]:
        """The head of a row's original, and the place of the rest. The scores that it was pruned by come first."""
        question, original = row["question"], row["original"]
        matches = [match for match in self.scored.get(question, []) if original.endswith(match[1])]
        if matches:
            stage, text, place = max(matches, key=lambda match: match[0] in inputs)
            if stage in inputs:
                self.shown[place]["tokens"] = row["original_tokens"]
            return original.removesuffix(text), place
        if (question, original) not in self.unscored:
            parts = split_response(original)
            self.unscored[question, original] = parts.head, len(self.shown)
            steps = [{"text": text} for text in split_steps(parts.reasoning)]
            self.shown.append({"question": question, "steps": steps, "final": parts.final})
        return self.unscored[question, original]


def trace_sources(out: Path, panels: Sequence[Panel], findings: Sequence[Finding]) -> Row:
    """The viewer's data: `runs` are the scorings and `arms` the training sets, and both point into `traces`."""
    traces, runs = _Traces(), []
    for finding in findings:
        if finding.kind == "analyze" and (out / finding.stage / ROWS).exists():
            stage = _manifest(out / finding.stage)["inputs"].get("scores", finding.stage)
            places = [traces.add_scored(row, finding.label, stage) for row in read_jsonl(out / finding.stage / ROWS)]
            runs.append({"label": finding.label, "total": finding.data["traces"], "traces": places})
    datasets = _datasets(out, panels)
    arms = [about | _training_rows(out / name, traces, len(datasets)) for name, about in datasets.items()]
    return {"traces": traces.shown, "runs": runs, "arms": arms}


def _datasets(out: Path, panels: Sequence[Panel]) -> dict[str, Row]:
    """Each folder of training rows, with the name and rate of the first arm that was trained on it."""
    records = [(arm, record) for panel in panels for arm in panel.arms for record in arm.records]
    seeds = grouped(records, lambda pair: pair[0].label)
    found: dict[str, Row] = {}
    for arm, record in sorted(records, key=lambda pair: pair[1].decode != "plain"):
        if record.dataset and (out / record.dataset / ROWS).exists():
            label = arm.label + f", seed {record.seed}" * any(r.seed != record.seed for _, r in seeds[arm.label])
            if all(about["label"] != label for about in found.values()):
                found.setdefault(record.dataset, {"label": label, "rate": record.rate})
    return found


def _training_rows(folder: Path, traces: _Traces, arms: int) -> Row:
    manifest, room, rows = _manifest(folder), MAX_TEXT // arms, []
    inputs = json.dumps(manifest["inputs"])
    for row in read_jsonl(folder / ROWS, limit=min(MAX_ROWS, 1 + MAX_TOTAL_ROWS // arms)):
        head, place = traces.find(row, inputs)
        steps, final = traces.shown[place]["steps"], traces.shown[place]["final"]
        scores = [0, *(step.get("tts", 0) for step in steps), 0]
        edit = find_edit([head, *(step["text"] for step in steps), final], row["response"], scores)
        stored = {key: row[key] for key in ("response", "note", "original_tokens", "tokens")}
        rows.append({"trace": place, "head": head, "marks": edit.marks, "added": edit.added, **stored})
        if (room := room - len(row["original"]) - len(row["response"])) <= 0:
            break
    summary = manifest["summary"]
    totals = {"total": summary.get("rows"), "dropped": sum(summary.get("dropped", {}).values())}
    return {"rows": rows, "removed": summary.get("achieved_rate"), **totals}


def _manifest(folder: Path) -> Row:
    return read_json(file) if (file := folder / "manifest.json").exists() else {"inputs": {}, "summary": {}}
