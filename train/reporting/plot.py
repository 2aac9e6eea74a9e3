"""Accuracy against tokens, with the frontier."""

from dataclasses import replace
from itertools import cycle
from typing import Any

from matplotlib.figure import Figure

from train.reporting.comparison import Arm, Table, frontier

# Okabe and Ito's palette. With the markers, it can be told apart without colour.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999933", "#882255")
MARKERS = "os^DvPX<>"


def frontier_figure(table: Table) -> Any:
    """A panel for each benchmark, and a line for each method through its rates."""
    series: dict[str, list[Arm]] = {}
    for arm in table.arms:
        series.setdefault(replace(arm, rate=0).label, []).append(arm)
    figure = figure_for(table, list(series))
    styles = dict(zip([name for name in series if name != "base"], zip(cycle(COLOURS), cycle(MARKERS)), strict=False))
    legend = {}
    for axes, benchmark in zip(figure.axes, table.benchmarks, strict=True):
        for name, arms in series.items():
            if shown := [arm for arm in arms if benchmark in arm.cells]:
                legend[name] = _draw(axes, shown, benchmark, *styles.get(name, ("black", "*")))
        cells = [arm.cells[benchmark] for arm in table.arms if benchmark in arm.cells]
        best = frontier((cell.tokens, 100 * cell.accuracy.value) for cell in cells)
        best.append((max(cell.tokens for cell in cells), best[-1][1]))
        [legend["frontier"]] = axes.step(*zip(*best, strict=True), where="post", color="0.55", linestyle="--", zorder=0)
        axes.set(xlabel="Mean tokens per response", ylabel="Accuracy (%)")
        axes.margins(x=0.1)
    add_legend(figure, legend, "outside right center")
    return figure


def figure_for(table: Table, labels: list[str], **options: Any) -> Any:
    """A titled panel for each benchmark, with room for `labels` beside them."""
    lines = [line for label in labels for line in wrapped(label).split("\n")]
    width = 0.8 + 0.085 * max(map(len, lines)) + 4.2 * len(table.benchmarks)
    figure = Figure(figsize=(width, max(3.8, 1 + 0.22 * len(lines))), layout="constrained")
    figure.subplots(1, len(table.benchmarks), **options)
    for axes, benchmark in zip(figure.axes, table.benchmarks, strict=True):
        axes.set_title(benchmark, fontsize=11, parse_math=False)
        style_axes(axes)
    return figure


def wrapped(label: str) -> str:
    """A long label, with each of its settings on a line."""
    return label if len(label) < 40 else label.replace(", ", ",\n")


def add_legend(figure: Any, entries: dict[str, Any], place: str) -> None:
    """One legend for the whole figure."""
    for text in figure.legend(entries.values(), list(map(wrapped, entries)), loc=place, frameon=False).get_texts():
        text.set_parse_math(False)  # a user's $ is not the start of a formula


def style_axes(axes: Any) -> None:
    """The look that all our plots share."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.set_axisbelow(True)


def _draw(axes: Any, arms: list[Arm], benchmark: str, colour: str, marker: str) -> Any:
    cells = [arm.cells[benchmark] for arm in arms]
    tokens, accuracy = [cell.tokens for cell in cells], [100 * cell.accuracy.value for cell in cells]
    lows, highs = [100 * cell.accuracy.low for cell in cells], [100 * cell.accuracy.high for cell in cells]
    axes.vlines(tokens, lows, highs, color=colour, alpha=0.35, linewidth=1)
    for arm, point in zip(arms, zip(tokens, accuracy, strict=True), strict=True):
        if arm.rate:
            axes.annotate(f"{arm.rate:g}", point, xytext=(5, 4), textcoords="offset points", fontsize=8, color=colour)
    style = {"marker": marker, "markersize": 11 if marker == "*" else 6, "linestyle": "-" if len(arms) > 1 else ""}
    return axes.plot(tokens, accuracy, color=colour, linewidth=1, **style)[0]
