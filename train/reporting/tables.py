"""What the comparison's tables say, and the rows of results.csv."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from train.reporting.comparison import Arm, Cell, Table
from train.reporting.grid import Grid, aligned, markdown_text
from train.reporting.intervals import Estimate
from train.reporting.labels import grouped, variants
from train.reporting.outcomes import Change, Outcomes
from train.reporting.records import Record
from train.store.files import FORMAT, Row, digest

MAX_GROUPS = 20
_MISSING = "-"
_ACCURACY, _SAVED = "accuracy % [95%]", "tokens saved % [95%]"


@dataclass(frozen=True)
class Grids:
    """A table in all its forms."""

    title: str
    overview: Grid  # the paper's layout
    details: list[Grid]  # for each benchmark, against base and then against the other references
    breakdowns: list[Grid]


def grids_of(table: Table) -> Grids:
    """All the intervals are worked out here, once."""
    details = [grid for name in table.benchmarks for grid in (_details(table, name), _differences(table, name))]
    breakdowns = [_breakdown(table, name) for name in table.benchmarks]
    return Grids(table.title, _overview(table), list(filter(None, details)), list(filter(None, breakdowns)))


def as_terminal(tables: Sequence[Grids]) -> str:
    """The tables with intervals."""
    return "\n\n".join(aligned(f"{g.caption}: {t.title}", g.header, g.rows) for t in tables for g in t.details)


def as_markdown(tables: Sequence[Grids]) -> str:
    """results.md."""
    blocks = []
    for table in tables:
        blocks += [f"## {markdown_text(table.title)}", table.overview.markdown()]
        for grid in table.details + table.breakdowns:
            blocks += [f"### {markdown_text(grid.caption)}", *([grid.markdown()] if grid.rows else [])]
    return "\n\n".join(blocks) + "\n"


def as_latex(tables: Sequence[Grids]) -> str:
    """results.tex."""
    return "\n".join(g.latex(t.title) for t in tables for g in (t.overview, *t.details, *t.breakdowns) if g.rows)


def comparison_rows(tables: Sequence[Grids]) -> list[Row]:
    """The rows of comparison.csv."""
    return [row for table in tables for grid in table.details + table.breakdowns for row in grid.numbers]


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
            "variant": variant,
            "adapter": record.adapter,
            "evaluation": record.evaluation,
            "format": FORMAT,
            "decode": record.decoder,
            "thinking_tokens": record.thinking_tokens,
        }
        for record, variant in zip(records, variants(records), strict=True)
    ]


def _overview(table: Table) -> Grid:
    rows, numbers = [], []
    for arm in table.arms:
        row, values = [arm.label], dict[str, object](method=arm.label)
        for name in table.benchmarks:
            cell = arm.cells.get(name)
            row += [_accuracy(cell), _tokens(cell)] if cell else [_MISSING, _MISSING]
            values |= {f"{name} accuracy": cell and cell.accuracy.value, f"{name} tokens": cell and cell.tokens}
        rows.append(row)
        numbers.append(values)
    header = ["method", *["accuracy %", "tokens"] * len(table.benchmarks)]
    return Grid("Accuracy and mean tokens", header, rows, numbers, table.benchmarks)


def _details(table: Table, benchmark: str) -> Grid:
    rows, numbers = [], []
    for arm in _on(table, benchmark):
        cell, change = arm.cells[benchmark], table.change(arm, benchmark, "base")
        gain, saved = _changes(change, cell.outcomes)
        removed = _MISSING if arm.achieved_rate is None else f"{arm.achieved_rate:z.0%}"
        accuracy = f"{_accuracy(cell)} {_interval(cell.accuracy, '.1f')}"
        seeds = str(len(cell.records))
        rows.append([arm.label, seeds, removed, accuracy, gain, _tokens(cell), saved, f"{cell.capped:.0%}"])
        numbers.append(_numbers(table, arm, benchmark, cell.outcomes, change))
    header = ["method", "seeds", "removed", _ACCURACY, "vs base [95%]", "tokens", _SAVED, "capped"]
    return Grid(benchmark, header, rows, numbers)


def _differences(table: Table, benchmark: str) -> Grid | None:
    rows, numbers = [], []
    for name in table.against:
        for arm in _on(table, benchmark):
            if arm.method != "base" and (change := table.change(arm, benchmark, name)):
                outcomes = arm.cells[benchmark].outcomes
                rows.append([arm.label, change.against, *_changes(change, outcomes)])
                numbers.append(_numbers(table, arm, benchmark, outcomes, change))
    header = ["method", "against", "accuracy change [95%]", _SAVED]
    return Grid(f"{benchmark}, against {', '.join(table.against)}", header, rows, numbers) if rows else None


def _breakdown(table: Table, benchmark: str) -> Grid | None:
    records = (record for arm in _on(table, benchmark) for record in arm.cells[benchmark].records)
    group_of = {problem: result.group or "" for record in records for problem, result in record.results.items()}
    if not any(group_of.values()):
        return None
    groups, caption = grouped(group_of, group_of.__getitem__), f"{benchmark}, by group"
    if len(groups) > MAX_GROUPS:
        return Grid(f"{caption}: not shown, as it has {len(groups)} groups and the limit is {MAX_GROUPS}", [], [])
    rows, numbers = [], []
    for group in sorted(groups, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)):
        for arm in _on(table, benchmark):
            if (outcomes := arm.cells[benchmark].outcomes.only(groups[group])).places:
                change = table.change(arm, benchmark, "base", groups[group])
                gain, saved = _changes(change, outcomes)
                count, accuracy = str(len(outcomes.places)), _estimate(outcomes.accuracy, ".1f")
                rows.append(
                    [arm.label, group or "(none)", count, accuracy, gain, f"{outcomes.tokens.mean():.0f}", saved]
                )
                numbers.append(_numbers(table, arm, benchmark, outcomes, change, group or "(none)"))
    return Grid(caption, ["method", "group", "n", _ACCURACY, "vs base [95%]", "tokens", _SAVED], rows, numbers)


def _numbers(
    table: Table, arm: Arm, benchmark: str, outcomes: Outcomes, change: Change | None, group: str | None = None
) -> Row:
    def columns(name: str, estimate: Estimate | None) -> Row:
        return estimate.columns(name) if estimate else dict.fromkeys(Estimate(0, 0, 0).columns(name))

    cell = arm.cells[benchmark]
    return {
        "table": table.title,
        **{key: getattr(cell.records[0], key) for key in ("benchmark", "test_set")},
        "arm": arm.label,
        **{key: getattr(arm, key) for key in ("method", "rate", "achieved_rate")},
        "seeds": len(cell.records),
        "group": group,
        "n": len(outcomes.places),
        **columns("accuracy", outcomes.accuracy),
        "tokens": float(outcomes.tokens.mean()),
        "thinking_tokens": None if group else cell.thinking_tokens,
        "capped": None if group else cell.capped,
        "against": change.against if change else None,
        "paired": change.n if change else None,
        **columns("accuracy_change", change.accuracy if change else None),
        **columns("tokens_saved", change.saved if change else None),
    }


def _on(table: Table, benchmark: str) -> list[Arm]:
    return [arm for arm in table.arms if benchmark in arm.cells]


def _accuracy(cell: Cell) -> str:
    spread = "" if cell.accuracy_spread is None else f" ± {100 * cell.accuracy_spread:.1f}"
    return f"{100 * cell.accuracy.value:.1f}{spread}"


def _tokens(cell: Cell) -> str:
    return f"{cell.tokens:.0f}" + ("" if cell.tokens_spread is None else f" ± {cell.tokens_spread:.0f}")


def _changes(change: Change | None, outcomes: Outcomes) -> tuple[str, str]:
    if change is None:
        return _MISSING, _MISSING
    fewer = f" (n={change.n})" if change.n < len(outcomes.places) else ""
    return _estimate(change.accuracy, "+z.1f") + fewer, _estimate(change.saved, "z.0f") + fewer


def _estimate(estimate: Estimate, style: str) -> str:
    return f"{100 * estimate.value:{style}} {_interval(estimate, style)}"


def _interval(estimate: Estimate, style: str) -> str:
    return f"[{100 * estimate.low:{style}}, {100 * estimate.high:{style}}]"
