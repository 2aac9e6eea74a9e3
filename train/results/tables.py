"""The comparison as text: for the terminal, Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Sequence

from train.results.comparison import Arm, Cell, Table, variant_of
from train.results.intervals import Estimate
from train.results.records import Record
from train.runtime.store import FORMAT, Row, digest

DETAIL_HEADER = ["method", "seeds", "removed", "accuracy % [95%]", "vs base [95%]", "tokens", "vs base [95%]", "capped"]
_MISSING = "-"


def detail_rows(table: Table, benchmark: str) -> list[list[str]]:
    """Everything about one benchmark, in the columns of `DETAIL_HEADER`."""
    return [_details(arm, arm.cells[benchmark]) for arm in table.arms if benchmark in arm.cells]


def paper_rows(table: Table) -> list[list[str]]:
    """The paper's layout: for each arm, accuracy and tokens on each benchmark."""
    rows = []
    for arm in table.arms:
        cells = [arm.cells.get(benchmark) for benchmark in table.benchmarks]
        pairs = [(_accuracy(cell), _tokens(cell)) if cell else (_MISSING, _MISSING) for cell in cells]
        rows.append([arm.label, *(text for pair in pairs for text in pair)])
    return rows


def as_terminal(tables: Sequence[Table]) -> str:
    grids = [(table, benchmark) for table in tables for benchmark in table.benchmarks]
    return "\n\n".join(
        aligned(f"{name}: {table.title}", DETAIL_HEADER, detail_rows(table, name)) for table, name in grids
    )


def aligned(caption: str, header: list[str], rows: list[list[str]]) -> str:
    rows = [header, *rows] if rows else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return "\n".join([caption, *lines])


def as_markdown(tables: Sequence[Table]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*|<>&]|\](?=\()|(?<![A-Za-z0-9])_", r"\\\g<0>", " ".join(text.split()))

    def grid(header: list[str], rows: list[list[str]]) -> str:
        lines = [list(map(escaped, header)), ["---", *["---:"] * (len(header) - 1)], *(map(escaped, r) for r in rows)]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    blocks = []
    for table in tables:
        header = ["method", *(f"{name} {what}" for name in table.benchmarks for what in ("accuracy %", "tokens"))]
        blocks += [f"## {escaped(table.title)}", grid(header, paper_rows(table))]
        for benchmark in table.benchmarks:
            blocks += [f"### {escaped(benchmark)}", grid(DETAIL_HEADER, detail_rows(table, benchmark))]
    return "\n\n".join(blocks) + "\n"


def as_latex(tables: Sequence[Table]) -> str:
    """For the booktabs package."""
    named = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    escapes = str.maketrans(named | {char: "\\" + char for char in "&%$#_{}"})
    lines = []
    for table in tables:
        count = len(table.benchmarks)
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\begin{{tabular}}{{l{'rr' * count}}}",
            r"\toprule",
            "".join(rf" & \multicolumn{{2}}{{c}}{{{name.translate(escapes)}}}" for name in table.benchmarks) + r" \\",
            "Method" + r" & Acc. $\uparrow$ & Tokens $\downarrow$" * count + r" \\",
            r"\midrule",
            *(" & ".join(text.translate(escapes) for text in row) + r" \\" for row in paper_rows(table)),
            r"\bottomrule",
            r"\end{tabular}",
            rf"\caption{{{table.title.translate(escapes)}}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def flat_rows(records: Sequence[Record]) -> list[Row]:
    """The rows of results.csv."""
    return [
        {
            **{key: getattr(record, key) for key in ("method", "rate", "seed", "benchmark")},
            **record.metrics(),
            "achieved_rate": record.achieved_rate,
            "ungrounded": record.ungrounded,
            "samples": record.conditions["evaluate.samples"],
            "max_tokens": record.conditions["evaluate.max_tokens"],
            "model": record.model,
            "conditions": digest(record.conditions),
            "test_set": record.test_set,
            "variant": variant_of(record, records),
            "adapter": record.adapter,
            "evaluation": record.evaluation,
            "format": FORMAT,
        }
        for record in records
    ]


def as_csv(rows: Sequence[Row]) -> str:
    def inert(value: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([rows[0].keys(), *(map(inert, row.values()) for row in rows)])
    return text.getvalue()


def _details(arm: Arm, cell: Cell) -> list[str]:
    return [
        arm.label,
        str(cell.seeds),
        _MISSING if arm.achieved_rate is None else f"{arm.achieved_rate:.0%}",
        f"{_accuracy(cell)} [{100 * cell.accuracy.low:.1f}, {100 * cell.accuracy.high:.1f}]",
        _change(cell.accuracy_change, "+.1f", ""),
        _tokens(cell),
        _change(cell.tokens_change, "+.0f", "%"),
        f"{cell.capped:.0%}",
    ]


def _accuracy(cell: Cell) -> str:
    spread = "" if cell.accuracy_spread is None else f" ± {100 * cell.accuracy_spread:.1f}"
    return f"{100 * cell.accuracy.value:.1f}{spread}"


def _tokens(cell: Cell) -> str:
    return f"{cell.tokens:.0f}" + ("" if cell.tokens_spread is None else f" ± {cell.tokens_spread:.0f}")


def _change(change: Estimate | None, style: str, unit: str) -> str:
    if change is None:
        return _MISSING
    return f"{100 * change.value:{style}}{unit} [{100 * change.low:{style}}, {100 * change.high:{style}}]"
