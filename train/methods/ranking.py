"""Methods that rank steps and remove the lowest."""

from train.methods import Context, Example
from tts.pruning.variants import VARIANTS


def tts(example: Example, context: Context) -> str:
    assert example.scored
    return example.without_lowest([step.tts for step in example.scored.steps], context.rate)


def variant(example: Example, context: Context) -> str:
    """By another score of the same probes."""
    assert example.scored
    return example.without_lowest(VARIANTS[context.settings.method.options["score"]](example.scored), context.rate)


def unpruned(example: Example, context: Context) -> str:
    return example.response


def random(example: Example, context: Context) -> str:
    return example.without_lowest([context.rng.random() for _ in example.steps], context.rate)


def surprisal(example: Example, context: Context) -> str:
    return example.without_lowest(example.uncertainty["surprisal"], context.rate)


def entropy(example: Example, context: Context) -> str:
    return example.without_lowest(example.uncertainty["entropy"], context.rate)
