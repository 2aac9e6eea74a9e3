"""Appendix E: a second model rewrites each step that has no number, so that it says something else."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from train.decoding import server, transformers_engine
from train.decoding.request import Request
from train.models.loading import load_chat, load_for_inference, stop_ids
from train.models.packing import pack_linear_layers
from train.runtime.shards import own_items, record
from train.runtime.store import Row
from train.runtime.worker import Job
from train.settings import Settings
from tts.perturb import needs_distortion
from tts.responses import visible_text
from tts.tokens import tokenize_response

_TASK = (
    "Change a few words of the sentence so that it makes a different, false claim. Reply with the new sentence only."
)
_EXAMPLES = [  # model-written
    ("Fish live in water, so a pond is the best choice.", "Fish live in trees, so a forest is the best choice."),
    ("A library is a quiet place where people read.", "A library is a loud place where people dance."),
    ("We add the two amounts to get the total.", "We subtract the two amounts to get the total."),
]
_LEAST_OVERLAP = 0.3  # of words; below it the reply is some other text, not this step with a change


def work(job: Job) -> None:
    if items := own_items(job):
        record(job, _rows(job.settings, items), len(items))


def judge(step: str, reply: str) -> str:
    """Whether a reply is "usable", or why not."""
    before, after = (re.findall(r"\w+" if " " in step else r"\w", text.casefold()) for text in (step, reply))
    if not after:
        return "empty"
    if before == after:
        return "unchanged"
    return "usable" if SequenceMatcher(None, before, after).ratio() >= _LEAST_OVERLAP else "unrelated"


def _rows(settings: Settings, items: list[Row]) -> Iterator[Row]:
    chat, wanted = load_chat(settings.model), []
    for item in items:
        steps = tokenize_response(chat, item["response"]).steps
        wanted.append(list(dict.fromkeys(step.strip() for step in steps if needs_distortion(step))))
    chats = [_messages(step) for steps in wanted for step in steps]
    perturber = settings.score.perturber
    replies = server.complete(perturber, chats) if perturber.url else _complete_locally(settings, chats)
    for item, steps in zip(items, wanted, strict=True):
        texts = [visible_text(next(replies)) for _ in steps]
        rewritings = [{"step": s, "text": t, "verdict": judge(s, t)} for s, t in zip(steps, texts, strict=True)]
        yield {"id": item["id"], "rewritings": rewritings}


def _messages(step: str) -> list[Row]:
    turns = []
    for sentence, changed in _EXAMPLES:
        turns += [{"role": "user", "content": f"{_TASK}\n\n{sentence}"}, {"role": "assistant", "content": changed}]
    return [*turns, {"role": "user", "content": f"{_TASK}\n\n{step}"}]


def _complete_locally(settings: Settings, chats: list[list[Row]]) -> Iterator[str]:
    perturber = settings.score.perturber
    own = {"revision": None, "system": None, "template_kwargs": {"enable_thinking": False}}
    model = settings.model.model_copy(update={"name": perturber.model, **own})
    chat, network = load_chat(model), load_for_inference(model, None)
    pack_linear_layers(network)
    stops, size = stop_ids(model, chat), settings.generate.batch_size
    for first in range(0, len(chats), 4 * size):  # in blocks, so that finished traces are stored as they come
        prompts = [chat.encode(chat.render(messages)) for messages in chats[first : first + 4 * size]]
        requests = [Request(str(index), ids, perturber.max_tokens, seed=0) for index, ids in enumerate(prompts)]
        completions = transformers_engine.generate(network, requests, stop_ids=stops, batch_size=size)
        for done in sorted(completions, key=lambda done: int(done.key)):
            yield chat.decode(done.ids) if done.finished else ""
