"""Choose a run's training and test problems, which never overlap."""

import logging
import re
import unicodedata
from dataclasses import dataclass

from train.data.columns import RowReader
from train.data.sources import read_source
from train.errors import RunError
from train.runtime.store import Row, digest
from train.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Problems:
    train: list[Row]  # with responses, if the run starts from traces
    test: dict[str, list[Row]]


def load_problems(settings: Settings) -> Problems:
    data, reader = settings.data, RowReader(settings.data.columns)

    def problems(key: str, name: str, split: str) -> tuple[str, list[Row]]:
        source = read_source(key, name, split)
        return source.label, _distinct_in_random_order(reader.read(source), name, data.seed)

    if settings.traces:
        train = reader.read(read_source("traces", settings.traces, "train"), with_responses=True)
    else:
        _, train = problems("data.train", data.train, "train")
    test: dict[str, list[Row]] = {}
    validation: dict[str, list[Row]] = {}
    if settings.trains:
        key, split = ("data.test", "test") if data.test else ("data.train", "train")
        training = set() if settings.traces else {_key(row) for row in train}
        for name in data.test or [data.train]:
            label, rows = problems(key, name, split)
            if label in test:
                raise RunError(f"data.test has two sets named {label}; rename one")
            # A set that also supplies the training problems gives up half of them at most.
            shared = training and training <= {_key(row) for row in rows}
            available = rows[: (len(rows) + 1) // 2 if shared else None]
            test[label] = available[: data.test_size]
            validation[f"{label}-validation"] = available[len(test[label]) :][: data.validation_size]
    reader.check_all_matched()
    held_out = {_key(row) for rows in [*test.values(), *validation.values()] for row in rows}
    if settings.trains and data.evaluate_on == "validation":
        if not all(validation.values()):
            raise RunError("there are no validation problems; raise data.validation_size, or lower data.test_size")
        test = validation
    kept = [row for row in train if _key(row) not in held_out]
    if not kept:
        raise RunError("every training problem is also a test problem; choose another data.test")
    if len(kept) < len(train):
        log.info("%d of %d training rows are held out for evaluation", len(train) - len(kept), len(train))
    chosen = kept[: settings.max_traces if settings.traces else data.train_size]
    sizes = "".join(f"; {len(rows)} test problems from {label}" for label, rows in test.items())
    log.info("using %d of %d rows from %s%s", len(chosen), len(kept), settings.traces or data.train, sizes)
    return Problems(chosen, test)


def _distinct_in_random_order(rows: list[Row], name: str, seed: int) -> list[Row]:
    """Ordered by a hash of the question, so that a smaller sample is part of a larger one."""
    distinct: dict[str, Row] = {}
    for row in rows:
        distinct.setdefault(_key(row), row)
    if len(distinct) < len(rows):
        log.warning("%s: skipped %d rows that repeat an earlier question", name, len(rows) - len(distinct))
    return [distinct[key] for key in sorted(distinct, key=lambda key: digest([seed, key]))]


def _key(row: Row) -> str:
    return re.sub(r"\s+", "", unicodedata.normalize("NFKC", row["question"]).casefold())
