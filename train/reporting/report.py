"""Rebuild everything that summarises a folder: results.csv, the tables, the plots and report.html."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from train.reporting import tables
from train.reporting.comparison import Table, compare
from train.reporting.findings import load_findings
from train.reporting.grid import as_csv
from train.reporting.page import Plot, render_page
from train.reporting.problems import problem_sets
from train.reporting.records import load_records
from train.reporting.sections import sections_of
from train.reporting.sections.section import Section
from train.reporting.traces import trace_sources
from train.store.files import Row, locked, replacing, write_text

_PLOTS = {
    "frontier": (
        "Accuracy against tokens",
        "Numbers beside points are rates, and bars are 95% intervals of accuracy. No arm lies above and to the left of "
        "the dashed frontier.",
    ),
    "lengths": ("Length of the responses", "Boxes are quartiles, and whiskers the 5th and 95th percentiles."),
    "budget": (
        "Accuracy within a token budget",
        "A response that is longer than the budget counts as wrong; its answer is not forced.",
    ),
    "thinking": ("Thinking and answer tokens", "The answer is the part of a response that follows its reasoning."),
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    tables: list[tables.Grids]
    rows: list[Row]  # of results.csv
    plots: list[Path]
    sections: list[Section]
    differences: list[Row]  # the rows of comparison.csv


def write_results_csv(out: Path) -> None:
    """Only results.csv, which is quick enough to write after every job."""
    with locked(out, "report"):
        if records := load_records(out):
            write_text(out / "results.csv", as_csv(tables.flat_rows(records)))


def write_report(out: Path, against: Sequence[str] = ()) -> Report | None:
    """None if the folder holds nothing to report. `against` names arms, besides base, to compare every arm with."""
    with locked(out, "report"):
        records, findings = load_records(out), load_findings(out)
        if not records and not findings:
            return None
        compared, rows, sections = compare(records, against), tables.flat_rows(records), sections_of(findings)
        grids = list(map(tables.grids_of, compared))
        differences = tables.comparison_rows(grids)
        if records:
            _warn_of_absent(against, compared)
            write_text(out / "results.csv", as_csv(rows))
            write_text(out / "comparison.csv", as_csv(differences))
            write_text(out / "results.md", tables.as_markdown(grids))
            write_text(out / "results.tex", tables.as_latex(grids))
        for stale in (file for kind in _PLOTS for file in out.glob(f"plots/{kind}-[0-9].p[nd][gf]")):
            stale.unlink()
        plots = [_plots(out, table, number) for number, table in enumerate(compared, start=1)]
        page = render_page(
            list(zip(grids, plots, strict=True)),
            [(s, s.figure and Plot(_save(s.figure, out, s.name), s.title, "")) for s in sections],
            problem_sets(out, compared),
            trace_sources(out, compared, findings),
        )
        write_text(out / "report.html", page)
        return Report(grids, rows, [plot.file for group in plots for plot in group], sections, differences)


def _warn_of_absent(against: Sequence[str], compared: list[Table]) -> None:
    for name in against:
        if not any(table.named(name) for table in compared):
            methods = ", ".join(sorted({arm.method for table in compared for arm in table.arms}))
            log.warning("report.against names %r, which has no results yet; these have: %s", name, methods)


def _plots(out: Path, table: Table, number: int) -> list[Plot]:
    from train.reporting import lengths, plot  # they import matplotlib, which takes a second

    arms = lengths.shown_arms(table)
    figures = {
        "frontier": plot.frontier_figure(table),
        "lengths": lengths.distribution_figure(table, arms),
        "budget": lengths.budget_figure(table, arms),
        "thinking": lengths.thinking_figure(table, arms),
    }
    plots = []
    for kind, (title, note) in _PLOTS.items():
        if kind != "frontier" and len(arms) < len(table.arms):
            note += f" Shown: {len(arms)} of {len(table.arms)} arms, those in report.against and on the frontier first."
        if figures[kind]:
            plots.append(Plot(_save(figures[kind], out, f"{kind}-{number}"), title, note))
    return plots


def _save(figure: Any, out: Path, name: str) -> Path:
    """As PDF and PNG."""
    from matplotlib import rc_context

    path = out / "plots" / f"{name}.png"
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=160)
    figure.set_layout_engine("none")  # laying it out is half the time of saving it
    # Publishers refuse the default Type 3 fonts. Without a date, equal results give an equal file.
    with replacing(path.with_suffix(".pdf")) as temporary, rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary, metadata={"CreationDate": None})
    return path
