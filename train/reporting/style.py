"""The look that all plots share, and each arm's colour and marker."""

from typing import Any

# Okabe and Ito's palette, and more from Tol's. With the markers, arms can be told apart without colour.
COLOURS: tuple[str, ...] = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999933", "#882255")
COLOURS += ("#332288", "#CC0033", "#8C510A", "#AA4499", "#777777")
MARKERS = "os^DvPX<>"


def look_of(style: int) -> tuple[str, str]:
    """The colour and marker of `Arm.style`. Base, which is 0, is a black star."""
    return (COLOURS[(style - 1) % len(COLOURS)], MARKERS[(style - 1) % len(MARKERS)]) if style else ("#000000", "*")


def add_legend(figure: Any, entries: dict[str, Any], place: str, **options: Any) -> None:
    """Add one legend for the whole figure."""
    for text in figure.legend(entries.values(), entries, loc=place, frameon=False, **options).get_texts():
        text.set_parse_math(False)  # a user's $ is not the start of a formula


def new_figure(width: float, height: float, rows: int = 1, columns: int = 1, **options: Any) -> tuple[Any, Any]:
    """A figure of so many inches, and its panels, which have a light grid and no frame."""
    from matplotlib.figure import Figure  # it takes a second to import

    figure = Figure(figsize=(width, height), layout="constrained")
    panels = figure.subplots(rows, columns, **options)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
        axes.set_axisbelow(True)
    return figure, panels
