"""report.html: one file that holds its data, plots and downloads, and needs no network."""

import base64
import gzip
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from train.reporting.sections.section import Section
from train.reporting.tables import Grids
from train.store.files import Row


@dataclass(frozen=True)
class Plot:
    file: Path  # the PNG; its PDF lies beside it
    title: str
    note: str


def render_page(
    comparisons: Sequence[tuple[Grids, list[Plot]]],
    sections: Sequence[tuple[Section, Plot | None]],
    problems: Row,
    traces: Row,
) -> str:
    """The page's text."""
    templates = Environment(loader=PackageLoader("train.reporting"), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"base64": _base64, "file_name": lambda text: re.sub(r"\W+", "-", text).strip("-")[:80]}
    data = json.dumps({"problems": problems, "traces": traces}, separators=(",", ":")).encode()
    present = {"results": comparisons, "problems": problems["sets"], "traces": traces["traces"], "analysis": sections}
    return templates.get_template("report.html").render(
        comparisons=comparisons,
        sections=sections,
        views=[name for name, content in present.items() if content],
        left_out=problems["left_out"],
        data=gzip.compress(data, compresslevel=5, mtime=0),
    )


def _base64(content: str | bytes) -> str:
    return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()
