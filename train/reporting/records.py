"""An arm's graded results, problem by problem. Every table is rebuilt from these alone.

A command stores only the problems that are new or changed, as one more file in `out/results`. Files of one arm merge
when they are read, so results from other commands, folders and machines can be copied in beside them.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from pydantic import TypeAdapter

from train.errors import RunError
from train.reporting.intervals import wilson
from train.store.files import ROWS, Row, digest, read_json, read_jsonl, write_json
from tts.grading.grade import GRADER_VERSION, Verdict, compare, gold_answer

Stored = TypeVar("Stored")

_adapter: Any = cache(TypeAdapter)

OUR_GRADER = f"ttsprune {GRADER_VERSION}"


@dataclass(frozen=True)
class Sample:
    """One graded response. From a record that stored only a problem's means, it stands for all of its samples."""

    tokens: float
    correct: float  # 1 or 0
    finished: bool  # false if it hit the cap
    thinking_tokens: float | None = None
    answer: str | None = None
    rule: str | None = None  # which of the grader's rules found the answer
    timed_out: bool = False


@dataclass(frozen=True)
class Result:
    """What an arm wrote for one problem."""

    samples: list[Sample]
    gold: str | None = None  # None in old records whose responses are gone; those cannot be graded again
    grader: str = OUR_GRADER
    group: str | None = None
    precision: str | None = None  # as it ran, such as "float32, 7-bit weights"

    @property
    def grading(self) -> tuple[str | None, str]:
        """Two results for a problem may be paired only where this is equal."""
        return self.gold, self.grader


@dataclass(frozen=True)
class Record:
    """One seed of one arm on one benchmark."""

    method: str
    rate: float  # as requested; 0 for a method that ignores it
    seed: int
    benchmark: str
    model: str
    conditions: Row  # the model and how it was evaluated. Records are compared only where these are equal
    results: dict[str, Result]  # by the problem's id, a digest that does not give its text away
    training: Row = field(default_factory=dict)  # every setting that shaped the adapter, except method, rate and seed
    decode: str = "plain"  # for a tuned model; an untuned one has its decoder as `method`, and "base" for plain
    decoding: Row = field(default_factory=dict)  # the decoder's options
    adapter_id: str | None = None  # a digest of the tuned weights
    name: str | None = None  # the user's name for the arm
    achieved_rate: float | None = None  # the share of tokens that the training rows lost
    ungrounded: float | None = None  # the share of their steps that use a number which nothing before provides
    left_out: dict[str, int] = field(default_factory=dict)  # rows of the data that were not used, by the reason
    adapter: str | None = None  # this and the next three are folders in `out`
    dataset: str | None = None
    evaluation: str | None = None
    grades: str | None = None
    saved: float = 0.0  # when, in seconds since 1970

    def __post_init__(self) -> None:
        if not all(result.samples for result in self.results.values()):
            raise ValueError("a record has a sample for each of its problems")

    @cached_property
    def key(self) -> str:
        """Equal for the records that merge."""
        arm = [self.method, self.rate, self.adapter_id or self.training, self.decode, self.decoding]
        return digest([*arm, self.seed, self.benchmark, self.conditions])

    @property
    def decoder(self) -> str:
        """How it decoded, whether or not the model is tuned."""
        return self.decode if self.training or self.adapter or self.method == "base" else self.method

    @property
    def is_validation(self) -> bool:
        """Whether its problems are for choosing among arms, and not the held-out test problems."""
        return self.benchmark.endswith("-validation")

    @property
    def is_former(self) -> bool:
        """Whether its problems have left their source, or its grader has been replaced."""
        return self.benchmark.startswith("former ")

    @cached_property
    def test_set(self) -> str:
        """A digest of its problems and their golds."""
        return digest(sorted((problem, result.gold or "") for problem, result in self.results.items()))

    @cached_property
    def samples(self) -> list[Sample]:
        """Every response, over all problems."""
        return [sample for result in self.results.values() for sample in result.samples]

    def means(self, figure: str) -> list[float]:
        """For each problem, the mean over its samples of a field such as `correct`, `tokens` or `finished`."""
        return [sum(getattr(s, figure) for s in r.samples) / len(r.samples) for r in self.results.values()]

    @property
    def thinking_tokens(self) -> float | None:
        """The mean number of tokens before the final part, where it was counted."""
        return None if any(s.thinking_tokens is None for s in self.samples) else fmean(self.means("thinking_tokens"))

    def only(self, problems: Iterable[str]) -> "Record":
        """The record for some of its problems."""
        return replace(self, results={problem: self.results[problem] for problem in problems})

    def metrics(self) -> Row:
        """Its figures, as results.csv and W&B name them."""
        return {
            "n": len(self.results),
            **wilson(fmean(self.means("correct")), len(self.results)).columns("accuracy"),
            "tokens": fmean(self.means("tokens")),
            "capped": fmean(not sample.finished for sample in self.samples),
            "timeouts": sum(sample.timed_out for sample in self.samples),
        }


def stored_record(out: Path, key: str) -> Record | None:
    """What the folder holds of one record, as it was graded then."""
    return next(iter(_merged(read_all(out / "results", Record, f"{key}-*.json"))), None)


def save_record(out: Path, record: Record) -> None:
    """Add to the folder's results whatever in `record` is new or has changed."""
    stored = stored_record(out, record.key) or replace(record, results={})
    is_kept = stored.adapter and (out / stored.adapter).exists()  # then `record` may name a copy of it
    record = replace(record, name=record.name or stored.name, adapter=stored.adapter if is_kept else record.adapter)
    news = [problem for problem, result in record.results.items() if stored.results.get(problem) != result]
    if news or replace(stored, results=record.results, saved=record.saved) != record:
        write_piece(out, replace(record.only(news or list(record.results)[:1]), saved=time.time()))


def note_source(out: Path, benchmark: str, golds: Mapping[str, str]) -> None:
    """Note the questions that a benchmark's source holds now, with their golds, by which every arm is then judged."""
    file, problems = out / ".sources" / digest(benchmark), {digest(question): gold for question, gold in golds.items()}
    if not (file.exists() and read_json(file)["problems"] == problems):
        write_json(file, {"benchmark": benchmark, "problems": problems}, indent=None)


def write_piece(out: Path, record: Record) -> None:
    """Store a record as a file of its own."""
    content = asdict(record)
    write_json(out / "results" / f"{record.key}-{digest(content)}.json", content, indent=None)


def load_records(out: Path) -> list[Record]:
    """Every arm's results, base first, with all graded alike where their answers are stored."""
    pieces = sorted(read_all(out / "results", Record), key=lambda piece: piece.saved)
    golds = {(p.benchmark, problem): r.gold for p in pieces for problem, r in p.results.items() if r.gold is not None}
    sources = {note["benchmark"]: note["problems"] for note in map(read_json, out.glob(".sources/[!.]*"))}
    golds |= {(name, problem): gold for name, source in sources.items() for problem, gold in source.items() if gold}
    graders = {piece.key: result.grader for piece in pieces for result in piece.results.values()}
    records = [
        replace(r, results={p: regraded(result, golds.get((r.benchmark, p))) for p, result in r.results.items()})
        for r in _merged(pieces)
    ]
    records = [part for r in records for part in _current_apart(r, sources.get(r.benchmark), graders[r.key])]
    return sorted(
        records,
        key=lambda r: (r.method != "base", r.method, r.decode != "plain", r.decode, r.rate, r.seed, r.benchmark),
    )


def read_responses(out: Path, record: Record) -> dict[str, list[Row]]:
    """Each question's graded responses, for those of the record's problems whose text is in `out`."""
    file, found = out / (record.grades or "") / ROWS, dict[str, dict[int, Row]]()
    for row in read_jsonl(file) if record.grades and file.exists() else []:
        result = record.results.get(digest(row["question"]))
        if result and row["sample"] < len(result.samples):
            sample = result.samples[row["sample"]]
            # The record has the last word: a corrected gold may have changed the verdict.
            if row["tokens"] == sample.tokens:
                verdict = "correct" if sample.correct else "wrong" if row["verdict"] == "correct" else row["verdict"]
                found.setdefault(row["question"], {})[row["sample"]] = row | {"gold": result.gold, "verdict": verdict}
    return {question: [rows[sample] for sample in sorted(rows)] for question, rows in found.items()}


def read_all(folder: Path, kind: type[Stored], pattern: str = "[!.]*.json") -> list[Stored]:
    """Each JSON file of a folder as the dataclass `kind`."""
    return [_read(file, _adapter(kind), hash(file.read_bytes())) for file in sorted(folder.glob(pattern))]


@cache  # a job reads its records several times
def _read(file: Path, adapter: TypeAdapter[Any], _content: int) -> Any:
    try:
        stored = adapter.validate_python(read_json(file))
        if isinstance(stored, Record) and not stored.results:
            raise ValueError("a stored record has a result")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RunError(f"{file} is empty or damaged; delete it, and its job writes it again") from error
    return stored


def _merged(pieces: list[Record]) -> list[Record]:
    """One record for each key. Where two pieces hold a problem, the later counts."""
    latest: dict[str, Record] = {}
    results: dict[str, dict[str, Result]] = {}
    for piece in sorted(pieces, key=lambda piece: piece.saved):
        latest[piece.key] = piece
        results.setdefault(piece.key, {}).update(piece.results)
    return [replace(piece, results=results[key]) for key, piece in latest.items()]


def _current_apart(record: Record, source: Mapping[str, str] | None, grader: str) -> list[Record]:
    """A record, and apart from it the results for problems that have left its source, or from an earlier grader."""
    parts = defaultdict(list)
    for problem, result in record.results.items():
        if result.grader != grader and not (_is_ours(result.grader) and _is_ours(grader)):
            parts[f"former {record.benchmark}, graded by {result.grader}"].append(problem)
        else:
            parts["former " * (source is not None and problem not in source) + record.benchmark].append(problem)
    return [replace(record.only(problems), benchmark=name) for name, problems in parts.items()]


def _is_ours(grader: str) -> bool:
    return grader.startswith("ttsprune ")


def regraded(result: Result, gold: str | None) -> Result:
    """The result as today's grader judges its stored answers against the latest gold."""
    if gold is None or result.gold is None or result.grading == (gold, OUR_GRADER):
        return result
    if not _is_ours(result.grader):  # only the user's own function can say what its verdict is
        return result
    verdicts = [sample.answer and _verdict(sample.answer, gold) for sample in result.samples]
    samples = [
        replace(sample, correct=float(verdict == Verdict.CORRECT), timed_out=verdict == Verdict.TIMEOUT)
        for sample, verdict in zip(result.samples, verdicts, strict=True)
    ]
    return replace(result, samples=samples, gold=gold, grader=OUR_GRADER)


@cache
def _verdict(answer: str, gold: str) -> Verdict:
    return compare(answer, gold_answer(gold))
