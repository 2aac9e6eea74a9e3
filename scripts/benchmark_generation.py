"""Time our transformers engine against plain batched `generate`, greedy, on responses of mixed length.

python scripts/benchmark_generation.py --model ID --count 32 --batch-size 16
"""

import argparse
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from train.data.word_problems import word_problems
from train.decoding.request import Request
from train.decoding.transformers_engine import generate
from train.models.packing import pack_linear_layers
from tts import ChatFormat


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--count", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--max-tokens", type=int, default=256)
    arguments = parser.parse_args()
    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype).to(device)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model, padding_side="left")
    chat = ChatFormat(tokenizer, instruction="Please reason step by step.")
    prompts = [chat.encode(chat.prompt(row["question"])) for row in word_problems(arguments.count)]
    stop, size, cap = chat.end_token_id, arguments.batch_size, arguments.max_tokens

    start, plain = time.perf_counter(), []
    for first in range(0, len(prompts), size):
        batch = tokenizer.pad({"input_ids": prompts[first : first + size]}, return_tensors="pt").to(device)
        output = model.generate(**batch, max_new_tokens=cap, do_sample=False, eos_token_id=stop)
        plain += [ids[: [*ids, stop].index(stop)] for ids in output[:, batch.input_ids.shape[1] :].tolist()]
    plain_seconds = time.perf_counter() - start

    start = time.perf_counter()
    pack_linear_layers(model)
    requests = [Request(str(index), ids, cap, seed=0) for index, ids in enumerate(prompts)]
    ours = {int(done.key): done.ids for done in generate(model, requests, stop_ids=[stop], batch_size=size)}
    our_seconds = time.perf_counter() - start

    lengths = sorted(map(len, plain))
    print(f"responses of {lengths[0]} to {lengths[-1]} tokens, {sum(lengths) / len(lengths):.0f} on average")
    print(f"plain {plain_seconds:.1f} s, ours {our_seconds:.1f} s: {plain_seconds / our_seconds:.2f} times as fast")
    print(f"{sum(ours[index] == ids for index, ids in enumerate(plain))} of {len(plain)} responses are identical")


if __name__ == "__main__":
    main()
