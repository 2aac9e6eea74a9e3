"""report.html: one file that holds its data, plots and downloads, and needs no network."""

import base64
import gzip
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from train.reporting.decision import Decision
from train.reporting.grid import Grid
from train.reporting.labels import shared_differences
from train.reporting.latex import as_latex
from train.reporting.sections.section import Section
from train.reporting.style import look_of
from train.reporting.tables import Grids
from train.store.files import Row

_CONTROLS = {
    "base": "the untuned model",
    "no_think": "thinking switched off",
    "concise": "asked to be brief",
    "budget": "answer forced at a token budget",
    "early_exit": "stops thinking once it is confident",
    "random": "trained with random steps removed",
    "core_random": "tts_core's cut, thinned at random",
    "unpruned": "trained with nothing removed",
    "shortest": "trained on its shortest right response",
    "tokenskip": "trained with unimportant tokens removed",
    "st_icl": "trained on responses to short examples",
}


@dataclass(frozen=True)
class Plot:
    """A saved figure."""

    file: Path  # the PNG; its PDF lies beside it
    title: str
    note: str
    inches: float  # wide


def render_page(
    verdict: Sequence[str],
    decision: Decision | None,
    comparisons: Sequence[tuple[Grids, list[Plot]]],
    overviews: Sequence[Grid],
    sections: Sequence[tuple[Section, Plot | None]],
    data: Row,
) -> str:
    """The page's text. `data` is what the script draws: the `problems` and the `traces`."""
    templates, numbers = Environment(loader=PackageLoader("train.reporting"), undefined=StrictUndefined), count(1)
    templates.autoescape = True
    templates.filters |= {
        "base64": _base64,
        "latex": as_latex,
        "colour": lambda arm: look_of(arm.style)[0],
        "differences": lambda panel: shared_differences([r for arm in panel.arms for r in arm.records]),
        "file_name": lambda text: f"{next(numbers)}-" + re.sub(r"\W+", "-", text)[:60].strip("-"),
    }
    present = {"results": comparisons, "problems": data["problems"]["sets"], "traces": data["traces"]["traces"]}
    return templates.get_template("report.html").render(
        verdict=verdict,
        decision=decision,
        candidates=decision.candidates if decision else [],
        comparisons=comparisons,
        overviews=overviews,
        sections=sections,
        controls=_CONTROLS,
        views=[name for name, content in (present | {"analysis": sections}).items() if content],
        left_out=data["problems"]["left_out"],
        data=gzip.compress(json.dumps(data, separators=(",", ":")).encode(), compresslevel=3, mtime=0),
    )


def _base64(content: str | bytes) -> str:
    return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()
