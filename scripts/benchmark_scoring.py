"""Time the scorer against one pass per probe, a KV-cache loop and one plain pass, on the same real traces.

python scripts/benchmark_scoring.py TRACES.jsonl --lengths 500 2000
python scripts/benchmark_scoring.py TRACES.jsonl --shape qwen_slice --dtype bfloat16 --lengths 8000 --probed-steps 0
python scripts/benchmark_scoring.py TRACES.jsonl --shape qwen_7b --lengths 2000 8000 16000 32000 --mixed 100
"""

import argparse
import copy
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
import psutil
import torch
from model_shapes import ANSWER, SHAPES, favour_the_answer, random_model
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from train.data.reading import Reader
from tts import ScoredTrace
from tts.scoring.blocked import BlockedAttention
from tts.scoring.plan import ProbePlan
from tts.scoring.probes import TokenizedTrace
from tts.scoring.recurrent import recurrent_layers
from tts.scoring.reference import probe_contexts, token_logps
from tts.scoring.runner import TreeRunner
from tts.scoring.scorer import Scorer

GPU = torch.cuda.is_available()
clock = time.perf_counter if GPU else time.process_time  # processor time, which other programs disturb less


@dataclass
class Cost:
    seconds: float = 0.0
    peak_gib: float = 0.0  # of the GPU, or else of the process; weights included


@contextmanager
def measured() -> Iterator[Cost]:
    cost, process, done = Cost(), psutil.Process(), threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            cost.peak_gib = max(cost.peak_gib, process.memory_info().rss / 2**30)

    if GPU:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    else:
        threading.Thread(target=watch, daemon=True).start()
    start = clock()
    yield cost
    if GPU:
        torch.cuda.synchronize()
        cost.peak_gib = torch.cuda.max_memory_allocated() / 2**30
    cost.seconds = clock() - start
    done.set()


def fastest(action: Callable[[], Any], repeats: int) -> tuple[Cost, Any]:
    runs = []
    for _ in range(repeats):
        with measured() as cost:
            result = action()
        runs.append((cost, result))
    return min(runs, key=lambda run: run[0].seconds)


@torch.no_grad()
def kv_cache_loop(model: Any, trace: TokenizedTrace, cue: list[int], target: list[int]) -> torch.Tensor:
    """Two caches, four short passes a step. The step that a context keeps runs last, so that it runs only once."""
    suffix, perturbation, recurrent = cue + target[:-1], trace.perturbations[0], bool(recurrent_layers(model))

    def feed(cache: Any, ids: list[int]) -> torch.Tensor:
        tokens = torch.tensor([ids], device=model.device)
        return model(input_ids=tokens, cache=cache, use_cache=True, logits_to_keep=len(target)).logits[0]

    def probe(cache: Any, step: list[int], keep: bool) -> torch.Tensor:
        if recurrent:  # its state cannot be rolled back
            if keep:
                feed(cache, step)
            logits = feed(copy.deepcopy(cache), suffix if keep else step + suffix)
        else:
            logits = feed(cache, step + suffix)
            cache.crop(-len(suffix) - (0 if keep else len(step)))
        return logits.float().log_softmax(dim=-1)[range(len(target)), target].sum()

    intact = DynamicCache(config=model.config)
    feed(intact, trace.prompt_ids)
    perturbed = copy.deepcopy(intact)
    logps = []
    for step, changed in zip(trace.response.step_ids, perturbation.step_ids, strict=True):
        b, a = probe(intact, changed, keep=False), probe(intact, step, keep=True)
        if changed:
            c, d = probe(perturbed, step, keep=False), probe(perturbed, changed, keep=True)
        else:
            d, c = probe(perturbed, [], keep=False), probe(perturbed, step, keep=True)
        logps.append(torch.stack([a, b, c, d]))
    return torch.stack(logps).cpu()


def tree_flops(scorer: Scorer, trace: TokenizedTrace, cue: list[int], target: list[int]) -> tuple[int, float]:
    """The tree's tokens, and its useful arithmetic: weights for each token, attention for each visible pair."""
    model, config = scorer.model, scorer.model.config
    runner = TreeRunner(model, BlockedAttention, scorer.pass_tokens)
    ProbePlan(runner, trace, cue, [(token,) for token in target])
    linear = [module for module in model.get_decoder().modules() if isinstance(module, torch.nn.Linear)]
    weights = sum(module.in_features * module.out_features for module in linear)
    layers = sum(name.endswith("k_proj") for name, _ in model.named_modules())
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    pairs = sum(runner.tree.depths) + len(runner.tree)
    return len(runner.tree), 2 * weights * len(runner.tree) + 4 * layers * config.num_attention_heads * head * pairs


def matmul_rate(model: Any) -> float:
    size = 8192 if GPU else 2048
    matrix = torch.randn(size, size, device=model.device, dtype=model.dtype)
    return 2 * size**3 / fastest(lambda: matrix @ matrix, 5)[0].seconds


def benchmark(scorer: Scorer, question: str, response: str, repeats: int, probed_steps: int) -> dict[str, Any]:
    model, trace = scorer.model, scorer.prepare(question, response)
    scored: ScoredTrace
    ours, scored = fastest(lambda: scorer.score(question, response), repeats)
    cue, target = scorer.probe_ids(scored.answer)
    # cuDNN's attention plans anew for each length, which would handicap the baselines.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        plain, _ = fastest(lambda: token_logps(model, trace.intact_ids + cue, target), repeats)
        slower = slower_methods(scorer, trace, scored, ours.seconds, probed_steps) if probed_steps else {}
    tree_tokens, flops = tree_flops(scorer, trace, cue, target)
    return {
        "tokens": len(trace.intact_ids),
        "steps": len(scored.steps),
        "tree / trace": tree_tokens / len(trace.intact_ids),
        "seconds": ours.seconds,
        "in plain passes": ours.seconds / plain.seconds,
        "GFLOP/s": flops / ours.seconds / 1e9,
        "peak GiB": ours.peak_gib,
        **slower,
    }


def slower_methods(
    scorer: Scorer, trace: TokenizedTrace, scored: ScoredTrace, ours: float, steps: int
) -> dict[str, float]:
    model, (cue, target) = scorer.model, scorer.probe_ids(scored.answer)
    logps, contexts = torch.tensor([step.logp for step in scored.steps]), list(probe_contexts(trace))
    count = min(steps, len(contexts))
    sample = [(2 * part + 1) * len(contexts) // (2 * count) for part in range(count)]
    loop, looped = fastest(lambda: kv_cache_loop(model, trace, cue, target), 1)
    with measured() as probes:
        probed = [[token_logps(model, ids + cue, target).sum() for ids in contexts[i]] for i in sample]
    return {
        "KV loop / ours": loop.seconds / ours,
        "per probe / ours": probes.seconds * len(contexts) / count / ours,
        "off KV loop": (logps - looped).abs().max().item(),
        "off per probe": (logps[sample] - torch.tensor(probed)).abs().max().item(),
    }


def mixed_lengths(scorer: Scorer, traces: list[tuple[str, str]]) -> None:
    """Run first, so that it pays for all the compiling."""
    cold, _ = fastest(lambda: list(scorer.score_many(traces)), 1)
    warm = sum(fastest(lambda: list(scorer.score_many([trace])), 2)[0].seconds for trace in traces)  # noqa: B023
    print(f"{len(traces)} traces from cold: {cold.seconds:.1f} s; the sum of their warm times: {warm:.1f} s")


def load(arguments: argparse.Namespace) -> tuple[Scorer, list[tuple[str, str]]]:
    traces = [(row.question, row.response) for file in arguments.traces for row in Reader().traces("traces", file).rows]
    tokenizer, dtype = AutoTokenizer.from_pretrained(arguments.model), getattr(torch, arguments.dtype)
    device = torch.device("cuda" if GPU else "cpu")
    if not arguments.shape:
        return Scorer(
            AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype).to(device), tokenizer, merged_brace=False
        ), traces
    traces = [(question, f"{response}\n\\boxed{{{ANSWER}}}") for question, response in traces]
    with device:
        model = random_model(arguments.shape, dtype)
    if (vocabulary := model.config.vocab_size) < len(tokenizer):
        tokenizer = tokenizer.train_new_from_iterator([[text for _, text in traces]], vocabulary, show_progress=False)
    favour_the_answer(model, tokenizer)
    return Scorer(model, tokenizer, merged_brace=False), traces


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--shape", choices=SHAPES, help="random weights of this shape")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="bfloat16" if GPU else "float32")
    parser.add_argument("--lengths", type=int, nargs="+", default=[500, 2000, 8000, 16000])
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts; the first may compile")
    parser.add_argument("--probed-steps", type=int, default=2, help="sampled for a pass per probe; 0: no baselines")
    parser.add_argument("--mixed", type=int, default=0, help="also time this many traces of mixed length")
    arguments = parser.parse_args()
    scorer, traces = load(arguments)
    lengths = {trace: len(scorer.chat.encode("".join(trace))) for trace in traces}
    if arguments.mixed:
        mixed_lengths(scorer, traces[: arguments.mixed])
    chosen = [min(traces, key=lambda trace: abs(lengths[trace] - length)) for length in arguments.lengths]
    table = pd.DataFrame(benchmark(scorer, *trace, arguments.repeats, arguments.probed_steps) for trace in chosen)
    print(table.to_string(index=False, float_format="{:.3g}".format))
    print(f"this device multiplies matrices at {matmul_rate(scorer.model) / 1e9:.0f} GFLOP/s")
    if arguments.dtype == "float32" and (table.filter(like="off ").to_numpy() > 1e-3).any():
        raise SystemExit("the methods disagree by more than 1e-3")


if __name__ == "__main__":
    main()
