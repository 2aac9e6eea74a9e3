"""What `tts_core` measures with the model."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from train.methods import Example
from tts.errors import UnscorableTrace
from tts.grading.grade import gold_answer
from tts.scoring.core import find_cores
from tts.scoring.scorer import Scorer


def measure(example: Example, scorer: Scorer, **options: Any) -> dict[str, Any]:
    [core] = measure_many([example], scorer, **options)
    if isinstance(core, UnscorableTrace):
        raise core
    return core


def measure_many(
    examples: Iterable[Example], scorer: Scorer, **options: Any
) -> Iterator[dict[str, Any] | UnscorableTrace]:
    """`measure` for each example, in passes that they share. Yields a result or a refusal for each."""
    examples = list(examples)
    traces = ((one.question, one.response, None if one.finished else gold_answer(one.gold)) for one in examples)
    for example, core in zip(examples, find_cores(scorer, traces, **options), strict=True):
        if isinstance(core, UnscorableTrace):
            yield core
        else:
            yield asdict(core) | ({} if example.finished else {"final": ""})  # the cap may have cut that part short
