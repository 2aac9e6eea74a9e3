"""The plots that compare a panel's arms."""

import textwrap
from itertools import cycle
from typing import Any

import numpy as np

from train.reporting.comparison import Arm, Panel
from train.reporting.grid import printable
from train.reporting.labels import grouped
from train.reporting.style import add_legend, look_of, new_figure

_WIDTH = 5.4  # inches: narrow enough to be read in a paper or on a phone
_LINE = 0.19  # inches for a line of labels


def figure_of(kind: str, panel: Panel, arms: list[Arm], tolerance: float) -> Any:
    """The `frontier` plot of all of a panel's arms, or the `lengths`, `budget` or `thinking` plot of those given."""
    others = {"lengths": lengths_figure, "budget": budget_figure, "thinking": thinking_figure}
    figure = frontier_figure(panel, tolerance) if kind == "frontier" else others[kind](arms)
    figure.axes[0].set_title(printable(panel.benchmark), fontsize=10, parse_math=False)
    return figure


def frontier_figure(panel: Panel, tolerance: float) -> Any:
    """Accuracy against tokens, with a line through each method's rates, and the loss that is tolerated."""
    series = grouped(panel.arms, lambda arm: arm.name.series)
    figure, axes = new_figure(_WIDTH, 3.2 + _LINE * (_lines(list(series)) / 2 + 2))
    legend = {name if arms[1:] else arms[0].label: _draw_series(axes, panel, arms) for name, arms in series.items()}
    best = sorted((tokens, 100 * accuracy.value) for tokens, accuracy in map(panel.place, panel.unbeaten))
    best.append((max(panel.place(arm)[0] for arm in panel.arms), best[-1][1]))
    [legend["frontier"]] = axes.step(*zip(*best, strict=True), where="post", color="0.55", linestyle="--", zorder=0)
    for base in panel.named("base"):
        top = 100 * base.outcomes.accuracy.value
        band = axes.axhspan(top - 100 * tolerance, top, color="#009E73", alpha=0.15, linewidth=0)
        legend[f"within {100 * tolerance:g} points of base"] = band
    axes.set(xlabel="Mean tokens per response", ylabel="Accuracy (%)")
    axes.margins(x=0.07)
    _legend_below(figure, legend)
    return figure


def lengths_figure(arms: list[Arm]) -> Any:
    """A box of response lengths for each arm."""
    figure, axes = _figure_of_rows(arms, _length_label(arms))
    shape = {"whis": (5, 95), "showfliers": False, "widths": 0.6, "orientation": "horizontal", "manage_ticks": False}
    lengths, style = [_responses(arm)[0] for arm in arms], {"medianprops": {"color": "black"}, "patch_artist": True}
    for box, arm in zip(
        axes.boxplot(lengths, positions=range(len(arms)), **shape, **style)["boxes"], arms, strict=True
    ):
        box.set_facecolor((look_of(arm.style)[0], 0.6))
    axes.set_xlim(left=0)
    return figure


def budget_figure(arms: list[Arm]) -> Any:
    """For each arm, the share of responses that are right and no longer than a budget."""
    figure, axes = new_figure(_WIDTH, 3 + _LINE * (_lines([arm.label for arm in arms]) / 2 + 1))
    end, legend = max(_responses(arm)[0].max() for arm in arms), {}
    for same in grouped(arms, lambda arm: arm.style).values():
        for arm, line in zip(same, cycle(["-", "--", ":", "-."])):
            tokens, correct = _responses(arm)
            budgets, places = np.unique(tokens, return_inverse=True)
            shares = 100 * np.bincount(places, correct).cumsum() / len(tokens)
            style = {"color": look_of(arm.style)[0], "linestyle": line, "linewidth": 1.2}
            [legend[arm.label]] = axes.step([0, *budgets, end], [0, *shares, shares[-1]], where="post", **style)
    axes.set(xlabel=f"Budget: {_length_label(arms).lower()}", ylabel="Right within the budget (%)")
    _legend_below(figure, legend)
    return figure


def thinking_figure(arms: list[Arm]) -> Any:
    """A bar of thinking and answer tokens for each arm whose thinking was counted."""
    counted = {arm: mean for arm in arms if (mean := arm.mean("thinking_tokens")) is not None}
    figure, axes = _figure_of_rows(list(counted), "Mean tokens: thinking, then answer")
    for row, (arm, thinking) in enumerate(counted.items()):
        axes.barh(row, thinking, 0.6, color=look_of(arm.style)[0])
        axes.barh(row, arm.outcomes.tokens.mean() - thinking, 0.6, thinking, color=look_of(arm.style)[0], alpha=0.35)
    return figure


def _draw_series(axes: Any, panel: Panel, arms: list[Arm]) -> Any:
    (colour, marker), points = look_of(arms[0].style), []
    for arm in arms:
        tokens, accuracy = panel.place(arm)
        points.append((tokens, 100 * accuracy.value))
        change = panel.changes.get(arm)
        down, up = (change.least, change.most) if change else (0, arm.outcomes.unsettled.mean())
        centre = 100 * (accuracy.value - (change.accuracy.value if change else 0))
        axes.plot(
            [tokens] * 2, 100 * np.clip([accuracy.low, accuracy.high], 0, 1), color=colour, alpha=0.35, linewidth=1
        )
        if down < up:
            band = {"color": colour, "alpha": 0.35, "linewidth": 5, "solid_capstyle": "butt"}
            axes.plot([tokens] * 2, [centre + 100 * down, centre + 100 * up], **band)
        if len(arms) > 1:
            axes.annotate(
                f"{arm.name.rate:g}", points[-1], (5, 4), textcoords="offset points", fontsize=9, color=colour
            )
    style = {"marker": marker, "markersize": 11 if marker == "*" else 6, "linestyle": "-" if len(arms) > 1 else ""}
    return axes.plot(*zip(*points, strict=True), color=colour, linewidth=1, zorder=3, **style)[0]


def _figure_of_rows(arms: list[Arm], xlabel: str) -> tuple[Any, Any]:
    tallest = max(_lines([arm.label]) for arm in arms)
    figure, axes = new_figure(_WIDTH, 0.8 + len(arms) * (0.1 + _LINE * tallest))
    axes.set_yticks(range(len(arms)), [_wrapped(arm.label) for arm in arms], parse_math=False)
    axes.set(xlabel=xlabel, ylim=(len(arms) - 0.4, -0.6))
    axes.locator_params(axis="x", nbins=5)
    return figure, axes


def _legend_below(figure: Any, entries: dict[str, Any]) -> None:
    wrapped = {_wrapped(name): handle for name, handle in entries.items()}
    add_legend(figure, wrapped, "outside lower center", ncols=2, columnspacing=1, labelspacing=0.3, handletextpad=0.4)


def _wrapped(label: str) -> str:
    return textwrap.fill(printable(label), 26)


def _lines(labels: list[str]) -> int:
    return sum(1 + _wrapped(label).count("\n") for label in labels)


def _responses(arm: Arm) -> np.ndarray:
    """The tokens of every response of every seed, and whether each is right."""
    return np.array([(s.tokens, s.correct) for record in arm.records for s in record.samples], dtype=float).T


def _length_label(arms: list[Arm]) -> str:
    records = (record for arm in arms for record in arm.records)
    means = any(record.conditions["evaluate.samples"] * len(record.results) > len(record.samples) for record in records)
    return "Mean tokens of a problem's samples" if means else "Tokens per response"
