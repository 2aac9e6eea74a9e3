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


def style_axes(axes: Any) -> None:
    """Give a panel a light grid and no frame."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.set_axisbelow(True)
