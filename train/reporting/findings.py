"""One small file for each finished analysis, from which the report's sections are rebuilt."""

from dataclasses import asdict, dataclass
from pathlib import Path

from train.config.settings import Settings
from train.reporting.records import read_all
from train.store.files import Row, write_json
from train.store.stage import Stage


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
    label = f"{model}{tuned} on {', '.join(Path(source).stem for source in settings.training_sources)}"
    finding = Finding(stage.folder.name, label, stage.summary)
    write_json(settings.out / "findings" / f"{finding.stage}.json", asdict(finding))
    return finding


def load_findings(out: Path) -> list[Finding]:
    """The folder's analyses. Runs that would share a label are told apart by their stage."""
    findings = read_all(out / "findings", Finding)
    labels = [(finding.kind, finding.label) for finding in findings]
    told_apart = [
        Finding(f.stage, f.label if labels.count((f.kind, f.label)) == 1 else f"{f.label} ({f.stage})", f.data)
        for f in findings
    ]
    return sorted(told_apart, key=lambda finding: (finding.kind, finding.label))
