"""A table of text, for the terminal, Markdown, LaTeX and CSV. A user's text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from train.store.files import Row

_PAGE_ROWS = 45  # LaTeX would let a longer table run off its page
_COMMANDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_COMMANDS |= {"<": "textless", ">": "textgreater", "|": "textbar"}
_LATEX = str.maketrans(
    {char: f"\\{name}{{}}" for char, name in _COMMANDS.items()}
    | {char: "\\" + char for char in "&%$#_{}"}
    | {"±": r"$\pm$", "\n": " "}
)


@dataclass(frozen=True)
class Grid:
    caption: str
    header: list[str]
    rows: list[list[str]]
    numbers: list[Row] = field(default_factory=list)  # the rows unrounded, for CSV
    spans: list[str] = field(default_factory=list)  # a title over each pair of columns after the first

    @property
    def full_header(self) -> list[str]:
        """With the titles above it, on one line."""
        titles = ["", *(span for span in self.spans for _ in range(2))] if self.spans else [""] * len(self.header)
        return [f"{title} {name}".strip() for title, name in zip(titles, self.header, strict=True)]

    def markdown(self) -> str:
        """Without its caption."""
        rule = ["---", *["---:"] * (len(self.header) - 1)]
        lines = [map(markdown_text, self.full_header), rule, *(map(markdown_text, row) for row in self.rows)]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def latex(self, context: str = "") -> str:
        """For the booktabs package. `context` ends the caption."""
        caption, starts = ": ".join(filter(None, [self.caption, context])), range(0, len(self.rows), _PAGE_ROWS)
        return "\n".join(self._float(self.rows[i : i + _PAGE_ROWS], caption + " (continued)" * (i > 0)) for i in starts)

    def csv(self) -> str:
        """Its numbers where it has them, else its text."""
        rows = (["" if cell == "-" else cell for cell in row] for row in self.rows)
        return as_csv(self.numbers) if self.numbers else _csv([self.full_header, *rows])

    def _float(self, rows: list[list[str]], caption: str) -> str:
        spans = "".join(rf" & \multicolumn{{2}}{{c}}{{{span.translate(_LATEX)}}}" for span in self.spans)
        lines = [
            r"\begin{table}",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
            r"\toprule",
            *([spans + r" \\"] if spans else []),
            " & ".join(map(_latex_heading, self.header)) + r" \\",
            r"\midrule",
            *map(_latex_row, rows),
            r"\bottomrule",
            r"\end{tabular}",
            rf"\caption{{{caption.translate(_LATEX)}}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def aligned(caption: str, header: list[str], rows: list[list[str]]) -> str:
    """For the terminal."""
    rows = [header, *rows] if rows else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return "\n".join([caption, *lines])


def as_csv(rows: Sequence[Row]) -> str:
    """Rows that share their keys."""
    return _csv([rows[0].keys(), *(row.values() for row in rows)])


def markdown_text(text: str) -> str:
    """On one line, and escaped."""
    return re.sub(r"[\\`*|<>&]|\](?=\()|(?<![A-Za-z0-9])_", r"\\\g<0>", " ".join(text.split()))


def _csv(rows: Iterable[Iterable[object]]) -> str:
    def inert(value: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue()


def _latex_heading(text: str) -> str:
    name, interval, _ = text.partition(" [95%]")  # on a line of its own, so that the table fits a page
    return rf"\shortstack[r]{{{name.translate(_LATEX)}\\{{}}[95\%]}}" if interval else text.translate(_LATEX)


def _latex_row(row: list[str]) -> str:
    label, *cells = (text.translate(_LATEX) for text in row)
    label = "{}" + label if label.startswith(("[", "*")) else label  # or the line break before would read it
    return " & ".join([label, *(re.sub(r"(?<![\w)])-(?=\d)", "$-$", cell) for cell in cells)]) + r" \\"
