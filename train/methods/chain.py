"""Methods that keep a step together with the steps that it depends on."""

from train.methods import Context, Example, Rewrite
from tts import prune_chain
from tts.pruning.chain import answer_chain
from tts.pruning.removal import remove_steps


def tts_chain(example: Example, context: Context) -> str:
    assert example.scored
    return prune_chain(example.scored, context.rate)


def links(example: Example, context: Context) -> Rewrite:
    """Keep only the steps that the answer depends on."""
    kept = answer_chain(example.question, example.steps, example.final)
    if removed := set(range(len(example.steps))) - kept:
        return Rewrite(remove_steps(example.head, example.steps, example.final, removed))
    return Rewrite(example.response, note="the answer depends on every step", failed=True)
