"""Generate responses: training traces, a method's further samples, and evaluations."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name

from train.config.settings import Sampling, Search
from train.decoding.dialogue import Dialogue, Task, converse
from train.decoding.journal import Journal
from train.decoding.request import Completion, Follow, Request
from train.methods.exemplars import exemplars
from train.models.policy import Policy
from train.pipeline.run import Run, Tuned
from train.rows import Problem, Trace, columns
from train.runtime.shards import map_rows, own_items, progress, record
from train.runtime.worker import Job
from train.store.files import Row, digest
from train.store.stage import Stage, contents

MEMORY_REMEDY = "lower generate.batch_size, or raise launch.gpus_per_model"
_PLAIN = {"function": "train.decoding.decoders.plain", "options": {}}


def generate(run: Run, problems: Sequence[Problem], suffix: str = "") -> Stage:
    """One response to each training problem."""
    items = [item | {"sample": 0} for item in columns(problems, "question", "gold")]
    return _respond(
        run, "generate", items, run.settings.generate.max_tokens, run.settings.model.sampling, suffix=suffix
    )


def search(run: Run, examples: list[Trace], wanted: Search) -> Stage:
    """Further samples of each example's problem."""
    items = [
        problem | {"example": index, "sample": 1 + sample, "few_shot": sample < wanted.few_shot}
        for index, problem in enumerate(columns(examples, "question", "gold"))
        for sample in range(wanted.few_shot + wanted.zero_shot)
    ]
    cap = run.settings.generate.max_tokens
    return _respond(run, "search", items, cap, wanted.sampling, exemplars=exemplars(wanted, examples))


def evaluate(run: Run, problems: Sequence[Problem], tuned: Tuned | None, decoder: Row | None) -> Stage:
    """`tuned` is None for the untuned model, and `decoder` for plain decoding."""
    settings, samples = run.settings, range(run.settings.evaluate.samples)
    items = [item | {"sample": sample} for item in columns(problems, "question", "gold") for sample in samples]
    options: Row = {"suffix": tuned.suffix if tuned else ""} | ({"decoder": decoder} if decoder else {})
    return _respond(run, "evaluate", items, settings.evaluate.max_tokens, settings.model.sampling, tuned, **options)


def _respond(
    run: Run, name: str, items: list[Row], cap: int, sampling: Sampling, tuned: Tuned | None = None, **options: object
) -> Stage:
    settings = run.settings.with_model(adapter=tuned.adapter) if tuned else run.settings
    request = {**run.engine, "max_tokens": cap, "sampling": sampling.model_dump(), "suffix": "", "exemplars": None}
    request |= {"seed": settings.seed if sampling.temperature else None, **options}  # all seeds share greedy output
    inputs = {"version": 1, "model": run.model, "items": digest(items), "sft": tuned and tuned.stage.name}

    def summarize(folder: Path) -> Row:
        rows = map_rows(work, folder, settings, items, request)
        return {"n": len(rows), "unfinished": sum(not row["finished"] for row in rows)}

    return run.stage(name, inputs | request, summarize, contents(tuned.stage if tuned else None))


def work(job: Job) -> None:
    items = {str(item["id"]): item for item in own_items(job)}
    if not items:
        return
    dialogues = {key: dialogue(job.policy, job.arguments, item) for key, item in items.items()}
    journal = Journal(job.folder / "parts", items)
    # No estimate of the time: that would take the responses' lengths, which are what the stage finds out.
    bar = progress(job, None, unit=" tokens", postfix=f"0 of {len(items)} responses")

    def engine(requests: list[Request], follow: Follow) -> Iterator[Completion]:
        from train.decoding import engines, transformers_engine
        from train.models.packing import pack_linear_layers

        policy, sampling, cap = job.policy, Sampling(**job.arguments["sampling"]), job.arguments["max_tokens"]
        if job.arguments["engine"] == "vllm":
            return engines.generate("vllm", policy, requests, sampling, cap, follow, bar.update, journal.note)
        bar.clear()  # loading says its device
        pack_linear_layers(policy.network)
        options = {"stop_ids": policy.stop_ids, "batch_size": job.settings.generate.batch_size, **sampling.model_dump()}
        bar.reset()
        callbacks: Row = {"follow": follow, "count_tokens": bar.update, "note": journal.note}
        return transformers_engine.generate(policy.network, requests, **callbacks, **options)

    def rows() -> Iterator[Row]:
        for count, (key, reply) in enumerate(converse(engine, dialogues, journal), start=1):
            bar.set_postfix_str(f"{count} of {len(items)} responses", refresh=False)
            chat = reply.chat or job.policy.chat
            written = {"response": chat.decode(reply.ids), "tokens": len(reply.ids) + reply.discarded}
            yield items[key] | written | {"finished": reply.finished, "opening": chat.with_opening_tag("")}

    with bar:
        record(job, rows(), None)


def dialogue(policy: Policy, request: Row, item: Row) -> Dialogue:
    decoder = request.get("decoder", _PLAIN)
    task = Task(
        chat=policy.chat,
        question=item["question"],
        suffix=request["suffix"],
        exemplars=request["exemplars"] if item.get("few_shot") else None,
        cap=request["max_tokens"],
        context_length=policy.context_length,
        cue=policy.settings.model.cue,
        options=decoder["options"],
        seed=int(digest([request["seed"], item["question"], item["sample"]])[:8], 16),
    )
    return resolve_name(decoder["function"])(task)
