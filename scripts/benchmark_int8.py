"""What int8 gains and what it changes on a CPU, beside float32, plain transformers and the processor's matrix rate.

python scripts/benchmark_int8.py TRACES.jsonl --model ID --count 3 --steps 8
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch
from bf16_noise import describe
from transformers import AutoModelForCausalLM, AutoTokenizer

from train.data.reading import Reader
from train.decoding.request import Request
from train.decoding.transformers_engine import generate
from train.models.int8 import Int8Matrix, quantize
from train.rows import Trace
from tts import ChatFormat, ScoredTrace, Scorer, split_steps

T = TypeVar("T")
_NEW_TOKENS = 6


@dataclass(frozen=True)
class Measured:
    tokens_a_second: float
    scoring_seconds: float
    scored: list[ScoredTrace]
    logps: torch.Tensor  # of the whole vocabulary, at each token of the responses


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.process_time()
    return work(), (time.process_time() - start) / torch.get_num_threads()


def matrix_rates(weight: torch.Tensor, rows: int) -> str:
    inputs, rates = torch.randn(rows, weight.shape[1]), []
    products: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "float32": partial(torch.nn.functional.linear, weight=weight),
        "int8": Int8Matrix(weight),
    }
    for name, product in products.items():
        seconds = min(timed(partial(product, inputs))[1] for _ in range(5))
        rates.append(f"{name} {2 * rows * weight.numel() / seconds / 1e9:.0f}")
    return f"GFLOP/s of one matrix at {rows} rows: {', '.join(rates)}"


def plain_rate(model: Any, prompts: torch.Tensor) -> float:
    options = {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS, "do_sample": False}
    _, seconds = timed(lambda: model.generate(prompts, attention_mask=torch.ones_like(prompts), **options))
    return len(prompts) * _NEW_TOKENS / seconds


def score(model: Any, chat: ChatFormat, rows: list[Trace], seed: int) -> list[ScoredTrace]:
    scorer = Scorer(model, chat.tokenizer, seed=seed)
    return [scorer.score(row.question, row.response, row.gold) for row in rows]


def measure(model: Any, chat: ChatFormat, rows: list[Trace], prompts: torch.Tensor) -> Measured:
    requests = [Request(str(index), ids, _NEW_TOKENS, seed=0) for index, ids in enumerate(prompts.tolist())]
    _, generating = timed(lambda: list(generate(model, requests, stop_ids=[], batch_size=len(prompts))))
    scored, scoring = timed(lambda: score(model, chat, rows, 0))
    logps = []
    for row in rows:
        prompt, response = chat.encode(chat.prompt(row.question)), chat.encode(row.response)
        logits = model(torch.tensor([prompt + response]), logits_to_keep=len(response), use_cache=False).logits
        logps.append(logits[0].log_softmax(dim=-1))
    return Measured(len(prompts) * _NEW_TOKENS / generating, scoring, scored, torch.cat(logps))


def shortened(chat: ChatFormat, row: Trace, steps: int) -> Trace:
    parts = chat.split(row.response)
    reasoning = "".join(split_steps(parts.reasoning)[:steps])
    closing = parts.markers.closing if parts.tagged and parts.markers else "\n"
    return replace(row, response=f"{parts.head}{reasoning}{closing}The answer is \\boxed{{{row.gold}}}.")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--count", type=int, default=3, help="traces to score")
    parser.add_argument("--steps", type=int, default=12, help="of each trace's reasoning")
    parser.add_argument("--batch-size", type=int, default=64)
    arguments = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    chat = ChatFormat(AutoTokenizer.from_pretrained(arguments.model))
    traces = Reader().traces("traces", arguments.traces).rows[: arguments.count]
    rows = [shortened(chat, row, arguments.steps) for row in traces]
    # One token each, so that the time is decoding's. Attention adds to it as responses grow.
    prompts = torch.arange(1000, 1000 + arguments.batch_size)[:, None]
    print(matrix_rates(model.get_decoder().layers[0].mlp.up_proj.weight, arguments.batch_size), flush=True)
    plain, exact = plain_rate(model, prompts), measure(model, chat, rows, prompts)
    reseeded = score(model, chat, rows, 1)
    quantize(model)
    int8 = measure(model, chat, rows, prompts)

    print(f"tokens a second: plain {plain:.1f}, float32 {exact.tokens_a_second:.1f}, int8 {int8.tokens_a_second:.1f}")
    print(f"seconds to score: float32 {exact.scoring_seconds:.1f}, int8 {int8.scoring_seconds:.1f}")
    divergence = (exact.logps.exp() * (exact.logps - int8.logps)).sum(dim=-1)
    print(f"KL from float32: {divergence.mean():.4f} a token, over {len(divergence)} tokens")
    describe("int8", exact.scored, int8.scored)
    describe("for scale, float32 with other perturbations", exact.scored, reseeded)


if __name__ == "__main__":
    main()
