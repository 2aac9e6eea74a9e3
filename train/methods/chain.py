"""Methods that keep a step together with the steps that it depends on."""

from train.methods import Context, Example
from tts import prune_chain
from tts.pruning.chain import answer_chain
from tts.pruning.removal import remove_steps


def tts_chain(example: Example, context: Context) -> str:
    assert example.scored
    return prune_chain(example.scored, context.rate)


def links(example: Example, context: Context) -> str:
    kept = answer_chain(example.question, example.steps, example.final)
    return remove_steps(example.head, example.steps, example.final, set(range(len(example.steps))) - kept)
