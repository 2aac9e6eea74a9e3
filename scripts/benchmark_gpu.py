"""Time scoring, finding a core and a training step on random weights, beside plain passes and plain TRL.

python scripts/benchmark_gpu.py                                     # a 7B shape; needs no download
python scripts/benchmark_gpu.py --shape qwen_slice --tokens 1000    # small enough for a CPU
"""

import argparse
import gc
import random
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from benchmark_scoring import GPU, benchmark, clock, fastest, matmul_rate
from datasets import Dataset
from hydra import compose, initialize_config_dir
from model_shapes import ANSWER, SHAPES, favour_the_answer, random_model
from peft import LoraConfig
from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast, PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from train.config.command import CONF, to_settings
from train.objectives import sft
from train.runtime.worker import Job
from tts import Scorer, find_core

DEVICE, DTYPE = ("cuda", torch.bfloat16) if GPU else ("cpu", torch.float32)
QUESTION, STEPS, BATCH, RANK = "What is the last of these sums?", 4, 2, 32


def response(tokens: int) -> str:
    """Sums that later steps use, filler, and now and then the answer. A step has about 20 tokens."""
    rng, total, steps = random.Random(0), 200, []
    for _ in range(tokens // 60):
        more = rng.randrange(10, 99)
        steps.append(f"Adding the next of them to what we have so far, we get {total} + {more} = {total + more}. ")
        steps.append("Wait, let me think about that once more, since it is easy to make a slip with this kind of sum. ")
        steps.append(
            f"So it may be that the answer to the question is {rng.choice([ANSWER, total])}, but I am not sure.\n\n"
        )
        total += more
    return "".join(steps) + f"The answer is \\boxed{{{ANSWER}}}."


def new_tokenizer(text: str) -> Any:
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator([text, "The final result is"] * 2, 500, special_tokens=["</s>"], show_progress=False)
    template = "{% for turn in messages %}{{ turn.content }}</s>{% endfor %}"
    return PreTrainedTokenizerFast(tokenizer_object=learner, eos_token="</s>", pad_token="</s>", chat_template=template)


def new_model(shape: str) -> Any:
    gc.collect()  # the last one
    with torch.device(DEVICE):
        return random_model(shape, DTYPE)


def time_scoring(model: Any, tokenizer: Any, text: str) -> None:
    favour_the_answer(model, tokenizer)
    scorer = Scorer(model, tokenizer)
    full = benchmark(scorer, QUESTION, text, repeats=2, probed_steps=0)
    plain, share = full["seconds"] / full["in plain passes"], full["GFLOP/s"] * 1e9 / matmul_rate(model)
    print(f"{full['tokens']:,} tokens in {full['steps']} steps; a plain pass takes {plain:.2f} s")
    print(f"scoring: {full['in plain passes']:.1f} plain passes (target 5), {share:.0%} of peak (target 70%)")
    # With this confidence the answer never settles, which is the dearest case.
    core, _ = fastest(lambda: find_core(scorer, QUESTION, text, confidence=1), 2)
    print(f"finding the core: {core.seconds / plain:.1f} plain passes (target 2.5)")


def step_seconds(trainer: Any) -> float:
    ends = []

    class Clock(TrainerCallback):
        def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:  # reading the loss waits for the GPU
            ends.extend([clock()] if "loss" in logs else [])

    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(Clock())
    trainer.train()
    return median(after - before for before, after in pairwise(ends))


def plain_trainer(model: Any, tokenizer: Any, rows: list[list[int]], folder: Path) -> Any:
    sizes = {"max_steps": STEPS, "per_device_train_batch_size": 1, "gradient_accumulation_steps": BATCH}
    quiet = {"logging_steps": 1, "report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
    config = SFTConfig(str(folder), max_length=None, bf16=GPU, use_cpu=not GPU, **sizes, **quiet)
    lora, dataset = LoraConfig(r=RANK, target_modules="all-linear"), Dataset.from_dict({"input_ids": rows})
    return SFTTrainer(model, config, train_dataset=dataset, processing_class=tokenizer, peft_config=lora)


def our_trainer(model: Any, tokenizer: Any, rows: list[list[int]], folder: Path) -> Any:
    model.config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    options = [
        f"model.name={folder}",
        f"model.dtype={str(DTYPE)[6:]}",
        f"sft.batch_size={BATCH}",
        f"sft.lora.rank={RANK}",
    ]
    with initialize_config_dir(str(CONF), version_base="1.3"):
        job = Job(folder, to_settings(compose("config", options)), {"steps": STEPS})
    examples: list[Any] = [SimpleNamespace(input_ids=ids, prompt_tokens=1) for ids in rows]
    with patch("train.objectives.arguments.load_weights", return_value=model):
        return sft.trainer(job, examples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shape", choices=SHAPES, default="qwen_7b")
    parser.add_argument("--tokens", type=int, default=8000, help="of the trace, roughly; training rows have half")
    arguments = parser.parse_args()
    tokenizer = new_tokenizer(text := response(arguments.tokens))
    time_scoring(new_model(arguments.shape), tokenizer, text)
    rows = [tokenizer.encode(text)[: arguments.tokens // 2 - 7 * row] for row in range(STEPS * BATCH)]
    with TemporaryDirectory() as folder:  # plain TRL goes first, since we change which attention kernels torch uses
        plain, ours = (
            step_seconds(trainer(new_model(arguments.shape), tokenizer, rows, Path(folder)))
            for trainer in (plain_trainer, our_trainer)
        )
    print(f"a training step: {ours:.2f} s, and {plain:.2f} s in plain TRL (target: no slower)")


if __name__ == "__main__":
    main()
