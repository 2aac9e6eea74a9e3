"""One part of the report."""

from dataclasses import dataclass
from typing import Any

from train.reporting.grid import Grid
from train.reporting.intervals import wilson


@dataclass(frozen=True)
class Section:
    name: str  # of its plot's files
    title: str
    grids: list[Grid]
    figure: Any  # None where there is nothing to draw
    note: str


def share_with_interval(share: float, count: int) -> str:
    """In percent, with its Wilson interval."""
    low, high = wilson(share, count)
    return f"{100 * share:.0f} [{100 * low:.0f}, {100 * high:.0f}]"
