"""Measure each step's mean surprisal and entropy, in one plain pass over the trace."""

from itertools import accumulate, pairwise
from typing import Any

from train.pipeline.run import Run
from train.rows import Trace, keyed
from train.runtime.shards import own_items, record
from train.runtime.worker import Job
from train.store.files import Row
from train.store.table import Table
from tts import ChatFormat
from tts.text import TEXT_VERSION
from tts.text.tokens import tokenize_response

VERSION = 1
_CHUNK = 1024  # tokens whose logits are held at once


def uncertainty(run: Run, traces: list[Trace]) -> Table:
    """For each trace, its steps' `surprisal` and `entropy`."""
    inputs = {"version": VERSION, "text": TEXT_VERSION, "model": run.model}
    return run.table("uncertainty", inputs, keyed(traces, "question", "response"), work)


def work(job: Job) -> None:
    if items := own_items(job):
        model, chat, context = job.policy.network, job.policy.chat, job.policy.context_length
        record(job, ({"key": item["key"], **measure(model, chat, item, context)} for item in items), len(items))


def measure(model: Any, chat: ChatFormat, item: Row, context: int) -> Row:
    import torch

    response = tokenize_response(chat, item["response"])
    prompt = chat.encode(chat.prompt(item["question"])) + response.opening_ids
    ids = torch.tensor(prompt + [token for step in response.step_ids for token in step], device=model.device)
    if len(ids) > context:
        return {"skipped": "too_long"}
    cache, chunks = None, []
    for inputs, targets in zip(ids[:-1].split(_CHUNK), ids[1:].split(_CHUNK), strict=True):
        with torch.no_grad():
            output = model(input_ids=inputs[None], cache=cache, use_cache=True)
        cache, logps = output.cache, output.logits[0].float().log_softmax(dim=-1)
        surprisal = -logps.gather(1, targets[:, None].to(logps.device))[:, 0]
        chunks.append(torch.stack([surprisal, torch.special.entr(logps.exp()).sum(dim=-1)]).cpu())
    per_token = torch.cat(chunks, dim=1)
    edges = pairwise(accumulate(map(len, response.step_ids), initial=len(prompt) - 1))
    means = [per_token[:, start:end].mean(dim=1).tolist() for start, end in edges]
    return {"surprisal": [mean[0] for mean in means], "entropy": [mean[1] for mean in means]}
