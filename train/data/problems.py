"""Choose a run's training and test problems, which never overlap."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from train.config.settings import Settings
from train.data.reading import Reader
from train.errors import RunError
from train.reporting.records import load_records
from train.rows import Problem, Trace, columns
from train.store.files import digest

Sets = dict[str, list[Problem]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Problems:
    train: Sequence[Problem]  # traces, if the run starts from a file of them
    test: Sets


def load_problems(settings: Settings) -> Problems:
    data, reader = settings.data, Reader(settings.data.columns)

    def problems(key: str, name: str, split: str) -> tuple[str, list[Problem]]:
        read = reader.problems(key, name, split)
        return read.label, _distinct_in_random_order(list(read.rows), name, data.seed)

    train: Sequence[Problem] = []
    if settings.traces:
        train = reader.traces("traces", settings.traces, needs_gold=settings.task != "score").rows
    elif settings.task != "evaluate" or not data.test or data.train in data.test:
        _, train = problems("data.train", data.train, "train")
    test: Sets = {}
    validation: Sets = {}
    if settings.evaluates:
        key, split = ("data.test", "test") if data.test else ("data.train", "train")
        training = set() if settings.traces else {key_of(row) for row in train}
        for name in data.test or [data.train]:
            label, rows = problems(key, name, split)
            if label in test:
                raise RunError(f"data.test has two sets named {label}; rename one")
            # A set that also supplies the training problems gives up half of them at most.
            shared = training and training <= {key_of(row) for row in rows}
            available = rows[: (len(rows) + 1) // 2 if shared else None]
            test[label] = available[: data.test_size]
            validation[f"{label}-validation"] = available[len(test[label]) :][: data.validation_size]
    reader.check_all_matched()
    held_out = {key_of(row) for rows in [*test.values(), *validation.values()] for row in rows}
    if settings.evaluates and data.evaluate_on == "validation":
        if not all(validation.values()):
            raise RunError("there are no validation problems; raise data.validation_size, or lower data.test_size")
        test = validation
    for label, rows in test.items():
        log.info("%d test problems from %s", len(rows), label)
    return Problems([] if settings.task == "evaluate" else _training_pool(settings, train, held_out), test)


def pool_digest(problems: Sequence[Problem]) -> str:
    """How records name a set of problems or traces."""
    own = ["response", "finished"] if problems and isinstance(problems[0], Trace) else []
    return digest(columns(problems, "question", "gold", *own))


def key_of(problem: Problem) -> str:
    """Equal for two spellings of one question."""
    return re.sub(r"\s+", "", unicodedata.normalize("NFKC", problem.question).casefold())


def _training_pool(settings: Settings, train: Sequence[Problem], held_out: set[str]) -> Sequence[Problem]:
    kept = [row for row in train if key_of(row) not in held_out]
    if not kept:
        raise RunError("every training problem is also a test problem; choose another data.test")
    if len(kept) < len(train):
        log.info("%d of %d training rows are held out for evaluation", len(train) - len(kept), len(train))
    chosen: Sequence[Problem] = kept[: settings.max_traces if settings.traces else settings.data.train_size]
    if settings.trains and (earlier := _earlier_pool(settings, train, chosen)):
        if held_out.isdisjoint(map(key_of, earlier)):
            log.info("keeping the training problems of the earlier runs in %s", settings.out)
            chosen = earlier
        else:
            log.warning(
                "the earlier runs in %s trained on some of these test problems, so this one starts anew", settings.out
            )
    log.info("using %d of %d rows from %s", len(chosen), len(kept), settings.traces or settings.data.train)
    return chosen


def _earlier_pool(settings: Settings, train: Sequence[Problem], chosen: Sequence[Problem]) -> Sequence[Problem] | None:
    """What this folder's runs trained on, if that differs from `chosen` only by which problems they held out."""
    data, records = settings.data, load_records(settings.out)
    trained_on = {record.training.get("data") for record in records}
    if pool_digest(chosen) in trained_on:
        return None
    size, half = settings.max_traces if settings.traces else data.train_size, (len(train) + 1) // 2
    counts = {0} | {min(half, len(record.results) + data.validation_size) for record in records}
    pools = (train[count:][:size] for count in sorted(counts))
    return next((pool for pool in pools if pool_digest(pool) in trained_on), None)


def _distinct_in_random_order(rows: list[Problem], name: str, seed: int) -> list[Problem]:
    """Ordered by a hash of the question, so that a smaller sample is part of a larger one."""
    distinct: dict[str, Problem] = {}
    for row in rows:
        distinct.setdefault(key_of(row), row)
    if len(distinct) < len(rows):
        log.warning("%s: skipped %d rows that repeat an earlier question", name, len(rows) - len(distinct))
    return [distinct[key] for key in sorted(distinct, key=lambda key: digest([seed, key]))]
