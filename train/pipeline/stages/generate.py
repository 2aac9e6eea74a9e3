"""Generate responses: training traces, a method's further samples, and evaluations.

The cap is no part of a table's name. A response that hit one cap goes on under a higher one, and a lower one is read
off what is stored.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name

from train.config.settings import Sampling, Search
from train.decoding import engines
from train.decoding.decoders import plain
from train.decoding.dialogue import Dialogue, Task, converse
from train.decoding.journal import Journal, turn_name
from train.decoding.request import Callbacks, Completion, Follow, Request
from train.methods.exemplars import exemplars
from train.models.policy import Policy
from train.pipeline.run import Run
from train.pipeline.stages.grade import Graded, grade
from train.rows import Problem, Trace, typed
from train.runtime.shards import own_items, progress
from train.runtime.worker import Job
from train.store.files import Row, digest
from train.store.table import PARTS, add_rows
from tts import ChatFormat

VERSION = 1
MEMORY_REMEDY = "lower generate.batch_size, or raise launch.gpus_per_model"


def generate(run: Run, problems: Sequence[Problem], suffix: str = "", label: str = "responses") -> Graded:
    """One response to each training problem."""
    inputs = _inputs(run, run.settings.model.sampling) | {"suffix": suffix}
    asked = [(problem, 0, False) for problem in problems]
    return _respond(run, "generate", inputs, asked, run.settings.generate.max_tokens, label)


def search(run: Run, examples: list[Trace], wanted: Search) -> Graded:
    """Further samples of each example's problem."""
    inputs = _inputs(run, wanted.sampling) | {"exemplars": exemplars(wanted, examples)}
    samples = range(1, 1 + wanted.few_shot + wanted.zero_shot)
    problems = {example.question: example for example in examples}.values()
    asked = [(problem, sample, sample <= wanted.few_shot) for problem in problems for sample in samples]
    return _respond(run, "search", inputs, asked, run.settings.generate.max_tokens, "further samples")


def evaluate(run: Run, problems: Sequence[Problem], suffix: str, label: str) -> Graded:
    """Every sample of each problem, under the run's adapter and decoder."""
    asked = [(problem, sample, False) for problem in problems for sample in range(run.settings.evaluate.samples)]
    return _respond(run, "evaluate", evaluation_inputs(run, suffix), asked, run.settings.evaluate.max_tokens, label)


def evaluation_inputs(run: Run, suffix: str) -> Row:
    """What names the table of an evaluation."""
    inputs = _inputs(run, run.settings.model.sampling) | {"suffix": suffix, "decoder": run.decoder}
    # A user's decoder may do anything with the cap, so its responses under one say nothing of another.
    return inputs | ({"cap": run.settings.evaluate.max_tokens} if run.decoder and "source" in run.decoder else {})


def response_key(question: str, sample: int, few_shot: bool = False) -> str:
    """A response's key in its table."""
    return digest([question, sample, few_shot])


def _inputs(run: Run, sampling: Sampling) -> Row:
    seed = run.settings.seed if sampling.temperature else None  # all seeds share greedy output
    request = {"sampling": sampling.model_dump(), "seed": seed, "suffix": "", "exemplars": None, "decoder": None}
    return {"version": VERSION, "model": run.model, **run.engine, **request}


def _respond(
    run: Run, kind: str, inputs: Row, asked: Sequence[tuple[Problem, int, bool]], cap: int, label: str
) -> Graded:
    items = [
        {"key": response_key(problem.question, sample, few_shot), "question": problem.question}
        | {"gold": problem.gold, "sample": sample, "few_shot": few_shot}
        for problem, sample, few_shot in asked
    ]

    def find(stored: Mapping[str, Row], item: Row) -> Row | None:
        row = stored.get(item["key"])
        return row if row and (row["finished"] or row["cap"] >= cap) else None

    table = run.table(kind, inputs, items, work, inputs | {"cap": cap}, find)
    pairs = [(problem, row) for (problem, _, _), row in zip(asked, table.rows, strict=True)]
    return grade(run, {"responses": table.name, "cap": cap}, pairs, partial(_under_cap, cap), label)


def _under_cap(cap: int, chat: ChatFormat, row: Row) -> Trace:
    """The response as it would have stood at the cap, with its thinking tokens counted."""
    [trace] = typed(Trace, [row])
    tokens = row["tokens"]
    if row["cap"] > cap and tokens >= cap:  # the cap counts the stop token, and `tokens` does not
        trace, tokens = replace(trace, response=chat.decode(_ids(chat, row)[:cap]), finished=False), cap
    opening = chat.with_opening_tag("") if trace.opening is None else trace.opening
    parts = chat.split(opening + trace.response)
    # With no block of thinking, all of a thinking model's response is its final part.
    visible = len(chat.encode(parts.final)) if parts.tagged or not chat.thinks else tokens
    return replace(trace, opening=opening, tokens=tokens, thinking_tokens=max(0, tokens - visible))


def _ids(chat: ChatFormat, row: Row) -> list[int]:
    """A row stores its tokens only where its text would be encoded as others."""
    return row.get("ids") or chat.encode(row["response"])


def work(job: Job) -> None:
    items = {item["key"]: item for item in own_items(job)}
    if not items:
        return
    policy, request = job.policy, job.arguments
    earlier = {name: ids for item in items.values() for name, ids in _earlier_turns(policy, request, item).items()}
    precision = "the server's" if request["engine"] == "server" else policy.precision
    journal = Journal(job.folder / PARTS, items, earlier)
    # The total takes each response at the cap until it ends, so the time left is an upper bound that falls.
    room = sum(request["cap"] - (item["earlier"] or {}).get("tokens", 0) for item in items.values())
    bar = progress(job, room, unit=" tokens", postfix=f"0 of {len(items)} responses")

    def engine(requests: list[Request], follow: Follow) -> Iterator[Completion]:
        bar.clear()  # loading says its device
        sampling, callbacks = Sampling(**request["sampling"]), Callbacks(follow, bar.update, journal.note)
        return engines.generate(request["engine"], policy, requests, sampling, request["cap"], callbacks)

    def rows() -> Iterator[Row]:
        dialogues = {key: dialogue(policy, request, item) for key, item in items.items()}
        for count, (key, reply) in enumerate(converse(engine, dialogues, journal), start=1):
            bar.total = max(bar.n, bar.total - (request["cap"] - len(reply.ids) - reply.discarded))
            bar.set_postfix_str(f"{count} of {len(items)} responses", refresh=False)
            chat, turns = reply.chat or policy.chat, journal.turns.pop(key, {})
            row = {name: items[key][name] for name in ("key", "question", "gold", "sample")}
            row |= {"response": chat.decode(reply.ids), "tokens": len(reply.ids) + reply.discarded}
            row |= {"finished": reply.finished, "opening": chat.with_opening_tag("")}
            row |= {"cap": request["cap"], "precision": precision}
            row |= {"ids": reply.ids} if _ids(chat, row) != reply.ids else {}
            yield row | ({} if reply.finished or list(turns.values()) == [reply.ids] else {"turns": turns})

    with bar:
        add_rows(job.folder, rows())


def _earlier_turns(policy: Policy, request: Row, item: Row) -> dict[str, list[int]]:
    """What the model wrote for this item under a lower cap. A row lists its turns unless it was one."""
    if not (row := item["earlier"]):
        return {}
    first = replace(next(dialogue(policy, request, item)), key=item["key"])
    return dict(row.get("turns", {turn_name(first): _ids(policy.chat, row)}))


def dialogue(policy: Policy, request: Row, item: Row) -> Dialogue:
    """Start the decoder on one item."""
    decode = policy.settings.decode
    task = Task(
        chat=policy.chat,
        question=item["question"],
        suffix=request["suffix"],
        exemplars=request["exemplars"] if item.get("few_shot") else None,
        cap=request["cap"],
        context_length=policy.context_length,
        cue=policy.settings.model.cue,
        options=decode.options if request["decoder"] else {},
        seed=int(digest([request["seed"], item["question"], item["sample"]])[:8], 16),
    )
    return resolve_name(decode.function)(task) if request["decoder"] else plain(task)
