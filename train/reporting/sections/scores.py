"""Figures 2 and 3 of the paper, with several runs side by side."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from train.reporting.findings import Finding
from train.reporting.grid import Grid
from train.reporting.sections.section import Section
from train.reporting.style import COLOURS, add_legend, new_figure
from train.store.files import Row
from tts.scoring.scored import DECORATIVE
from tts.text.taxonomy import STEP_TYPES

_NOTE = (
    f"A step is decorative at TTS {DECORATIVE} or less. Intervals resample whole traces. A step counts as necessary or "
    "sufficient when the size of that effect is above the run's mean. Traces that were skipped, or that have no step "
    "before their answer, are left out. What a step does is decided by keyword rules, not by a model: a calculation "
    "has arithmetic or an equation, and a step that only mentions a number counts as “number”."
)


def section(findings: Sequence[Finding]) -> Section:
    """The statistics of every scoring run, in one table and one figure."""
    header = ["run", "traces", "left out", "steps", "mean TTS [95%]", "decorative % [95%]", "TTS > 0.3", "TTS > 0.7"]
    grid = Grid("True Thinking Scores", header, [[finding.label, *_cells(finding.data)] for finding in findings])
    uncounted = [f" Score {f.label} again to count what its steps do." for f in findings if not _types(f.data)]
    return Section("scores", "Which steps matter", [grid], _figure(findings), _NOTE + "".join(uncounted))


def _types(data: Row) -> Row:
    """The counts of what steps do, unless they were made by other rules than today's."""
    return dict(data["types"]) if tuple(data["types"]) == STEP_TYPES else {}


def _cells(data: Row) -> list[str]:
    return [
        *(str(data[key]) for key in ("traces", "left_out", "steps")),
        "{value:.3f} [{low:.3f}, {high:.3f}]".format(**data["mean_tts"]),
        "{value:.0f} [{low:.0f}, {high:.0f}]".format(**{key: 100 * value for key, value in data["decorative"].items()}),
        *(f"{data[key]:.1%}" for key in ("above_0_3", "above_0_7")),
    ]


def _figure(findings: Sequence[Finding]) -> Any:
    figure, ((histogram, position), (quadrants, types)) = new_figure(10, 6.4, rows=2, columns=2)
    legend = {}
    for slot, (finding, colour) in enumerate(zip(findings, cycle(COLOURS))):
        data = finding.data
        shares = 100 * np.array(data["histogram"]) / data["steps"]
        histogram.stairs(shares, np.linspace(0, 1, len(shares) + 1), color=colour, linewidth=1.5)
        means = np.array(data["by_position"], dtype=float)
        centres, filled = 100 * (np.arange(len(means)) + 0.5) / len(means), ~np.isnan(means)
        [legend[finding.label]] = position.plot(centres[filled], means[filled], "o-", color=colour, markersize=4)
        decorative = {name: counts["decorative"] for name, counts in _types(data).items()}
        for axes, counts in ((quadrants, data["quadrants"]), (types, decorative)):
            if not counts:
                continue
            height, places = 0.8 / len(findings), np.arange(len(counts))
            shares = 100 * np.array(list(counts.values())) / max(1, sum(counts.values()))
            bars = axes.barh(places - 0.4 + (slot + 0.5) * height, shares, height, color=colour)
            axes.bar_label(bars, fmt="%.0f", padding=2, fontsize=8)
            axes.set_yticks(places, list(counts))
    histogram.set(title="Distribution of TTS", xlabel="TTS", ylabel="Steps (%)", yscale="log")
    position.set(title="TTS by position", xlabel="Position in the reasoning (%)", ylabel="Mean TTS", ylim=(0, None))
    quadrants.set(title="Necessity and sufficiency", xlabel="Steps (%)")
    types.set(title="What decorative steps do, by keyword rules", xlabel="Decorative steps (%)")
    for axes in (quadrants, types):
        axes.invert_yaxis()
    add_legend(figure, legend, "outside lower center")
    return figure
