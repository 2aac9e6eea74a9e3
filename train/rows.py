"""The rows that pass between stages. An evaluation's record is in `reporting/records.py`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from train.store.files import Row, digest
from tts.grading.grade import Verdict

Typed = TypeVar("Typed")


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A question and its ground truth."""

    question: str
    gold: str  # "" in traces that are only to be scored
    group: str | None = None
    columns: dict[str, Any] = field(default_factory=dict, compare=False)  # the row's other cells, as JSON holds them


@dataclass(frozen=True, kw_only=True)
class Trace(Problem):
    """A response to a problem: the model's, or one from the user's file."""

    response: str
    finished: bool
    gold_text: str | None = None  # the right option's text, where the response answers with it
    sample: int = 0
    tokens: int | None = None  # all that generating it cost
    thinking_tokens: int | None = None
    opening: str | None = None  # the tag that the prompt held
    answer: str | None = None  # once graded
    verdict: str | None = None
    rule: str | None = None  # which of the grader's rules found the answer
    precision: str | None = None  # in which it was generated

    @property
    def correct(self) -> bool:
        return self.verdict == Verdict.CORRECT


@dataclass(frozen=True)
class TrainingRow:
    """A response before and after a method rewrote it, with the tokens to train on."""

    question: str
    original: str
    response: str
    note: str | None
    steps: int
    ungrounded_steps: int
    original_tokens: int
    tokens: int
    prompt_tokens: int
    input_ids: list[int]  # the prompt, the response and one end token


def typed(kind: type[Typed], rows: Iterable[Row]) -> list[Typed]:
    """Stored rows as the dataclass `kind`, less any column that it lacks."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return [kind(**{name: value for name, value in row.items() if name in names}) for row in rows]


def columns(rows: Iterable[Any], *names: str) -> list[Row]:
    """Just these fields, to hash or to hand to a worker. Naming them keeps a new field from changing a hash."""
    return [{name: getattr(row, name) for name in names} for row in rows]


def keyed(rows: Iterable[Any], *names: str) -> list[Row]:
    """These fields as the items of a table, each with a digest of them as its key."""
    return [item | {"key": digest(item)} for item in columns(rows, *names)]
