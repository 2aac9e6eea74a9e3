"""Apply the method to each trace, and tokenize the result for training."""

import random
from pkgutil import resolve_name

from train.errors import RunError
from train.methods import Context, Example, Rewrite
from train.models.loading import context_length, load_chat
from train.runtime.shards import progress
from train.runtime.store import ROWS, Row, digest, read_jsonl, write_jsonl
from train.runtime.worker import Job
from tts import ChatFormat, ScoredTrace, split_steps
from tts.chat import split_response
from tts.links import count_ungrounded
from tts.tokens import tokenize_response


def work(job: Job) -> None:
    settings, chat = job.settings, load_chat(job.settings.model)
    method = resolve_name(settings.method.function)
    limit = min(settings.sft.max_length, context_length(settings.model))
    items = read_jsonl(job.folder / "inputs.jsonl")
    if settings.traces is None:
        chat = chat.as_author_of([item["response"] for item in items])
    rows = []
    for item in progress(job, len(items), items):
        if item.get("skipped"):
            rows.append({"question": item["question"], "dropped": item["skipped"]})
            continue
        rng = random.Random(digest([settings.seed, item["question"], item["response"]]))
        rewrite = method(_example(chat, item), Context(settings, chat, rng))
        if not isinstance(rewrite, str | Rewrite):
            raise RunError(f"{settings.method.function} returned {type(rewrite).__name__}, not a str or a Rewrite")
        row = training_row(chat, item, Rewrite(rewrite) if isinstance(rewrite, str) else rewrite)
        # Dropped, never cut: a cut row would lose its answer and its end token.
        rows.append(row | ({"dropped": "too_long"} if len(row["input_ids"]) > limit else {}))
    write_jsonl(job.folder / "dropped.jsonl", [row for row in rows if "dropped" in row])
    write_jsonl(job.folder / ROWS, [row for row in rows if "dropped" not in row])


def training_row(chat: ChatFormat, item: Row, rewrite: Rewrite) -> Row:
    """The prompt's ids are exactly those of generation, and the loss starts right after them."""
    prompt = chat.encode(chat.prompt(item["question"], rewrite.suffix))
    completion, original = (_completion_ids(chat, text) for text in (rewrite.response, item["response"]))
    steps = split_steps(split_response(chat.completion(rewrite.response)).reasoning)
    return {
        "question": item["question"],
        "original": item["response"],
        "response": rewrite.response,
        "note": rewrite.note,
        "steps": len(steps),
        "ungrounded_steps": count_ungrounded(item["question"], steps),
        "original_tokens": len(original),
        "tokens": len(completion),
        "prompt_tokens": len(prompt),
        "input_ids": [*prompt, *completion, chat.end_token_id],
    }


def _completion_ids(chat: ChatFormat, response: str) -> list[int]:
    # A trace from a file may still carry the end token.
    return chat.encode(chat.completion(response).removesuffix(chat.decode([chat.end_token_id])))


def _example(chat: ChatFormat, item: Row) -> Example:
    split = tokenize_response(chat, item["response"])
    return Example(
        question=item["question"],
        gold=item["gold"],
        head=split.head,
        steps=split.steps,
        final=split.final,
        scored=ScoredTrace.from_dict(item["scores"]) if "scores" in item else None,
        uncertainty=item.get("uncertainty", {}),
        samples=item.get("samples", []),
    )
