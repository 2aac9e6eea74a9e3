"""Read problems or traces from a source. The rest of the program knows nothing else of files and columns."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from train.config.settings import Columns
from train.data.cells import Unusable, as_json, filled, named_cells, plain
from train.data.chats import open_chats
from train.data.columns import NONE, RARE, ColumnFinder
from train.data.layouts import USUAL, Layout
from train.data.rows import NO_GOLD, RowReader
from train.data.sources import Source, read_source
from train.errors import RunError
from train.rows import Problem, Trace
from train.store.files import Row

Read = TypeVar("Read", bound=Problem, covariant=True)

_SAMPLE_COLUMNS = ("sample", "sample_id", "sample_idx", "sample_index", "seed", "run")  # tell two draws apart

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading(Generic[Read]):
    """The usable rows of one source."""

    label: str  # its name in results
    rows: Sequence[Read]
    left_out: dict[str, list[str]] = field(default_factory=dict)  # for each reason, places such as "line 3"


class Reader:
    """Reads several sources under one `data.columns`. `key` is the setting that named a source."""

    def __init__(self, columns: Columns | None = None) -> None:
        given = {field: names for field, names in columns or () if names}
        self._spellings = frozenset(name for names in given.values() for name in names)
        self._chosen = {field: list(map(plain, names)) for field, names in given.items()}
        self._unmatched = {field for field, names in self._chosen.items() if names != NONE}
        self._seen: dict[str, None] = {}
        self._groups: dict[str, str] = {}  # the first spelling of each

    def problems(self, key: str, name: str, split: str, needs_gold: bool = True) -> Reading[Problem]:
        """Questions and their golds. `split` is the one to take where `name` leaves it open.

        Without `needs_gold`, a row whose gold is missing or unreadable has the gold "".
        """
        return self.read(read_source(key, name, split), Problem, needs_gold)

    def traces(self, key: str, name: str, needs_gold: bool = True) -> Reading[Trace]:
        """A row for each response in the source."""
        return self.read(read_source(key, name, "train"), Trace, needs_gold)

    def check_all_matched(self) -> None:
        """Refuse a setting that named a column which no source had."""
        for name in sorted(self._unmatched):
            found = f"the columns are {', '.join(self._seen)}" if self._seen else "presets take no column settings"
            raise RunError(f"data.columns.{name}={','.join(self._chosen[name])}: no such column was read; {found}")

    def read(self, source: Source, kind: type[Read], needs_gold: bool = True) -> Reading[Read]:
        """The source's rows as problems or as traces. It is refused if over 5% of them are at fault."""
        faults = [(place, row) for place, row in source.rows if isinstance(row, Unusable)]
        rows = []
        for place, row in source.rows:
            if isinstance(row, dict) and any(map(filled, row.values())):
                rows.append((place, row, open_chats(named_cells(row, self._spellings))))
            elif isinstance(row, dict):
                faults.append((place, Unusable("empty", is_fault=False)))
        if not rows:
            _refuse_if_misread(source, faults, 0)
        cells = [row for _, _, row in rows]
        finder = ColumnFinder(source, cells)
        layout = self._layout(source, finder, kind is Trace, needs_gold)
        # Solutions that stand in for responses are their own golds, which they need not state.
        needs_gold = needs_gold and layout["answer"] != layout.get("response")
        is_ours = finder.known.name == "ttsprune"
        reader = RowReader(source, layout, cells, needs_gold, self._chosen.get("choices") != NONE and not is_ours)
        consumed = {name.removesuffix(".user").removesuffix(".assistant") for name in _consumed(layout)}
        read: list[Read] = []
        first_places: dict[tuple[str, ...], str] = {}
        for place, row, named in rows:
            try:
                found = reader.read(named)
                if kind is Trace:
                    _check_not_repeated(found, named, place, first_places)
            except ValueError as error:
                faults.append(
                    (place, error if isinstance(error, Unusable) else Unusable("unreadable cell", str(error)))
                )
                continue
            if is_ours:
                others = as_json(row.get("columns") or {})
                found[0] |= {"gold_text": row.get("gold_text") or None} if kind is Trace else {}
            else:
                others = {key: as_json(cell) for key, cell in row.items() if plain(key) not in consumed}
            for fields in found:
                if group := fields["group"]:
                    fields["group"] = self._groups.setdefault(group.casefold(), group)
                read.append(kind(**fields, columns=others))
        golds = finder.other_golds() if any(fault.reason == NO_GOLD for _, fault in faults) else []
        mend = f"\nIf the answer is in another column, add one of:{finder.offers('answer', golds)}" if golds else ""
        _refuse_if_misread(source, faults, len(read), mend)
        _refuse_one_response_to_all(source, layout, read)
        return Reading(source.label, read, _left_out(source, faults))

    def _layout(self, source: Source, finder: ColumnFinder, with_responses: bool, needs_gold: bool) -> Layout:
        chosen = {}
        if not source.preset:
            self._seen |= dict.fromkeys(finder.columns)
            chosen = {field: n for field, n in self._chosen.items() if n == NONE or set(n) <= set(finder.columns)}
        layout = finder.layout(chosen, with_responses, needs_gold)
        self._unmatched -= {field for field in chosen if with_responses or field not in ("response", "reasoning")}
        # A chat's turns also answer to the names of their fields.
        if layout["question"][0].endswith(".user") or "".join(layout.get("response", [])).endswith(".assistant"):
            self._unmatched -= {
                f for f, n in self._chosen.items() if n[0] in ("question", "response", *USUAL["reasoning"])
            }
        uses = ", ".join(f"{field} from {'+'.join(names)}" for field, names in layout.items() if names)
        known = f" ({finder.known.name} layout)" if finder.known.name else ""
        log.info("%s%s: %s; ignored %s", source.name, known, uses, ", ".join(finder.unread()) or "no column")
        return layout


def _consumed(layout: Layout) -> list[str]:
    """The columns whose content the problem holds. An answer's cell may hold more than its gold, and so is kept."""
    fields = ("question", "context", "choices", "response", "reasoning", "finished")
    return [name for field in fields for name in layout.get(field, [])] + ["gold"] * (layout["answer"] == ["gold"])


def _check_not_repeated(traces: list[Row], cells: Row, place: str, first_places: dict[tuple[str, ...], str]) -> None:
    responses = [trace["response"] for trace in traces]
    draw = [str(cells.get(name)) for name in _SAMPLE_COLUMNS]
    first = first_places.setdefault((traces[0]["question"], traces[0]["gold"], *responses, *draw), place)
    if first != place and any(responses):
        # lm-evaluation-harness writes each sample once for each of its filters.
        raise Unusable("repeats a row", f"its question and response repeat {first}", "filtered_resps" not in cells)


def _refuse_one_response_to_all(source: Source, layout: Layout, rows: Sequence[Problem]) -> None:
    pairs = {(row.question, row.gold, row.response) for row in rows if isinstance(row, Trace)}
    for response, count in Counter(response for _, _, response in pairs).most_common(1):
        if 2 * count > len(pairs) >= 10 and len({gold for _, gold, same in pairs if same == response}) > 2:
            fault = f"{count} of {len(pairs)} rows have the same response, {response[:60]!r}"
            raise RunError(f"{source.name}: {fault}; set data.columns.response to another than {layout['response'][0]}")


def _refuse_if_misread(source: Source, left_out: list[tuple[str, Unusable]], usable: int, mend: str = "") -> None:
    faults = [(place, fault) for place, fault in left_out if fault.is_fault]
    rows = len(source.rows) - len(left_out) + len(faults)
    if len(faults) > RARE * rows:
        count = f" ({len(faults)} of {rows} rows are unusable, and at most {RARE:.0%} may be)"
        raise RunError(f"{source.name}, {faults[0][0]}: {faults[0][1]}{count}{mend}")
    if not usable:
        reasons = Counter(fault.reason for _, fault in left_out)
        counts = "".join(f"; {reason}: {count}" for reason, count in reasons.items())
        raise RunError(f"{source.name} has no rows that can be used{counts}")


def _left_out(source: Source, faults: list[tuple[str, Unusable]]) -> dict[str, list[str]]:
    places: dict[str, list[str]] = {}
    for place, fault in faults:
        places.setdefault(fault.reason, []).append(place)
    for reason, where in places.items():
        detail = next(str(fault) for _, fault in faults if fault.reason == reason)
        shown = ", ".join(where[:10]) + ", ..." * (len(where) > 10) + f"; the first: {detail}" * (detail != reason)
        log.warning("%s: left out %d of %d rows (%s): %s", source.name, len(where), len(source.rows), reason, shown)
    return places
