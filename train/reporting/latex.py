"""Tables that fit the page of a LaTeX article, with no package but booktabs."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from train.reporting.grid import Grid, printable

_PAGE_WIDTH, _PAGE_LINES = 345, 40  # an article's text, in points, and the lines that leave room for a caption
_GAP = 5  # between columns, in points
# Of characters at this size, in points, rounded up. The others count as 6.7.
_WIDTHS = dict.fromkeys(".,:[]il", 2.4) | dict.fromkeys(" ()_fjrst", 3.4) | dict.fromkeys("0123456789aceg?oz", 4.3)
_WIDTHS |= dict.fromkeys("bdhknpquvxy", 4.8) | dict.fromkeys("%mABCDGHKNOQRUVXY@&#", 7.1) | dict.fromkeys("MW", 8.8)
_COMMANDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_COMMANDS |= {"<": "textless", ">": "textgreater", "|": "textbar"}
_ESCAPES = str.maketrans(
    {char: f"\\{name}{{}}" for char, name in _COMMANDS.items()}
    | {char: "\\" + char for char in "&%$#_{}"}
    | {"±": r"$\pm$", "≥": r"$\geq$", "≤": r"$\leq$", "≈": r"$\approx$"}
)

Cells = list[list[str]]  # a row: the lines of each cell


def as_latex(*grids: Grid) -> str:
    """The tables as floats, with a page break after every twenty, since LaTeX gives up when too many are waiting."""
    floats = enumerate((text for grid in grids if grid.rows for text in _floats(grid)), start=1)
    return "\n".join(text + "\\clearpage\n" * (number % 20 == 0) for number, text in floats)


def _floats(grid: Grid) -> list[str]:
    """Columns that do not fit go into a table below the first, and rows that do not into further floats."""
    for name_width, width in ((60, 60), (16, 10)):
        header = [_lines(name, 10) for name in grid.header]
        rows = [[_lines(row[0], name_width), *(_lines(cell, width) for cell in row[1:])] for row in grid.rows]
        widths = [_GAP + max(map(_width, column)) for column in zip(header, *rows, strict=True)]
        if sum(widths) <= _PAGE_WIDTH:
            break
    tabulars = []
    for columns in _batches(widths[1:], _PAGE_WIDTH - widths[0]):
        head, *body = ([row[0], *row[1:][columns]] for row in [header, *rows])
        heights = [max(map(len, row)) + 0.2 for row in body]
        tabulars += [_tabular(head, body[part]) for part in _batches(heights, _PAGE_LINES - 8)]
    floats: list[str] = []
    for part in _batches([tabular.count("\n") for tabular in tabulars], _PAGE_LINES + 8):
        caption = f"{grid.caption} (continued)." if floats else " ".join([f"{grid.caption}.", *grid.notes])
        lines = [
            r"\begin{table}[htbp]",
            rf"\centering\footnotesize\setlength{{\tabcolsep}}{{{_GAP / 2}pt}}",
            "\n\\par\\medskip\n".join(tabulars[part]),
            rf"\caption{{{printable(caption).translate(_ESCAPES)}}}",
            r"\end{table}",
        ]
        floats.append("\n".join(lines) + "\n")
    return floats


def _lines(text: str, width: int) -> list[str]:
    """A cell's lines. An interval goes below its figure, and stays whole."""
    if len(text := printable(text)) <= width and (width > 20 or " [" not in text):
        return [text]
    figure, *intervals = re.split(r" (?=\[[^]]{,16}\]|\(n=)", text)
    return [*textwrap.wrap(figure, width), *(line for part in intervals for line in textwrap.wrap(part, 18))]


def _width(lines: list[str]) -> float:
    return max(sum(_WIDTHS.get(char, 6.7) for char in line) for line in lines)


def _batches(sizes: Sequence[float], room: float) -> Iterator[slice]:
    """Runs of items whose sizes fit the room together."""
    start = 0
    for end in range(1, len(sizes)):
        if sum(sizes[start : end + 1]) > room:
            yield slice(start, start := end)
    yield slice(start, None)


def _tabular(header: Cells, rows: list[Cells]) -> str:
    start, body = rf"\begin{{tabular}}{{@{{}}l{'r' * (len(header) - 1)}@{{}}}}", "[2pt]\n".join(map(_row, rows))
    return "\n".join([start, r"\toprule", _row(header), r"\midrule", body, r"\bottomrule", r"\end{tabular}"])


def _row(cells: Cells) -> str:
    lines = []
    for line in zip_longest(*cells, fillvalue=""):
        label, *figures = (text.translate(_ESCAPES) for text in line)
        label = "{}" + label if label.startswith(("[", "*")) else label  # or the line break before would read it
        lines.append(" & ".join([label, *(re.sub(r"(?<![\w)])-(?=\d)", "$-$", cell) for cell in figures)]) + r" \\")
    return "\n".join(lines)
