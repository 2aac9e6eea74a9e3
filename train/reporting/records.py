"""One small file for each finished evaluation. Every table is rebuilt from these alone."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from pydantic import TypeAdapter

from train.errors import RunError
from train.reporting.intervals import wilson
from train.store.files import Row, digest, read_json, write_json

Stored = TypeVar("Stored")


@dataclass(frozen=True)
class Record:
    method: str
    rate: float  # as requested; 0 for a method that ignores it
    seed: int
    benchmark: str
    model: str
    conditions: Row  # the model and how it was evaluated. Records are compared only where these are equal
    test_set: str
    training: Row  # every setting that shaped the adapter, except method, rate and seed
    achieved_rate: float | None  # the share of tokens that the training rows lost
    ungrounded: float | None  # the share of their steps that use a number which nothing before provides
    correct: list[float]  # for each problem, the mean over its samples
    tokens: list[float]
    capped: float
    timeouts: int
    evaluation: str
    adapter: str | None
    # From format 2 on.
    decode: str = "plain"  # for a tuned model; an untuned one has its decoder as `method`, and "base" for plain
    decoding: Row = field(default_factory=dict)  # the decoder's options
    problems: list[str] | None = None  # an id for each problem, which does not give its text away
    thinking_tokens: list[float] | None = None  # the part of `tokens` before the final part
    groups: list[str] | None = None  # each problem's value in data.columns.group
    grades: str | None = None  # the folder whose rows hold each response with its `answer` and `verdict`
    dataset: str | None = None  # the folder of the training rows
    responses: list[tuple[int, bool]] | None = None  # with several samples: each one's tokens, and whether it is right
    grader: str | None = None  # a digest of the code that gave the verdicts

    def __post_init__(self) -> None:
        lists = (self.correct, self.tokens, self.problems, self.thinking_tokens, self.groups)
        if not self.correct or any(values is not None and len(values) != len(self.correct) for values in lists):
            raise ValueError("a record has one value for each problem in each of its lists")

    @property
    def decoder(self) -> str:
        """How it decoded, whether or not the model is tuned."""
        return self.decode if self.training or self.adapter or self.method == "base" else self.method

    def metrics(self) -> Row:
        """Its figures, as results.csv and W&B name them."""
        accuracy, count = fmean(self.correct), len(self.correct)
        low, high = wilson(accuracy, count)
        intervals = {"accuracy": accuracy, "accuracy_low": low, "accuracy_high": high}
        return {"n": count, **intervals, "tokens": fmean(self.tokens), "capped": self.capped, "timeouts": self.timeouts}


def save_record(out: Path, record: Record) -> None:
    """Add an evaluation to the folder's results."""
    # Not by its stages, so that an arm that a later version redoes replaces the old one.
    arm = [record.method, record.rate, record.seed, record.conditions, record.test_set, record.training]
    decoder = [record.decode, record.decoding] if record.decode != "plain" or record.decoding else []
    write_json(out / "results" / f"{digest(arm + decoder)}.json", asdict(record))


def load_records(out: Path) -> list[Record]:
    """Every finished evaluation, base first."""
    return sorted(
        read_all(out / "results", Record),
        key=lambda r: (r.method != "base", r.method, r.decode != "plain", r.decode, r.rate, r.seed, r.benchmark),
    )


def read_all(folder: Path, kind: type[Stored]) -> list[Stored]:
    """Each JSON file of a folder as the dataclass `kind`."""
    adapter, found = TypeAdapter(kind), []
    for file in sorted(folder.glob("[!.]*.json")):
        try:
            found.append(adapter.validate_python(read_json(file)))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise RunError(f"{file} is empty or damaged; delete it, and its job writes it again") from error
    return found
