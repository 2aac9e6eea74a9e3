"""Find y*: the model's greedy answer when it is cued after its whole reasoning."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tts.grading.answers import until_closing_brace
from tts.scoring.cue import Cue
from tts.scoring.runner import TreeRunner

MAX_ANSWER_TOKENS = 64


@dataclass
class _Decoding:
    node: int  # whose prediction comes next
    opener: int | None = None  # the token chosen for the cue's brace
    tokens: list[int] = field(default_factory=list)
    answer: str | None = None
    finished: bool = False


def early_exit_answers(
    runner: TreeRunner, cue: Cue, tips: Sequence[int], drafts: Sequence[str | None]
) -> list[str | None]:
    """The greedy answer when `cue` follows each node in `tips`; None if its brace never closes.

    The brace is the likeliest token that begins with it. A draft is a likely answer: it is verified in the
    context's own pass, so decoding starts only where the model departs from it.
    """
    tree, openers, pinned = runner.tree, tuple(cue.openers), set(runner.pinned)
    rows, nodes = [], []
    for tip, draft in zip(tips, drafts, strict=True):
        *_, fork, brace = tree.path(tip, cue.ids, reuse_from=runner.done)
        rows.append(_Decoding(fork) if len(openers) > 1 else _Decoding(brace, cue.ids[-1]))
        nodes.append(brace)
        if draft:
            before, target = cue.probe_ids(draft)
            drafted = tree.path(tip, before + target[:MAX_ANSWER_TOKENS], reuse_from=runner.done)
            nodes += drafted[len(cue.ids) :]
    reads = [(row.node, openers) for row in rows if row.opener is None] + [(node, ()) for node in nodes]
    while reads:
        runner.pinned.update(node for node, _ in reads)
        predictions = runner.run(reads)
        reads, ran = [], runner.done
        for row in rows:
            while not row.finished:
                read = (row.node, openers if row.opener is None else ())
                if read not in predictions:
                    break
                token = predictions[read].greedy
                _accept(row, cue, token)
                if not row.finished:
                    child = tree.child(row.node, token)
                    if child is None or (child, ()) not in predictions:
                        child = tree.path(row.node, [token], reuse_from=ran)[-1]
                        reads.append((child, ()))
                    row.node = child
    runner.pinned = pinned
    return [row.answer for row in rows]


def _accept(row: _Decoding, cue: Cue, token: int) -> None:
    if row.opener is None:
        row.opener = token
    else:
        row.tokens.append(token)
    inside = until_closing_brace(cue.openers[row.opener] + cue.chat.decode(row.tokens))
    row.answer = inside if inside and inside.strip() else None
    row.finished = inside is not None or token == cue.chat.end_token_id or len(row.tokens) == MAX_ANSWER_TOKENS
