"""Plots of where the tokens go: their distribution, accuracy within a budget, and thinking against answering."""

from itertools import cycle
from typing import Any

import numpy as np

from train.reporting.comparison import Arm, Cell, Table
from train.reporting.plot import COLOURS, add_legend, figure_for, wrapped

MAX_ARMS = 16


def shown_arms(table: Table) -> list[Arm]:
    """As many as one plot can tell apart, in the table's order."""
    chosen = {arm.label for arm in table.by_interest()[:MAX_ARMS]}
    return [arm for arm in table.arms if arm.label in chosen]


def responses(cell: Cell) -> np.ndarray:
    """The tokens of every response of every seed, and whether each is right."""
    return np.array([(s.tokens, s.correct) for record in cell.records for s in record.samples], dtype=float).T


def accuracy_by_budget(cell: Cell) -> tuple[np.ndarray, np.ndarray]:
    """Budgets, and the share of responses that are right and no longer than each."""
    tokens, correct = responses(cell)
    budgets, places = np.unique(tokens, return_inverse=True)
    return budgets, np.bincount(places, correct).cumsum() / len(tokens)


def distribution_figure(table: Table, arms: list[Arm]) -> Any:
    """A box for each arm."""
    figure = _with_a_row_for_each(table, arms, _length_label(arms))
    for axes, benchmark in zip(figure.axes, table.benchmarks, strict=True):
        if rows := {row: responses(arm.cells[benchmark])[0] for row, arm in enumerate(arms) if benchmark in arm.cells}:
            style = {"boxprops": {"facecolor": COLOURS[4]}, "medianprops": {"color": "black"}, "patch_artist": True}
            shape = {"whis": (5, 95), "showfliers": False, "widths": 0.6, "orientation": "horizontal"}
            axes.boxplot(list(rows.values()), positions=list(rows), manage_ticks=False, **shape, **style)
        axes.set_xlim(left=0)
    return figure


def budget_figure(table: Table, arms: list[Arm]) -> Any:
    """A curve for each arm."""
    figure, legend = figure_for(table, [arm.label for arm in arms]), {}
    for axes, benchmark in zip(figure.axes, table.benchmarks, strict=True):
        styles = cycle([(colour, line) for line in ("-", "--") for colour in COLOURS])
        curves = {arm.label: accuracy_by_budget(arm.cells[benchmark]) for arm in arms if benchmark in arm.cells}
        end = max((budgets[-1] for budgets, _ in curves.values()), default=0)
        for arm in arms:
            colour, line = ("black", "-") if arm.method == "base" else next(styles)
            if arm.label in curves:
                budgets, shares = curves[arm.label]
                points = [0, *budgets, end], 100 * np.array([0, *shares, shares[-1]])
                [legend[arm.label]] = axes.step(*points, where="post", color=colour, linestyle=line, linewidth=1.2)
        axes.set(xlabel=f"Budget: {_length_label(arms).lower()}", ylabel="Right within the budget (%)")
    add_legend(figure, legend, "outside right center")
    return figure


def thinking_figure(table: Table, arms: list[Arm]) -> Any:
    """A bar for each arm whose thinking was counted; None if there is none."""
    if not (arms := [arm for arm in arms if any(cell.thinking_tokens is not None for cell in arm.cells.values())]):
        return None
    figure, legend = _with_a_row_for_each(table, arms, "Mean tokens per response"), {}
    for axes, benchmark in zip(figure.axes, table.benchmarks, strict=True):
        for row, arm in enumerate(arms):
            if (cell := arm.cells.get(benchmark)) and (thinking := cell.thinking_tokens) is not None:
                legend["thinking"] = axes.barh(row, thinking, 0.6, color=COLOURS[0])
                legend["answer"] = axes.barh(row, cell.tokens - thinking, 0.6, left=thinking, color=COLOURS[1])
    add_legend(figure, legend, "outside right center")
    return figure


def _with_a_row_for_each(table: Table, arms: list[Arm], xlabel: str) -> Any:
    figure = figure_for(table, [arm.label for arm in arms], sharey=True)
    figure.axes[0].set_yticks(range(len(arms)), [wrapped(arm.label) for arm in arms], parse_math=False)
    for axes in figure.axes:
        axes.set(xlabel=xlabel, ylim=(len(arms) - 0.4, -0.6))
    return figure


def _length_label(arms: list[Arm]) -> str:
    records = (record for arm in arms for cell in arm.cells.values() for record in cell.records)
    means = any(record.conditions["evaluate.samples"] * len(record.results) > len(record.samples) for record in records)
    return "Mean tokens of a problem's samples" if means else "Tokens per response"
