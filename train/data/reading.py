"""Read problems or traces from a source. The rest of the program knows nothing else of files and columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from train.config.settings import Columns
from train.data.columns import RowReader
from train.data.sources import read_source
from train.rows import Problem, Trace, typed

Read = TypeVar("Read", bound=Problem, covariant=True)


@dataclass(frozen=True)
class Reading(Generic[Read]):
    """The usable rows of one source."""

    label: str  # its name in results
    rows: Sequence[Read]
    left_out: dict[str, list[str]] = field(default_factory=dict)  # for each reason, places such as "line 3"


class Reader:
    """Reads several sources under one `data.columns`. `key` is the setting that named a source."""

    def __init__(self, columns: Columns | None = None) -> None:
        self._reader = RowReader(columns or Columns(question=(), answer=(), response=(), reasoning=()))

    def problems(self, key: str, name: str, split: str, needs_gold: bool = True) -> Reading[Problem]:
        """Questions and their golds. `split` is the one to take where `name` leaves it open."""
        source = read_source(key, name, split)
        return Reading(source.label, typed(Problem, self._reader.read(source, needs_gold=needs_gold)))

    def traces(self, key: str, name: str, needs_gold: bool = True) -> Reading[Trace]:
        """A row for each response in the source."""
        source = read_source(key, name, "train")
        return Reading(source.label, typed(Trace, self._reader.read(source, True, needs_gold)))

    def check_all_matched(self) -> None:
        """Refuse a setting that named a column which no source had."""
        self._reader.check_all_matched()
