"""One small file for each finished analysis, from which the report's sections are rebuilt."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from train.config.settings import Settings
from train.reporting.records import read_all
from train.store.files import ROWS, Row, read_jsonl, write_json
from train.store.stage import Stage
from tts.text.taxonomy import STEP_TYPES, count_types


@dataclass(frozen=True)
class Finding:
    stage: str  # the folder that holds its rows
    label: str
    data: Row

    @property
    def kind(self) -> str:
        return self.stage.partition("-")[0]


def record_finding(settings: Settings, stage: Stage) -> Finding:
    """Add a finished analysis to the folder's report."""
    model, adapter = Path(settings.model.name).name, settings.model.adapter
    tuned = f" + {(adapter.parent if adapter.name == 'adapter' else adapter).name}" if adapter else ""
    label = f"{model}{tuned} on {Path(settings.traces or settings.data.train).stem}"
    finding = Finding(stage.folder.name, label, stage.summary)
    write_json(settings.out / "findings" / f"{finding.stage}.json", asdict(finding))
    return finding


def load_findings(out: Path) -> list[Finding]:
    """Runs that would share a label are told apart by their stage."""
    findings = [_recounted(out, finding) for finding in read_all(out / "findings", Finding)]
    labels = [(finding.kind, finding.label) for finding in findings]
    told_apart = [
        Finding(f.stage, f.label if labels.count((f.kind, f.label)) == 1 else f"{f.label} ({f.stage})", f.data)
        for f in findings
    ]
    return sorted(told_apart, key=lambda finding: (finding.kind, finding.label))


def _recounted(out: Path, finding: Finding) -> Finding:
    """Step types that older rules counted are counted again, or left out where not every step is at hand."""
    if finding.kind != "analyze" or tuple(finding.data["types"]) == STEP_TYPES:
        return finding
    file = out / finding.stage / ROWS
    steps = [(s["text"], s["decorative"]) for row in read_jsonl(file) for s in row["steps"]] if file.exists() else []
    return replace(
        finding, data=finding.data | {"types": count_types(steps) if len(steps) == finding.data["steps"] else {}}
    )
