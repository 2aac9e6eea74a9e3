"""Tables that fit the page of a LaTeX article, with no package but booktabs."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from train.reporting.grid import Grid, printable

_PAGE_WIDTH, _PAGE_LINES = 345, 40  # an article's text, in points, and the lines that leave room for a caption
_GAP = 5  # between columns, in points
_WIDTHS = dict.fromkeys(" .,:[]()il", 3.0) | dict.fromkeys("0123456789abcdefghknopqrstuvy_?", 4.5)  # else 7.5 points
_COMMANDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_COMMANDS |= {"<": "textless", ">": "textgreater", "|": "textbar"}
_ESCAPES = str.maketrans(
    {char: f"\\{name}{{}}" for char, name in _COMMANDS.items()}
    | {char: "\\" + char for char in "&%$#_{}"}
    | {"±": r"$\pm$", "≥": r"$\geq$", "≤": r"$\leq$", "≈": r"$\approx$"}
)

Cells = list[list[str]]  # a row: the lines of each cell


def as_latex(grid: Grid) -> str:
    """One float, or several where the table is too wide or too long even with its cells wrapped."""
    for width in (60, 16, 9):
        header = [_lines(name, 16 if width == 60 else 7, len(name) > 30) for name in grid.header]
        rows = [[_lines(row[0], max(width, 14)), *(_lines(cell, width) for cell in row[1:])] for row in grid.rows]
        widths = [_GAP + max(map(_width, column)) for column in zip(header, *rows, strict=True)]
        if sum(widths) <= _PAGE_WIDTH:
            break
    floats: list[str] = []
    for columns in _batches(widths[1:], _PAGE_WIDTH - widths[0]):
        head, *body = ([row[0], *row[1:][columns]] for row in [header, *rows])
        for part in _batches([max(map(len, row)) + 0.2 for row in body], _PAGE_LINES):
            caption = f"{grid.caption} (continued)." if floats else " ".join([f"{grid.caption}.", *grid.notes])
            floats.append(_float(head, body[part], caption))
    return "\n".join(floats)


def _lines(text: str, width: int, break_words: bool = True) -> list[str]:
    """A cell's lines. An interval goes below its figure before anything else is wrapped."""
    parts = [text] if len(text := printable(text)) <= width else re.split(r" (?=\[)", text)
    words = max(width, 9) if break_words else 14
    pieces = (" ".join(re.findall(rf"\S{{1,{words}}}", part)) for part in parts)
    return [line for part in pieces for line in textwrap.wrap(part, width, break_long_words=False)] or [""]


def _width(lines: list[str]) -> float:
    return max(sum(_WIDTHS.get(char, 7.5) for char in line) for line in lines)


def _batches(sizes: Sequence[float], room: float) -> Iterator[slice]:
    """Runs of items whose sizes fit the room together."""
    start = 0
    for end in range(1, len(sizes)):
        if sum(sizes[start : end + 1]) > room:
            yield slice(start, start := end)
    yield slice(start, None)


def _float(header: Cells, rows: list[Cells], caption: str) -> str:
    lines = [
        r"\begin{table}[htbp]",
        rf"\centering\footnotesize\setlength{{\tabcolsep}}{{{_GAP / 2}pt}}",
        rf"\begin{{tabular}}{{@{{}}l{'r' * (len(header) - 1)}@{{}}}}",
        r"\toprule",
        _row(header),
        r"\midrule",
        "[2pt]\n".join(map(_row, rows)),
        r"\bottomrule",
        r"\end{tabular}",
        rf"\caption{{{printable(caption).translate(_ESCAPES)}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Cells) -> str:
    lines = []
    for line in zip_longest(*cells, fillvalue=""):
        label, *figures = (text.translate(_ESCAPES) for text in line)
        label = "{}" + label if label.startswith(("[", "*")) else label  # or the line break before would read it
        lines.append(" & ".join([label, *(re.sub(r"(?<![\w)])-(?=\d)", "$-$", cell) for cell in figures)]) + r" \\")
    return "\n".join(lines)
