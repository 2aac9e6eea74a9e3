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
from train.reporting.problems import problem_sets
from train.reporting.records import Record, load_records
from train.reporting.sections import sections_of
from train.reporting.sections.section import Section
from train.reporting.traces import trace_sources
from train.store.files import Row, digest, locked, replacing, write_text

MAX_ARMS = 16  # that a plot of lengths can tell apart
_FORMATS = (".png", ".pdf")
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


def write_report(
    out: Path, against: Sequence[str] = (), tolerance: float = 0.02, decision: Decision | None = None
) -> Report | None:
    """Write all the files, or return None if the folder holds nothing to report.

    `against` names arms, besides base, to compare every arm with. Without a `decision`, the verdict is that of the
    folder's race, or else one made after the fact at `tolerance`.
    """
    with locked(out, "report"):
        records, findings = load_records(out), load_findings(out)
        if not records and not findings:
            return None
        decision = decision or _decision(out, records, tolerance)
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
            write_text(out / "results.tex", "\n".join(as_latex(grid) for grid in every if grid.rows))
        tolerance, sections = decision.tolerance if decision else tolerance, sections_of(findings)
        plots = [_plots(out, panel, number, tolerance) for number, panel in enumerate(panels, start=1)]
        page = render_page(
            verdict,
            decision,
            list(zip(grids, plots, strict=True)),
            overviews,
            [(section, _section_plot(out, section)) for section in sections],
            {"problems": problem_sets(out, panels), "traces": trace_sources(out, panels, findings)},
        )
        write_text(out / "report.html", page)
        files = [plot.file for group in plots for plot in group]
        for file in (file for kind in _PLOTS for file in out.glob(f"plots/{kind}-[0-9]*.p[nd][gf]")):
            if file.with_suffix(".png") not in files:
                file.unlink()
        return Report(grids, rows, files, sections, differences, decision, list(map(printable, verdict)))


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
    """A panel's plots, drawn again only if it has changed. A lone arm gets none, unless it leads the report."""
    arms = sorted(panel.by_interest()[:MAX_ARMS], key=panel.arms.index)
    files = {kind: out / "plots" / f"{kind}-{number}.png" for kind in _PLOTS if number == 1 or len(arms) > 1}
    if all(arm.mean("thinking_tokens") is None for arm in arms):
        files.pop("thinking", None)
    figures = [(arm.label, arm.style, arm in arms, [r.metrics() for r in arm.records]) for arm in panel.arms]
    state = digest([version("ttsprune"), panel.title, tolerance, figures, list(map(str, panel.changes.values()))])
    stamp, wanted = out / "plots" / f".drawn-{number}", [f.with_suffix(end) for f in files.values() for end in _FORMATS]
    if files and not (all(map(Path.exists, [stamp, *wanted])) and stamp.read_text() == state):
        from train.reporting.plot import figure_of  # it imports matplotlib, which takes a second

        stamp.unlink(missing_ok=True)
        for kind, file in files.items():
            _save(figure_of(kind, panel, arms, tolerance), file)
        write_text(stamp, state)
    fewer = f" Shown: {len(arms)} of {len(panel.arms)} arms, those in report.against and on the frontier first."
    return [
        Plot(file, _PLOTS[kind][0], _PLOTS[kind][1] + fewer * (kind != "frontier" and arms != panel.arms))
        for kind, file in files.items()
    ]


def _section_plot(out: Path, section: Section) -> Plot | None:
    if not section.figure:
        return None
    _save(section.figure, file := out / "plots" / f"{section.name}.png")
    return Plot(file, section.title, "", section.figure.get_figwidth())


def _save(figure: Any, path: Path) -> None:
    """Write a figure as PNG and PDF."""
    from matplotlib import rc_context

    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=160)
    figure.set_layout_engine("none")  # laying it out is half the time of saving it
    # Publishers refuse the default Type 3 fonts. Without a date, equal results give an equal file.
    with replacing(path.with_suffix(".pdf")) as temporary, rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary, metadata={"CreationDate": None})
