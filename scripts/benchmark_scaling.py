"""Time and memory outside the model, as the number of traces grows: the whole command, on a model of almost no size.

python scripts/benchmark_scaling.py --counts 1000 3000 10000
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from train.store.files import Row, write_jsonl


def trace(number: int) -> Row:
    response = f"Let me see. So {number} + 2 = {number + 2}. The answer is {number + 2}."
    return {"question": f"What is {number} plus 2?", "answer": number + 2, "response": response}


def save_model(folder: Path) -> None:
    """It always predicts "7}", so that no early exit decodes for long."""
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = tokenizer.train_new_from_iterator([trace(1)["response"], "The final result is boxed"], 300)
    tokenizer.add_tokens("7}")
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    model.get_input_embeddings().weight.data += 1
    model.get_output_embeddings().weight.data[-1] = 1
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--counts", type=int, nargs="+", default=[1000, 3000, 10000])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_model(folder / "model")
        for count in parser.parse_args().counts:
            write_jsonl(folder / "traces.jsonl", map(trace, range(count)))
            settings = ["recipe=smoke", "model.name=model", "traces=traces.jsonl", "sft.examples=null", f"out=n{count}"]
            start = time.perf_counter()
            command = [sys.executable, "-m", "train", *settings, "wandb.mode=disabled"]
            child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                raise SystemExit("the command failed")
            seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
            print(f"{count} traces: {seconds:.0f} s, {cpu:.0f} s of CPU, largest process {usage.ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    main()
