"""Turn a source's rows, whatever their shape, into questions, gold answers and responses."""

import logging
from typing import Any

from train.config.settings import Columns
from train.data.cells import filled, named_cells
from train.data.chats import fill_from_chats, with_chats_opened
from train.data.layout import NONE, Layout, columns_of, described, find_layout, missing
from train.data.names import USUAL, plain
from train.data.responses import status_columns
from train.data.rows import converted
from train.data.sources import Source, read_source
from train.errors import RunError
from train.store.files import Row

_PROBLEM_FIELDS = ["question", "context", "choices", "answer", "group"]

log = logging.getLogger(__name__)


class RowReader:
    """Reads several sources under one `data.columns`, each of which must fit at least one of them."""

    def __init__(self, columns: Columns) -> None:
        self._spellings = frozenset(name for _, names in columns for name in names)
        self._chosen = {field: list(map(plain, names)) for field, names in columns if names}
        self._unmatched = {field for field, names in self._chosen.items() if names != NONE}
        self._seen: dict[str, None] = {}

    def read(self, source: Source, with_responses: bool = False, needs_gold: bool = True) -> list[Row]:
        """Rows of `question` and `gold`, and `group` where there is one. A gold that is not needed may be "".

        With responses there is a row for each, which also has `response` and `finished`; and `gold_text`, if the
        response gives the right option by its text and not by its letter.
        """
        kept = [(place, row) for place, row in source.rows if any(map(filled, row.values()))]
        if empty := len(source.rows) - len(kept):
            log.warning("%s: skipped %d empty rows", source.name, empty)
        if not kept:
            raise RunError(f"{source.name} has no rows")
        rows = [(place, with_chats_opened(named_cells(row, self._spellings))) for place, row in kept]
        for name, count in fill_from_chats([row for _, row in rows]).items():
            log.info("%s: %d rows have no %s, and give it in their own layout", source.name, count, name)
        layout = self._layout(source, columns_of([row for _, row in rows]), with_responses, needs_gold)
        return converted(source, rows, layout, needs_gold, expects_choices=self._chosen.get("choices") != NONE)

    def check_all_matched(self) -> None:
        """Refuse a setting that named a column which no source had."""
        for field in sorted(self._unmatched):
            found = f"the columns are {', '.join(self._seen)}" if self._seen else "presets take no column settings"
            raise RunError(f"data.columns.{field}={','.join(self._chosen[field])}: no such column was read; {found}")

    def _layout(self, source: Source, columns: dict[str, list[Any]], with_responses: bool, needs_gold: bool) -> Layout:
        fields = _PROBLEM_FIELDS + ["response", "reasoning"] * with_responses
        chosen = {}
        if not source.preset:
            self._seen |= dict.fromkeys(columns)
            chosen = {field: n for field, n in self._chosen.items() if n == NONE or set(n) <= set(columns)}
        layout = find_layout(source.name, columns, chosen, fields)
        for field, names in layout.items():
            # A chat's turn also answers to the name of its field.
            by_field = "".join(self._chosen.get(field, [])) in (USUAL[field] if field == "reasoning" else [field])
            is_turn = by_field and "".join(names).endswith((".user", ".assistant", field))
            if field in chosen or is_turn:
                self._unmatched.discard(field)
            if not names and field in ("question", "response", "answer" if needs_gold else None):
                raise missing(source.name, field, self._chosen.get(field), columns)
        layout |= {"finished": status_columns(columns)} if with_responses else {}
        log.info("%s: %s", source.name, described(layout, columns))
        if earlier := columns.get(layout["question"][0].removesuffix("user") + "earlier_turns"):
            log.warning("%s: %d chats have earlier turns, which the model is not shown", source.name, len(earlier))
        return layout


def read_traces(key: str, name: str, needs_gold: bool = True) -> list[Row]:
    """A file of traces whose columns have the usual names."""
    reader = RowReader(Columns(question=(), answer=(), response=(), reasoning=()))
    return reader.read(read_source(key, name, "train"), with_responses=True, needs_gold=needs_gold)
