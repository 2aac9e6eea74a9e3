"""Table 2 and the layer plots of the paper."""

from typing import Any

from train.reporting.findings import Finding
from train.reporting.grid import Grid
from train.reporting.sections.section import Section, share_with_interval
from train.reporting.style import COLOURS, MARKERS, add_legend, new_figure
from train.store.files import Row

_TESTS = {"engagement": "Engagement", "disengagement": "Disengagement", "self_verification": "Self-verification"}
_METHODS = {
    "tts": "TrueThinking",
    "dropstep": "DropStep",
    "necessity": "necessity only",
    "random": "random vector",
    "attention": "attention scaling",
}
_HEADER = ["method", "best layer on test", "its flips % [95%]", "layer chosen on validation", "its test flips % [95%]"]
_NOTE = (
    "The best layer on test is the paper's figure; being a maximum, it is too high. The layer chosen on validation "
    "gives the unbiased one. Intervals treat cases as independent, though one trace may give several. Rows for a range "
    "of TTS are directions whose high steps come from that range."
)


def section(finding: Finding) -> Section:
    """The flips of each test, at the best layer and by layer."""
    tests = finding.data["tests"]
    shown = {name: tests[name] for name in _TESTS if name in tests and tests[name]["cases"].get("test")}
    grids = [
        _grid(title, shown[name]) if name in shown else Grid(f"{title}: no test case", [], [])
        for name, title in _TESTS.items()
    ]
    sizes = ", ".join(f"{count} {split}" for split, count in finding.data["traces"].items())
    note = f"Traces: {sizes}. {finding.data['unstable']} cases that rounding alone flips are left out. {_NOTE}"
    return Section(finding.stage, f"Steering: {finding.label}", grids, _figure(shown) if shown else None, note)


def _grid(title: str, test: Row) -> Grid:
    count, validation, attention = test["cases"]["test"], test["cases"].get("validation", 0), test["attention"]

    def at_best(layers: Row, split: str) -> list[str]:
        layer = max(layers, key=lambda layer: layers[layer][split])
        return [layer, f"{layers[layer]['test']}/{count} = {share_with_interval(layers[layer]['test'] / count, count)}"]

    rows = []
    for method in [*(name for name in _METHODS if name in test["flips"]), *sorted(set(test["flips"]) - set(_METHODS))]:
        layers = test["flips"][method]
        label = _METHODS.get(method, method.replace("tts", "TTS"))
        rows.append([label, *at_best(layers, "test"), *(at_best(layers, "validation") if validation else ["-", "-"])])
    caption = f"{title}: {count} test and {validation} validation cases"
    if attention["unsteered"]:
        caption += f"; attention to the step changes by {attention['steered'] / attention['unsteered'] - 1:+.0%}"
    return Grid(caption, _HEADER, rows)


def _figure(tests: Row) -> Any:
    figure, _ = new_figure(2.5 + 3.8 * len(tests), 3.6, columns=len(tests))
    legend = {}
    for axes, (name, test) in zip(figure.axes, tests.items(), strict=True):
        for (method, label), colour, marker in zip(_METHODS.items(), COLOURS, MARKERS, strict=False):
            if layers := test["flips"].get(method):
                flips = [100 * counts["test"] / test["cases"]["test"] for counts in layers.values()]
                [legend[label]] = axes.plot(list(map(int, layers)), flips, color=colour, marker=marker, markersize=4)
        axes.set(
            title=f"{_TESTS[name]} (n={test['cases']['test']})", xlabel="Layer", ylabel="Flips (%)", ylim=(-3, 103)
        )
    add_legend(figure, legend, "outside right center")
    return figure
