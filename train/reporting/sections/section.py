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
    interval = wilson(share, count)
    return f"{100 * share:.0f} [{100 * interval.low:.0f}, {100 * interval.high:.0f}]"
