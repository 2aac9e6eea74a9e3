"""The True Thinking Score: measure which steps of a model's reasoning cause its answer, and prune the rest."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tts.errors import UnscorableTrace, UnsupportedModel
from tts.grading.grade import is_correct
from tts.pruning.chain import prune_chain
from tts.pruning.core import Core, prune_core
from tts.pruning.dataset import prune_dataset
from tts.pruning.removal import prune
from tts.scoring.scored import ScoredTrace, Step
from tts.text.chat import ChatFormat
from tts.text.steps import split_steps

if TYPE_CHECKING:
    from tts.reward import TTSReward
    from tts.scoring.core import find_core
    from tts.scoring.scorer import Scorer

__all__ = [
    "ChatFormat",
    "Core",
    "ScoredTrace",
    "Scorer",
    "Step",
    "TTSReward",
    "UnscorableTrace",
    "UnsupportedModel",
    "find_core",
    "is_correct",
    "prune",
    "prune_chain",
    "prune_core",
    "prune_dataset",
    "split_steps",
]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, and the text functions do not need it.
    modules = {"Scorer": "tts.scoring.scorer", "TTSReward": "tts.reward", "find_core": "tts.scoring.core"}
    if module := modules.get(name):
        return getattr(import_module(module), name)
    raise AttributeError(f"module 'tts' has no attribute {name!r}")
