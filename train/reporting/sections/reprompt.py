"""Figure 4 of the paper."""

from dataclasses import astuple
from typing import Any

import numpy as np

from train.reporting.findings import Finding
from train.reporting.grid import Grid
from train.reporting.intervals import wilson
from train.reporting.sections.section import Section, share_with_interval
from train.reporting.style import COLOURS, MARKERS, add_legend, new_figure
from train.store.files import Row

_CURVES = {"lowest": "lowest TTS removed", "highest": "highest TTS removed", "random": "random steps removed"}
_CURVES |= {"llmlingua": "LLMLingua-2"}
_POINTS = {"concise": "asked to be concise", "word_limit": "asked for 100 words", "no_reasoning": "no reasoning"}
_LABELS = {"whole": "whole reasoning"} | _CURVES | _POINTS
_NOTE = (
    "The model is cued for its answer after the pruned reasoning. Where that reasoning still states the answer, the "
    "model can copy it; reprompt.hide_answer=true removes such steps first. The two requests for brevity are new "
    "responses, on problems chosen because the usual prompt solved them, which counts against them."
)


def section(finding: Finding) -> Section:
    """Accuracy under each way to shorten the reasoning."""
    data = finding.data
    rows = [
        [
            _LABELS[point["condition"]],
            f"{point['rate']:g}" if point["condition"] in _CURVES else "-",
            share_with_interval(point["accuracy"], data["n"]),
            f"{point['tokens']:.0f}",
            f"{point['states_answer']:.0%}",
        ]
        for point in sorted(data["points"], key=lambda point: list(_LABELS).index(point["condition"]))
    ]
    caption = f"{data['n']} correct traces" + (
        f" ({data['left_out']} more have no scored step)" if data["left_out"] else ""
    )
    caption += ", without the steps that state the answer" if data["hide_answer"] else ""
    grid = Grid(caption, ["condition", "rate", "accuracy % [95%]", "reasoning tokens", "states the answer"], rows)
    return Section(finding.stage, f"Prune and re-prompt: {finding.label}", [grid], _figure(data), _NOTE)


def _figure(data: Row) -> Any:
    figure, (by_rate, by_tokens) = new_figure(10.5, 3.8, columns=2, sharey=True)
    legend = {}
    for (name, label), colour, marker in zip((_CURVES | _POINTS).items(), COLOURS, MARKERS, strict=False):
        if points := [point for point in data["points"] if point["condition"] == name]:
            if name in _CURVES:
                points = sorted(
                    points + [p for p in data["points"] if p["condition"] == "whole"], key=lambda p: p["rate"]
                )
            rate, tokens, accuracy = np.array([[p["rate"], p["tokens"], p["accuracy"]] for p in points]).T
            _, low, high = 100 * np.array([astuple(wilson(share, data["n"])) for share in accuracy]).T
            style = {"color": colour, "marker": marker, "markersize": 5, "linestyle": "-" if name in _CURVES else ""}
            [legend[label]] = by_tokens.plot(tokens, 100 * accuracy, **style)
            if name in _CURVES:
                by_rate.plot(100 * rate, 100 * accuracy, **style)
                by_rate.fill_between(100 * rate, low, high, color=colour, alpha=0.1, linewidth=0)
            else:
                by_tokens.vlines(tokens, low, high, color=colour, alpha=0.4)
    by_rate.set(xlabel="Removed (%)", ylabel="Accuracy (%)", ylim=(-3, 103))
    by_tokens.set(xlabel="Mean tokens of reasoning")
    add_legend(figure, legend, "outside right center")
    return figure
