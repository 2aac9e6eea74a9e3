"""Generate and grade responses: training traces, a method's extra samples, and evaluations."""

from collections.abc import Iterator
from pathlib import Path

from train.decoding import transformers_engine, vllm_engine
from train.decoding.request import Completion, Request
from train.errors import RunError
from train.models.loading import context_length, load_chat, load_for_inference, stop_ids
from train.models.packing import pack_linear_layers
from train.runtime.shards import own_items, record
from train.runtime.store import Row, digest
from train.runtime.worker import Job
from train.settings import Sampling
from tts import ChatFormat
from tts.grade import Verdict, grade


def work(job: Job) -> None:
    items = {str(item["id"]): item for item in own_items(job)}
    if not items:
        return
    chat, context = load_chat(job.settings.model), context_length(job.settings.model)
    requests = [_request(job.arguments, chat, item, context) for item in items.values()]
    rows = (_graded(chat, items[done.key], done) for done in _complete(job, chat, requests))
    record(job, rows, len(items))


def _request(arguments: Row, chat: ChatFormat, item: Row, context: int) -> Request:
    if item.get("few_shot"):
        prompt = chat.few_shot_prompt(item["question"], arguments["exemplars"])
    else:
        prompt = chat.prompt(item["question"], arguments["suffix"])
    ids = chat.encode(prompt)
    if len(ids) >= context:
        raise RunError(f"a prompt has {len(ids):,} tokens; the model's context is {context:,}: {item['question'][:80]}")
    seed = int(digest([arguments["seed"], item["question"], item["sample"]])[:8], 16)
    return Request(str(item["id"]), ids, min(arguments["max_tokens"], context - len(ids)), seed)


def _complete(job: Job, chat: ChatFormat, requests: list[Request]) -> Iterator[Completion]:
    settings, sampling = job.settings, Sampling(**job.arguments["sampling"])
    adapter = Path(job.arguments["adapter"]) if job.arguments["adapter"] else settings.model.adapter
    stops = stop_ids(settings.model, chat)
    if job.arguments["engine"] == "vllm":
        return vllm_engine.generate(settings, adapter, requests, stops, sampling)
    model = load_for_inference(settings.model, adapter)
    pack_linear_layers(model)
    return transformers_engine.generate(
        model, requests, stop_ids=stops, batch_size=settings.generate.batch_size, **sampling.model_dump()
    )


def _graded(chat: ChatFormat, item: Row, completion: Completion) -> Row:
    response = chat.decode(completion.ids)
    # A number that a cut-off response happens to end on is not its answer.
    verdict = grade(chat.with_opening_tag(response), item["gold"]) if completion.finished else Verdict.NO_ANSWER
    outcome = {"response": response, "tokens": len(completion.ids), "finished": completion.finished}
    return item | outcome | {"verdict": verdict}
