"""How far bfloat16 moves TTS from float32, and how many keep-or-prune decisions that changes.

python scripts/bf16_noise.py TRACES.jsonl --model ID --count 20
"""

import argparse
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from train.data.reading import Reader
from tts import ScoredTrace
from tts.pruning.removal import lowest
from tts.scoring.scored import DECORATIVE
from tts.scoring.scorer import Scorer


def describe(name: str, exact: list[ScoredTrace], other: list[ScoredTrace]) -> None:
    first, second = ([[step.tts for step in trace.steps] for trace in traces] for traces in (exact, other))
    changed = sum(len(lowest(a, 0.5) ^ lowest(b, 0.5)) for a, b in zip(first, second, strict=True))
    a, b = np.concatenate(first), np.concatenate(second)
    median, high, most = np.quantile(abs(a - b), [0.5, 0.95, 1])
    print(f"{name}: TTS moves by {median:.4f} (median), {high:.4f} (95th percentile), {most:.4f} (most)")
    print(f"  of {len(a)} steps, {changed} change sides at rate 0.5", end=" ")
    print(f"and {np.sum((a <= DECORATIVE) != (b <= DECORATIVE))} cross the decorative threshold")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--count", type=int, default=20)
    arguments = parser.parse_args()
    tokenizer, device = AutoTokenizer.from_pretrained(arguments.model), "cuda" if torch.cuda.is_available() else "cpu"
    rows = Reader().traces("traces", arguments.traces).rows[: arguments.count]

    def score(dtype: Any, seed: int) -> list[ScoredTrace]:
        model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype).to(device)
        scorer = Scorer(model, tokenizer, seed=seed)
        return [scorer.score(row.question, row.response, row.gold) for row in rows]

    exact = score(torch.float32, 0)
    describe("bfloat16", exact, score(torch.bfloat16, 0))
    describe("for scale, float32 with other perturbations", exact, score(torch.float32, 1))


if __name__ == "__main__":
    main()
