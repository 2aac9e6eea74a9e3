"""In workers: each stage's own code on a few rows of the greatest length, timed."""

import random
import resource
import time
from itertools import pairwise
from pkgutil import resolve_name
from statistics import median
from typing import Any

from train.decoding.request import Callbacks, Request
from train.errors import RunError
from train.models.policy import Policy
from train.rows import TrainingRow
from train.runtime.worker import Job
from train.store.files import write_json

MEASURED = "measured.json"
MEMORY_REMEDY = (
    "lower generate.max_tokens, generate.batch_size, score.pass_tokens or sft.micro_batch_size, raise "
    "launch.gpus_per_model, or train with launch=zero3"
)

_QUESTION, _ANSWER = "What is the last of these sums?", "123"
_VLLM_ROWS = 128


def generate(job: Job) -> None:
    """Only the last tokens of each row are decoded: they are the slowest, and hold the most memory."""
    import torch

    from train.decoding import engines, transformers_engine
    from train.models.packing import pack_linear_layers

    settings, policy, vllm = job.settings, job.policy, job.arguments["engine"] == "vllm"
    length = min(max(settings.generate.max_tokens, settings.evaluate.max_tokens, 8), policy.context_length)
    # vLLM decodes early rows while it reads later prompts, so it needs more steps to show its pace.
    rows, steps = (_VLLM_ROWS, 512) if vllm else (settings.generate.batch_size, 16)
    steps, vocabulary = min(steps, length // 2), range(len(policy.chat.tokenizer))
    # A CPU would take hours over so many prompts, so there they are one.
    seeds = range(rows) if torch.cuda.is_available() else [0] * rows
    prompts = (random.Random(seed).choices(vocabulary, k=length - steps) for seed in seeds)
    requests = [Request(str(row), prompt, steps, row) for row, prompt in enumerate(prompts)]
    ticks: list[tuple[float, int]] = []
    callbacks = Callbacks(count_tokens=lambda tokens: ticks.append((time.perf_counter(), tokens)))
    sampling = settings.model.sampling
    if vllm:
        list(engines.generate("vllm", policy, requests, sampling, steps, callbacks))
    else:
        pack_linear_layers(policy.network)
        list(transformers_engine.generate(policy.network, requests, sampling, callbacks, stop_ids=(), batch_size=rows))
    pace = median(tokens / (now - before) for (before, _), (now, tokens) in pairwise(ticks) if tokens)
    how = f"{'vllm' if vllm else 'transformers'}, {max(tokens for _, tokens in ticks)} rows at once"
    _record(job, how, length, pace, **({"peak_gib": None} if vllm else {}))


def score(job: Job) -> None:
    import torch

    from train.models.device import missing_kernels
    from tts.scoring.reference import reference_logps

    policy, scorer = job.policy, job.policy.scorer()
    length = _length(policy)
    short = _response(policy, min(length, 120))
    scored, (cue, target) = scorer.score(_QUESTION, short, _ANSWER), scorer.probe(_ANSWER)
    trace = scorer.prepare(_QUESTION, short)
    plain = torch.tensor(reference_logps(policy.network, trace, cue, target))
    ours = torch.tensor([step.logp for step in scored.steps])
    errors = (ours - plain).abs() / len(target)
    # In half precision single tokens differ by tenths even between two plain passes, so judge the mean.
    exact = policy.dtype == "float32" and not job.settings.model.quantize
    difference, limit = (float(errors.max()), 1e-3) if exact else (float(errors.mean()), 0.1)
    if not difference <= limit:
        raise RunError(f"scores differ from plain passes by {difference:.2g} nats a token; try score.attention=blocked")
    response = _response(policy, length)
    for _ in range(1 + torch.cuda.is_available()):  # a GPU compiles the first time
        start = time.perf_counter()
        scorer.score(_QUESTION, response, _ANSWER)
    pace = len(policy.chat.encode(response)) / (time.perf_counter() - start)
    missing = missing_kernels(policy.config)
    how = f"{scorer.pass_tokens:,} tokens a pass" + (f", slow without {' and '.join(missing)}" if missing else "")
    _record(job, how, length, pace, difference=difference, limit=limit)


def sft(job: Job) -> None:
    from transformers import TrainerCallback

    from train.objectives.loop import train_and_save

    settings, chat, ends = job.settings, job.policy.chat, []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    length = min(_length(job.policy), settings.sft.max_length)
    prompt, response = chat.encode(chat.prompt(_QUESTION)), _response(job.policy, length)
    ids = chat.encode(response)
    counts = {"steps": 0, "ungrounded_steps": 0, "original_tokens": len(ids), "tokens": len(ids)}
    row = TrainingRow(
        _QUESTION, f"Hmm. {response}", response, None, **counts, prompt_tokens=len(prompt), input_ids=prompt + ids
    )
    trainer = resolve_name(settings.objective.function)(job, [row] * job.arguments["steps"] * settings.sft.batch_size)
    trainer.add_callback(Clock())
    train_and_save(job, trainer)
    pace = settings.sft.batch_size * len(ids) * (len(ends) - 1) / (ends[-1] - ends[0])  # the first step warms up
    attention = trainer.model.config.get_text_config()._attn_implementation
    _record(job, f"{settings.launch.strategy} x {job.world_size}, {attention}", length, pace)


def _length(policy: Policy) -> int:
    """Of the longest response, with room in the context for the prompt, the cue and longer perturbed steps."""
    room = policy.context_length - len(policy.chat.encode(policy.chat.prompt(_QUESTION)))
    return min(policy.settings.generate.max_tokens, room * 9 // 10 - 64)


def _response(policy: Policy, tokens: int) -> str:
    """Sums and filler in turn, since scoring treats steps with and without numbers differently."""
    rng, text = random.Random(0), ""
    while tokens > 0:
        a, b = rng.randrange(100, 500), rng.randrange(100, 500)
        steps = f"Adding the next two of them gives {a} + {b} = {a + b}. Wait, let me check that this is right.\n\n"
        tokens -= len(policy.chat.encode(steps))
        text += steps if tokens >= 0 or not text else ""
    return f"{text}The answer is \\boxed{{{_ANSWER}}}."


def _record(job: Job, how: str, length: int, pace: float, **more: float | None) -> None:
    import torch

    from train.models.device import device_name

    if torch.cuda.is_available():
        peak = max(map(torch.cuda.max_memory_reserved, range(torch.cuda.device_count())))
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if job.rank == 0:
        measured = {"device": device_name(), "dtype": job.policy.dtype, "how": how, "length": length}
        write_json(job.folder / MEASURED, measured | {"tokens_per_second": pace, "peak_gib": peak / 2**30} | more)
