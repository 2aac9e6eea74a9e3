"""What the comparison's tables say, and the rows of results.csv."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from train.reporting.comparison import Arm, Panel
from train.reporting.grid import MISSING, Grid, aligned, printable
from train.reporting.intervals import Estimate
from train.reporting.labels import grouped, names_of, variants
from train.reporting.outcomes import CHANGE_COLUMNS, Change, Outcomes, points, spread
from train.reporting.records import Record
from train.store.files import FORMAT, Row, digest
from tts.grading.answers import LAST_NUMBER

MAX_GROUPS = 20
_BOUNDS = {"exact": "", "at least": "≥", "at most": "≤", "about": "≈"}
_CAPS = (
    "Capped responses count as wrong. Caps allow: the difference if they had ended right; the interval covers that "
    "too, and ? marks a difference whose sign they could change. They make tokens saved a bound (≥, ≤) or, where "
    "both arms have some, approximate (≈)."
)
_SEEDS = "± is the standard deviation over seeds. Intervals are for these adapters, not for others trained alike."


@dataclass(frozen=True)
class Grids:
    """The tables of one panel."""

    panel: Panel
    main: Grid  # against base
    against: Grid | None  # against the other references
    by_group: Grid | None

    @property
    def all(self) -> list[Grid]:
        return list(filter(None, [self.main, self.against, self.by_group]))


def grids_of(panel: Panel) -> Grids:
    """Work out a panel's tables and their intervals."""
    return Grids(panel, _main(panel), _against(panel), _by_group(panel))


def overviews(panels: Sequence[Panel]) -> list[Grid]:
    """The layout of the paper's Table 1 for each model: an arm in each row, and a benchmark in each pair of columns."""
    grids = []
    for title, same in grouped(panels, lambda panel: panel.table).items():
        rows: dict[str, dict[str, str]] = {}
        for panel in same:
            for arm in panel.arms:
                at_best = f" (≤{100 * (arm.outcomes.correct + arm.outcomes.unsettled).mean():.1f})"
                accuracy = _mean(arm, "correct") + at_best * bool(arm.outcomes.unsettled.any())
                cells = {"n": str(len(arm.outcomes.places)), "accuracy %": accuracy, "tokens": _mean(arm, "tokens")}
                row = rows.setdefault(arm.label, {"method": arm.label})
                row |= {f"{panel.benchmark} {name}": cell for name, cell in cells.items()}
        note = "In parentheses: the accuracy if every capped response had ended right."
        notes = [note] * any(arm.outcomes.unsettled.any() for panel in same for arm in panel.arms)
        grids.append(_grid(f"Accuracy and mean tokens: {title}", list(rows.values()), [], notes))
    return grids


def as_terminal(tables: Sequence[Grids]) -> str:
    """The tables with intervals, each with its own notes, and at the end the notes that hold for all of them."""
    grids = [[grid for grid in (table.main, table.against) if grid] for table in tables]
    notes = [dict.fromkeys(textwrap.fill(printable(note), 120) for g in own for note in g.notes) for own in grids]
    shared = dict.fromkeys(note for own in notes for note in own if all(note in other for other in notes))
    blocks = [
        "\n".join(
            ["\n\n".join(aligned(g.caption, g.header, g.rows) for g in own), *(n for n in told if n not in shared)]
        )
        for own, told in zip(grids, notes, strict=True)
    ]
    return "\n\n".join([*blocks, "\n".join(shared)]).rstrip()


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
            "name": name,
            "last_number": _last_number([record]),
            "precision": _precision([record]),
            "grader": _listed(result.grader for result in record.results.values()),
            "left_out": sum(record.left_out.values()),
        }
        for record, variant, name in zip(records, variants(records), names_of(records), strict=True)
    ]


def _main(panel: Panel) -> Grid:
    rows, numbers, several = [], [], any(len(arm.records) > 1 for arm in panel.arms)
    for arm in panel.arms:
        ours, change = arm.outcomes, panel.changes.get(arm)
        row = {"method": arm.label, "n": str(len(ours.places))}
        row |= {"accuracy % [95%]": f"{_mean(arm, 'correct')} {_interval(ours.accuracy, '.1f')}"}
        row |= _changes(change, ours, "vs base", _mean(arm, "tokens"))
        row |= {"capped": _percent(ours.capped.mean()), "last number": _percent(_last_number(arm.records))}
        row |= {"removed": _percent(arm.mean("achieved_rate")), "seeds": str(len(arm.records)) if several else MISSING}
        rows.append(row)
        numbers.append(_numbers(panel, arm, panel.reference(arm, "base"), ours, change))
    return _grid(panel.title, rows, numbers, [_SEEDS] * several + _circumstances(panel))


def _against(panel: Panel) -> Grid | None:
    rows, numbers = [], []
    for name in panel.against:
        for arm in panel.arms:
            if arm.method != "base" and (other := panel.reference(arm, name)):
                change = arm.outcomes.change_from(other.outcomes, other.label)
                rows.append({"method": arm.label, "against": other.label} | _changes(change, arm.outcomes, "change"))
                numbers.append(_numbers(panel, arm, other, arm.outcomes, change))
    return _grid(f"Against other arms, {panel.title}", rows, numbers) if rows else None


def _by_group(panel: Panel) -> Grid | None:
    records = (record for arm in panel.arms for record in arm.records)
    group_of = {problem: result.group for r in records for problem, result in r.results.items() if result.group}
    if not group_of:
        return None
    everyone = dict.fromkeys(problem for arm in panel.arms for problem in arm.outcomes.places)
    groups, caption = grouped(everyone, lambda problem: group_of.get(problem, "(none)")), f"By group, {panel.title}"
    if len(groups) > MAX_GROUPS:
        return Grid(
            caption, [], [], [], [f"Not shown, as there are {len(groups)} groups and the limit is {MAX_GROUPS}."]
        )
    rows, numbers = [], []
    for group in sorted(groups, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)):
        for arm in panel.arms:
            if (ours := arm.outcomes.only(groups[group])).places:
                base = panel.reference(arm, "base")
                change = ours.change_from(base.outcomes, "base") if base else None
                row = {"method": arm.label, "group": group, "n": str(len(ours.places))}
                row |= {"accuracy % [95%]": f"{100 * ours.accuracy.value:.1f} {_interval(ours.accuracy, '.1f')}"}
                rows.append(row | _changes(change, ours, "vs base", f"{ours.tokens.mean():.0f}"))
                numbers.append(_numbers(panel, arm, base, ours, change, group))
    return _grid(caption, rows, numbers)


def _grid(caption: str, rows: list[dict[str, str]], numbers: list[Row], notes: Sequence[str] = ()) -> Grid:
    """A table without its empty columns, and with notes on capped responses and on problems that did not pair."""
    names = dict.fromkeys(name for row in rows for name in row)
    header = [name for name in names if any(row.get(name, MISSING) != MISSING for row in rows)]
    unpaired = dict.fromkeys(
        f"Left out of {row['arm']} against {row['against']}: {row['graded_differently']} problems that were graded "
        "against another gold or by another grader."
        for row in numbers
        if row["graded_differently"] and not row["group"]
    )
    notes = [*[_CAPS] * any(row["tokens_saved_is"] not in (None, "exact") for row in numbers), *unpaired, *notes]
    return Grid(caption, header, [[row.get(name, MISSING) for name in header] for row in rows], numbers, notes)


def _circumstances(panel: Panel) -> list[str]:
    """The precision that ran, and the rows of the data that were not used."""

    def whose(arms: list[Arm]) -> str:
        return "" if len(arms) == len(panel.arms) else f" ({', '.join(arm.label for arm in arms)})"

    def left_out(arm: Arm) -> str:
        return _listed(f"{count} ({reason})" for r in arm.records for reason, count in r.left_out.items() if count)

    notes = []
    for title, describe in (
        ("Precision", lambda arm: _precision(arm.records)),
        ("Rows of the data left out", left_out),
    ):
        notes += [f"{title}{whose(arms)}: {text}." for text, arms in grouped(panel.arms, describe).items() if text]
    guessed = any(_last_number(arm.records) is not None for arm in panel.arms)
    return notes + ["Last number: verdicts that rest on the response's last number, the least sure rule."] * guessed


def _changes(change: Change | None, ours: Outcomes, title: str, tokens: str = MISSING) -> dict[str, str]:
    """The cells of a paired difference. It shows its own n where fewer problems pair than the arm has."""
    gain = allowed = saved = MISSING
    if change:
        fewer = f" (n={change.n})" if change.n < len(ours.places) else ""
        gain = (
            f"{points(change.accuracy.value)}{'?' * change.caps_decide} {_interval(change.with_caps, '+z.1f')}{fewer}"
        )
        allowed = f"{points(change.least)} to {points(change.most)}" if change.least < change.most else MISSING
        saved = f"{_BOUNDS[change.saved_is]}{100 * change.saved.value:z.0f} {_interval(change.saved, 'z.0f')}"
    return {f"{title} [95%]": gain, "caps allow": allowed, "tokens": tokens, "tokens saved % [95%]": saved}


def _numbers(
    panel: Panel, arm: Arm, other: Arm | None, ours: Outcomes, change: Change | None, group: str | None = None
) -> Row:
    """A row of comparison.csv."""
    return {
        "table": panel.table,
        **{key: getattr(arm.records[0], key) for key in ("benchmark", "test_set")},
        "arm": arm.label,
        **{key: getattr(arm.records[0], key) for key in ("method", "rate")},
        "achieved_rate": arm.mean("achieved_rate"),
        "seeds": len(arm.records),
        "group": group,
        "n": len(ours.places),
        **ours.accuracy.columns("accuracy"),
        "tokens": float(ours.tokens.mean()),
        "thinking_tokens": None if group else arm.mean("thinking_tokens"),
        "capped": float(ours.capped.mean()),
        "against": other and other.label,
        "paired": (change.n if change else 0) if other else None,
        **(change.columns() if change else dict.fromkeys(CHANGE_COLUMNS)),
        "graded_differently": other and ours.graded_differently(other.outcomes),
        "accuracy_spread": None if group else spread(arm.records, "correct"),
    }


def _last_number(records: Sequence[Record]) -> float | None:
    """The share of verdicts that rest on the last-number rule; None where no rule was stored."""
    rules = [sample.rule for record in records for sample in record.samples]
    return rules.count(LAST_NUMBER) / len(rules) if any(rules) else None


def _precision(records: Sequence[Record]) -> str:
    return _listed(result.precision for record in records for result in record.results.values())


def _listed(texts: Iterable[str | None]) -> str:
    return "; ".join(filter(None, dict.fromkeys(texts)))


def _mean(arm: Arm, figure: str) -> str:
    """Accuracy in percent, or tokens, with the spread over seeds where there are several."""
    scale, style = (100, ".1f") if figure == "correct" else (1, ".0f")
    mean, deviation = getattr(arm.outcomes, figure).mean(), spread(arm.records, figure)
    return f"{scale * mean:{style}}" + ("" if deviation is None else f" ± {scale * deviation:{style}}")


def _percent(share: float | None) -> str:
    return MISSING if share is None else f"{share:z.0%}"


def _interval(estimate: Estimate, style: str) -> str:
    return f"[{100 * estimate.low:{style}}, {100 * estimate.high:{style}}]"
