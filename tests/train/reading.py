"""Read rows and files as a run does, and show them as plain dicts."""

from train.config.settings import Columns
from train.data.reading import Reader
from train.data.sources import Source
from train.rows import Problem, Trace

SHOWN = ("question", "gold", "group", "response", "finished", "gold_text")


def reader(**columns):
    return Reader(Columns(**dict.fromkeys(["question", "answer", "response", "reasoning"]) | columns))


def shown(rows):
    return [{name: value for name in SHOWN if (value := getattr(row, name, None)) is not None} for row in rows]


def reading(*rows, responses=False, needs_gold=True, **columns):
    source = Source("set", "set", [(f"line {n}", row) for n, row in enumerate(rows, 1)])
    read = (own := reader(**columns)).read(source, Trace if responses else Problem, needs_gold)
    own.check_all_matched()
    return read


def read(*rows, **options):
    return shown(reading(*rows, **options).rows)


def read_traces(path, **columns):
    return shown(reader(**columns).traces("traces", str(path)).rows)
