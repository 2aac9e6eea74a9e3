"""A table of text, for the terminal, Markdown and CSV. A user's text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from train.store.files import Row

MISSING = "-"
_MARKUP = re.compile(r"[\\`*|<>&#~$@]|\](?=[(\[:])|:(?=\S)|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")


@dataclass(frozen=True)
class Grid:
    """A table whose first column names its rows."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    numbers: list[Row] = field(default_factory=list)  # the rows unrounded, for CSV
    notes: list[str] = field(default_factory=list)  # sentences that go wherever the table goes

    def markdown(self) -> str:
        """The table and its notes as Markdown, without the caption."""
        rule = ["---", *["---:"] * (len(self.header) - 1)]
        lines = [map(markdown_text, self.header), rule, *(map(markdown_text, row) for row in self.rows)]
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines) if self.rows else ""
        return "\n\n".join(filter(None, [table, markdown_text(" ".join(self.notes))]))

    def csv(self) -> str:
        """The unrounded numbers as CSV where it has them, and else its text."""
        rows = (["" if cell == MISSING else cell for cell in row] for row in self.rows)
        return as_csv(self.numbers) if self.numbers else _csv([self.header, *rows])


def aligned(caption: str, header: list[str], rows: list[list[str]]) -> str:
    """A table in aligned columns, for the terminal."""
    rows = [list(map(printable, row)) for row in [header, *rows]] if rows else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return "\n".join([printable(caption), *lines])


def as_csv(rows: Sequence[Row]) -> str:
    """Rows that share their keys, as CSV."""
    return _csv([rows[0].keys(), *(row.values() for row in rows)])


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out so that no terminal or compiler acts on them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in " ".join(text.split()))


def markdown_text(text: str) -> str:
    """The text on one line, with whatever Markdown would take for markup escaped."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _csv(rows: Iterable[Iterable[object]]) -> str:
    def inert(value: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue()
