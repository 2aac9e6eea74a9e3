"""Time a CPU's decoding with paged and with padded keys, on one int8 layer of SmolLM3-3B's shape.

python scripts/benchmark_paging.py --gib 8 --longest 300 2000

Each takes as many of 48 rows as its cache could hold in that memory, were the model whole.
"""

import argparse
import random
import time
from collections.abc import Hashable
from statistics import median

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from train.decoding.padded_batch import PaddedBatch
from train.decoding.paged_batch import ATTENTION, PagedBatch
from train.models.int8 import quantize

LAYERS, SYSTEM_PROMPT, ROWS, STEPS = 36, 250, 48, 15
CACHED_VALUES = LAYERS * 2 * 4 * 128  # for each token


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gib", type=float, default=8)
    parser.add_argument("--longest", type=int, nargs="+", default=[300, 2000], help="tokens after the system prompt")
    arguments, rng = parser.parse_args(), random.Random(0)
    vocabulary = range(128256 // LAYERS)  # one layer's share
    shape = {
        "num_hidden_layers": 1,
        "vocab_size": len(vocabulary),
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
    }
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("smollm3", **shape)).eval()
    quantize(model)
    prefix = rng.choices(vocabulary, k=SYSTEM_PROMPT)
    for longest in arguments.longest:
        texts = [prefix + rng.choices(vocabulary, k=rng.randint(50, longest)) for _ in range(ROWS)]
        for kind, attention, width in ((PagedBatch, ATTENTION, 2), (PaddedBatch, "sdpa", 4)):
            model.set_attn_implementation(attention)
            batch, seconds = kind(model, int(arguments.gib * 2**30 / CACHED_VALUES / width), prefix), []
            count = max(n for n in range(1, ROWS + 1) if batch.fits([len(text) + STEPS for text in texts[:n]]))
            for step in range(STEPS):
                rows: dict[Hashable, list[int]] = {row: text + [1] * step for row, text in enumerate(texts[:count])}
                start = time.process_time()
                batch.next_logits(rows)
                seconds.append(time.process_time() - start)
            pace = count / median(seconds[1:]) / LAYERS
            print(f"up to {longest} tokens, {kind.__name__}: {count} rows, {pace:.1f} tokens a second at full depth")


if __name__ == "__main__":
    main()
