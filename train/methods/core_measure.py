"""What `tts_core` asks of the model. It has a file of its own because editing that file measures again."""

from dataclasses import asdict
from typing import Any

from train.methods import Example
from tts.grading.grade import gold_answer
from tts.scoring.core import find_core
from tts.scoring.scorer import Scorer


def measure(example: Example, scorer: Scorer, **options: Any) -> dict[str, Any]:
    answer = None if example.finished else gold_answer(example.gold)
    core = asdict(find_core(scorer, example.question, example.response, answer, **options))
    return core if example.finished else core | {"final": ""}  # the cap may have cut its final part short
