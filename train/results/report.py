"""Rebuild everything that summarises a folder: results.csv, the tables, the plots and report.html."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from train.results import tables
from train.results.comparison import Table, compare
from train.results.findings import Finding, load_findings
from train.results.records import load_records
from train.results.sections import sections_of
from train.results.sections.section import Section
from train.runtime.store import ROWS, Row, locked, read_jsonl, replacing, write_text


@dataclass(frozen=True)
class Report:
    tables: list[Table]
    rows: list[Row]
    plots: list[Path]
    sections: list[Section]


def write_results_csv(out: Path) -> None:
    """Only results.csv, which is quick enough to write after every job."""
    with locked(out, "report"):
        if records := load_records(out):
            write_text(out / "results.csv", tables.as_csv(tables.flat_rows(records)))


def write_report(out: Path, against: Sequence[str] = ()) -> Report | None:
    """None if the folder holds nothing to report. `against` names arms, besides base, to compare every arm with."""
    with locked(out, "report"):
        records, findings = load_records(out), load_findings(out)
        if not records and not findings:
            return None
        from train.results.plot import frontier_figure

        compared, rows, sections = compare(records), tables.flat_rows(records), sections_of(findings)
        if records:
            write_text(out / "results.csv", tables.as_csv(rows))
            write_text(out / "results.md", tables.as_markdown(compared))
            write_text(out / "results.tex", tables.as_latex(compared))
        plots = [out / "plots" / f"frontier-{number}.png" for number in range(1, len(compared) + 1)]
        templates = Environment(loader=PackageLoader("train.results"), autoescape=True, undefined=StrictUndefined)
        page = templates.get_template("report.html").render(
            comparisons=[(t, _save(frontier_figure(t), plot)) for t, plot in zip(compared, plots, strict=True)],
            sections=[(s, s.figure and _save(s.figure, out / "plots" / f"{s.name}.png")) for s in sections],
            runs=_viewer_runs(out, findings),
            text=tables,
        )
        write_text(out / "report.html", page)
        return Report(compared, rows, plots, sections)


def _save(figure: Any, path: Path) -> str:
    """As PNG and PDF. Returns the PNG, encoded for the page."""
    for suffix in (".png", ".pdf"):
        with replacing(path.with_suffix(suffix)) as temporary:
            figure.savefig(temporary, dpi=160)
        figure.set_layout_engine("none")  # laying it out is half the time of saving it
    return base64.b64encode(path.read_bytes()).decode()


def _viewer_runs(out: Path, findings: list[Finding]) -> list[Row]:
    return [
        {"label": finding.label, "total": finding.data["traces"], "traces": read_jsonl(out / finding.stage / ROWS)}
        for finding in findings
        if finding.kind == "analyze" and (out / finding.stage / ROWS).exists()
    ]
