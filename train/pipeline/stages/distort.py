"""Appendix E: a second model rewrites each step that has no number, so that it says something else."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

from train.config.settings import Settings
from train.decoding.request import Request
from train.errors import RunError
from train.models.policy import Policy
from train.pipeline.run import Run
from train.rows import Trace, keyed
from train.runtime.shards import own_items, record
from train.runtime.worker import Job
from train.store.files import ROWS, Row, read_json
from train.store.stage import MANIFEST
from train.store.table import Table
from tts.text import TEXT_VERSION
from tts.text.perturb import needs_distortion
from tts.text.responses import visible_text
from tts.text.tokens import tokenize_response

VERSION = 1
_TASK = (
    "Change a few words of the sentence so that it makes a different, false claim. Reply with the new sentence only."
)
_EXAMPLES = [  # model-written
    ("Fish live in water, so a pond is the best choice.", "Fish live in trees, so a forest is the best choice."),
    ("A library is a quiet place where people read.", "A library is a loud place where people dance."),
    ("We add the two amounts to get the total.", "We subtract the two amounts to get the total."),
]
_LEAST_OVERLAP = 0.3  # of words; below it the reply is some other text, not this step with a change

log = logging.getLogger(__name__)


def distort(run: Run, traces: list[Trace]) -> Table:
    """For each trace, the perturber's rewritings of its steps."""
    inputs = {"version": VERSION, "text": TEXT_VERSION, "model": run.model, "perturber": run.perturber}
    table = run.table("distort", inputs, keyed(traces, "question", "response"), work)
    verdicts = Counter(rewriting["verdict"] for row in table.rows for rewriting in row["rewritings"])
    if verdicts and not verdicts["usable"]:
        file = table.folder / ROWS
        if len(table.rows) == read_json(table.folder / MANIFEST)["summary"]["n"]:  # so that the next run asks again
            (table.folder / MANIFEST).unlink()
            file = file.replace(table.folder / "rejected.jsonl")
        raise RunError(f"score.perturber wrote no usable rewriting: {dict(verdicts)}; read them in {file}")
    _tell(verdicts)
    return table


def work(job: Job) -> None:
    if items := own_items(job):
        record(job, _rows(job.policy, items), len(items))


def judge(step: str, reply: str) -> str:
    """Whether a reply is "usable", or why not."""
    before, after = (re.findall(r"\w+" if " " in step else r"\w", text.casefold()) for text in (step, reply))
    if not after:
        return "empty"
    if before == after:
        return "unchanged"
    return "usable" if SequenceMatcher(None, before, after).ratio() >= _LEAST_OVERLAP else "unrelated"


def _rows(policy: Policy, items: list[Row]) -> Iterator[Row]:
    from train.decoding import server

    settings, chat, wanted = policy.settings, policy.chat, []
    for item in items:
        steps = tokenize_response(chat, item["response"]).steps
        wanted.append(list(dict.fromkeys(step.strip() for step in steps if needs_distortion(step))))
    chats = [_messages(step) for steps in wanted for step in steps]
    perturber = settings.score.perturber
    replies = server.complete(perturber, chats) if perturber.url else _complete_locally(settings, chats)
    for item, steps in zip(items, wanted, strict=True):
        texts = [visible_text(next(replies)) for _ in steps]
        rewritings = [{"step": s, "text": t, "verdict": judge(s, t)} for s, t in zip(steps, texts, strict=True)]
        yield {"key": item["key"], "rewritings": rewritings}


def _messages(step: str) -> list[Row]:
    turns = []
    for sentence, changed in _EXAMPLES:
        turns += [{"role": "user", "content": f"{_TASK}\n\n{sentence}"}, {"role": "assistant", "content": changed}]
    return [*turns, {"role": "user", "content": f"{_TASK}\n\n{step}"}]


def _complete_locally(settings: Settings, chats: list[list[Row]]) -> Iterator[str]:
    from train.decoding import transformers_engine
    from train.models.packing import pack_linear_layers

    perturber = settings.score.perturber
    own = dict.fromkeys(("revision", "system", "adapter", "markers")) | {"template_kwargs": {"enable_thinking": False}}
    policy = Policy(settings.with_model(name=perturber.model, **own))
    chat, network, stops, size = policy.chat, policy.network, policy.stop_ids, settings.generate.batch_size
    pack_linear_layers(network)
    for first in range(0, len(chats), 4 * size):  # in blocks, so that finished traces are stored as they come
        prompts = [chat.encode(chat.render(messages)) for messages in chats[first : first + 4 * size]]
        requests = [Request(str(index), ids, perturber.max_tokens, seed=0) for index, ids in enumerate(prompts)]
        completions = transformers_engine.generate(network, requests, stop_ids=stops, batch_size=size)
        for done in sorted(completions, key=lambda done: int(done.key)):
            yield chat.decode(done.ids) if done.finished else ""


def _tell(verdicts: Row) -> None:
    log.info("  %d of %d steps without a number were rewritten", verdicts.get("usable", 0), sum(verdicts.values()))
    if unusable := [f"{count} {verdict}" for verdict, count in verdicts.items() if verdict != "usable"]:
        log.warning("rewritings that are not used, so their steps are dropped instead: %s", ", ".join(unusable))
