"""ST-ICL (Munkhbat et al. 2025): train on the shortest correct of several responses sampled after concise exemplars."""

from train.methods import Context, Example, Rewrite


def shortest(example: Example, context: Context) -> Rewrite:
    # The original competes too, so that this method keeps as many examples as the others.
    best = min([example.response, *example.samples], key=lambda response: len(context.chat.encode(response)))
    failed = best == example.response
    return Rewrite(best, note="no shorter correct sample" if failed else None, failed=failed)
