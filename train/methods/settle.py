"""The rows of objective=settle: each response as it is, with the places where its answer had settled."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from train.config.settings import Settings
from train.errors import RunError
from train.methods import Context, Example, Rewrite
from train.models.policy import Policy
from tts import ChatFormat, UnscorableTrace
from tts.grading.grade import Verdict, compare
from tts.text.responses import final_answer

if TYPE_CHECKING:
    from tts.scoring.scorer import Scorer

_AT_ONCE = 32  # readouts; recurrent layers hold a state for each


def check(settings: Settings) -> None:
    if settings.export_rows or settings.push.rows:
        raise RunError("objective=settle has no rows for SFT to export: they are unpruned, and some are wrong")
    if settings.sft.router_loss:
        raise RunError("objective=settle has no balancing loss; set sft.router_loss=0")
    closing_token(Policy(settings).chat)


def closing_token(chat: ChatFormat) -> int:
    """The token with which this model ends its thinking."""
    ids = chat.encode(chat.own_markers.close) if chat.own_markers and chat.thinks else []
    if len(ids) != 1:
        raise RunError("objective=settle needs a model that thinks, and that ends its thinking with a single token")
    return ids[0]


def boundaries(pieces: Sequence[str]) -> list[int]:
    """How many of these tokens come before each new paragraph and each "Wait"."""
    return [
        count
        for count, piece in enumerate(pieces[1:], start=1)
        if piece.strip() == "Wait"
        or ("".join(pieces[max(0, count - 2) : count]).endswith("\n\n") and not piece.startswith("\n"))
    ]


def read_out(example: Example, scorer: "Scorer") -> dict[str, Any]:
    """The early-exit answer at each boundary of the thinking, and at its end if it has one."""
    from tts.scoring.early_exit import MAX_ANSWER_TOKENS
    from tts.scoring.prefix_tree import ROOT
    from tts.scoring.support import context_limit

    chat, closing = scorer.chat, closing_token(scorer.chat)
    prompt, ids = chat.encode(chat.prompt(example.question)), _tokens(chat, example.response)
    ended = closing in ids
    thinking = ids[: ids.index(closing)] if ended else ids
    places = boundaries([chat.decode([token]) for token in thinking])
    if not places or (example.finished and not ended):
        raise UnscorableTrace("nowhere_to_stop", "it has no thinking with a second paragraph or a doubt")
    needed = len(prompt + thinking + scorer.cue_ids) + MAX_ANSWER_TOKENS
    if needed > (context_limit(scorer.model) or needed):
        raise UnscorableTrace("too_long", f"its last readout needs {needed:,} tokens")
    places += [len(thinking)] * ended
    runner, draft = scorer.new_runner(), final_answer(example.response, chat.own_markers)
    trunk, answers = [runner.tree.extend(ROOT, prompt)], []
    for start in range(0, len(places), _AT_ONCE):
        some = places[start : start + _AT_ONCE]
        trunk += runner.tree.path(trunk[-1], thinking[len(trunk) - 1 : some[-1]], runner.done)[1:]
        runner.pinned = {trunk[-1]}
        answers += scorer.early_exits(runner, [trunk[place] for place in some], [draft] * len(some))
    return {"places": places, "answers": answers, "ended": ended}


def label(example: Example, context: Context) -> Rewrite:
    """Stop where this readout and all later ones equal the last, and go on elsewhere."""
    places, answers = example.measured["places"], example.measured["answers"]
    unsettled, last = len(answers), answers[-1]
    while unsettled and (answer := answers[unsettled - 1]) and last and _same(answer, last):
        unsettled -= 1
    go_on, stop = places[:unsettled], places[unsettled:]
    if example.measured["ended"]:
        return Rewrite(example.response, go_on=go_on, stop=stop, dropped=None if last else "no_answer")
    # Endless doubts are what most needs a stop, but an answer that came shortly before the cap may yet have changed.
    held, chat = [place for place in stop if 2 * place <= places[-1]], context.chat
    if not (labelled := go_on + held):
        return Rewrite(example.response, dropped="nowhere_to_stop")
    # The anchor would teach going on at the places that follow.
    text = chat.with_opening_tag(chat.decode(_tokens(chat, example.response)[: labelled[-1] + 1]))
    return Rewrite(text, go_on=go_on, stop=held, note="hit the cap, so trained on up to the last labelled place")


def _tokens(chat: ChatFormat, response: str) -> list[int]:
    """Without the tag that the prompt held, open thinking would pass for a plain answer and be closed."""
    return chat.encode(chat.completion(response if chat.split(response).markers else chat.with_opening_tag(response)))


def _same(answer: str, other: str) -> bool:
    return answer == other or compare(answer, other) is Verdict.CORRECT
