"""Rebuild everything that summarises a folder: results.csv, the verdict, the tables, the plots and report.html."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from train.reporting import tables
from train.reporting.comparison import Panel, compare
from train.reporting.decision import DECISION, Decision, decide_after_the_fact, load_decision, save_decision
from train.reporting.findings import load_findings
from train.reporting.grid import as_csv, markdown_text, printable
from train.reporting.latex import as_latex
from train.reporting.page import Plot, render_page
from train.reporting.plot import figure_of
from train.reporting.problems import problem_sets
from train.reporting.records import Record, load_records
from train.reporting.sections import sections_of
from train.reporting.sections.section import Section
from train.reporting.traces import trace_sources
from train.store.files import ROWS, Row, digest, locked, read_json, replacing, write_json, write_text

MAX_ARMS = 16  # that a plot of lengths can tell apart
_OUTDATED = "Results have changed since this decision was made. Run its command again to bring it up to date."
_PLOTS = {
    "frontier": (
        "Accuracy against tokens",
        "Each arm is placed by its paired difference from base. Thin bars are 95% intervals, and thick bars the range "
        "that capped responses allow. Numbers are rates.",
    ),
    "lengths": ("Length of the responses", "Boxes are quartiles, and whiskers the 5th and 95th percentiles."),
    "budget": (
        "Accuracy within a token budget",
        "A response that is longer than the budget counts as wrong; its answer is not forced.",
    ),
    "thinking": ("Thinking and answer tokens", "The answer, which is paler, is the part that follows the reasoning."),
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    """What was written, for the console and W&B."""

    tables: list[tables.Grids]
    rows: list[Row]  # of results.csv
    plots: list[Path]
    sections: list[Section]
    differences: list[Row]  # the rows of comparison.csv
    decision: Decision | None
    verdict: list[str]


def write_results_csv(out: Path) -> None:
    """Write only results.csv, which is quick enough to do after every job."""
    with locked(out, "report"):
        if records := load_records(out):
            write_text(out / "results.csv", as_csv(tables.flat_rows(records)))


def write_report(out: Path, against: Sequence[str] = (), tolerance: float = 0.02) -> Report | None:
    """Write all the files, or return None if the folder holds nothing to report.

    `against` names arms, besides base, to compare every arm with. The verdict is that of the folder's race, or else
    one made after the fact at `tolerance`.
    """
    with locked(out, "report"):
        records, findings = load_records(out), load_findings(out)
        if not records and not findings:
            return None
        decision = _decision(out, records, tolerance)
        verdict = [*decision.sentences(), *[_OUTDATED] * decision.is_outdated(records)] if decision else []
        panels = sorted(compare(records, against), key=lambda panel: _rank(panel, decision))
        grids, overviews = list(map(tables.grids_of, panels)), tables.overviews(panels)
        rows, differences = tables.flat_rows(records), [row for t in grids for grid in t.all for row in grid.numbers]
        if records:
            _warn_of_absent(against, panels)
            every = [*chain.from_iterable(table.all for table in grids), *overviews]
            blocks = [f"## {markdown_text(grid.caption)}\n\n{grid.markdown()}\n" for grid in every]
            write_text(out / "results.csv", as_csv(rows))
            write_text(out / "comparison.csv", as_csv(differences))
            write_text(out / "results.md", "\n".join([markdown_text(" ".join(verdict)) + "\n", *blocks]).lstrip())
            write_text(out / "results.tex", as_latex(*every))
        tolerance, sections = decision.tolerance if decision else tolerance, sections_of(findings)
        # Plots and the page take most of the time, so they are made again only when something has changed.
        stamp = out / "plots" / ".state.json"
        shown = [version("ttsprune"), rows, str(decision), list(against), tolerance]
        state = read_json(stamp) if stamp.exists() else {}
        if state.get("digest") != _digest_of_files(out, shown):
            for stale in (file for kind in _PLOTS for file in out.glob(f"plots/{kind}-[0-9]*.p[nd][gf]")):
                stale.unlink()
            plots = [_plots(out, panel, number, tolerance) for number, panel in enumerate(panels, start=1)]
            analyses = [(s, s.figure and _save(s.figure, out, s.name, s.title, "")) for s in sections]
            data = {"problems": problem_sets(out, panels), "traces": trace_sources(out, panels, findings)}
            comparisons = list(zip(grids, plots, strict=True))
            write_text(out / "report.html", render_page(verdict, decision, comparisons, overviews, analyses, data))
            state = {"digest": _digest_of_files(out, shown), "plots": [plot.file.name for plot in chain(*plots)]}
            write_json(stamp, state)
        files = [out / "plots" / name for name in state["plots"]]
        return Report(grids, rows, files, sections, differences, decision, list(map(printable, verdict)))


def _digest_of_files(out: Path, arguments: list[Any]) -> str:
    """A digest that changes with any file that the page and the plots are made from, or consist of."""
    patterns = ("results/[!.]*", "findings/[!.]*", f"[!.]*/{ROWS}", "plots/[!.]*", "report.html")
    files = sorted(file for pattern in patterns for file in out.glob(pattern))
    return digest([arguments, [(str(file.relative_to(out)), file.stat().st_mtime_ns) for file in files]])


def _decision(out: Path, records: list[Record], tolerance: float) -> Decision | None:
    if (saved := load_decision(out)) and not saved.after_the_fact:
        return saved
    if decision := decide_after_the_fact(records, tolerance):
        save_decision(out, decision)
    else:
        (out / DECISION).unlink(missing_ok=True)
    return decision


def _rank(panel: Panel, decision: Decision | None) -> tuple[int, int]:
    """The panel on which the choice was made comes first, then that of its test, then the larger ones."""
    keys = {record.key for arm in panel.arms for record in arm.records}
    used = decision is not None and not keys.isdisjoint(decision.basis)
    return -(used + (used and decision is not None and panel.benchmark in decision.chosen_on)), -len(panel.arms)


def _warn_of_absent(against: Sequence[str], panels: list[Panel]) -> None:
    for name in against:
        if not any(panel.named(name) for panel in panels):
            names = ", ".join(sorted({arm.label for panel in panels for arm in panel.arms}))
            log.warning("report.against names %r, which has no results yet; these have: %s", name, names)


def _plots(out: Path, panel: Panel, number: int, tolerance: float) -> list[Plot]:
    """Draw a panel's plots. A lone arm gets none, unless it leads the report."""
    arms, plots = sorted(panel.by_interest()[:MAX_ARMS], key=panel.arms.index), []
    for kind, (title, note) in _PLOTS.items() if number == 1 or len(arms) > 1 else ():
        if kind != "frontier" and len(arms) < len(panel.arms):
            note += f" Shown: {len(arms)} of {len(panel.arms)} arms, those in report.against and on the frontier first."
        if kind != "thinking" or any(arm.mean("thinking_tokens") is not None for arm in arms):
            plots.append(_save(figure_of(kind, panel, arms, tolerance), out, f"{kind}-{number}", title, note))
    return plots


def _save(figure: Any, out: Path, name: str, title: str, note: str) -> Plot:
    """Write a figure as PNG and PDF."""
    from matplotlib import rc_context

    path = out / "plots" / f"{name}.png"
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=160)
    figure.set_layout_engine("none")  # laying it out is half the time of saving it
    # Publishers refuse the default Type 3 fonts. Without a date, equal results give an equal file.
    with replacing(path.with_suffix(".pdf")) as temporary, rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary, metadata={"CreationDate": None})
    return Plot(path, title, note, figure.get_figwidth())
