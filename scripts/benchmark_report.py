"""Time the report of a large sweep, on made-up results of a real size.

python scripts/benchmark_report.py [--arms 9] [--problems 5000] [--characters 2000]
"""

import argparse
import random
import resource
import tempfile
import time
from pathlib import Path

from train.reporting.records import Record, Result, Sample, save_record
from train.reporting.report import write_report, write_results_csv
from train.store.files import ROWS, Row, digest, write_jsonl

METHODS = ("random", "tts", "tts_chain", "tokenskip", "entropy")
CONDITIONS = {"evaluate.max_tokens": 8192, "evaluate.samples": 1}
TRAINING_ROWS = 100


def make_sweep(out: Path, arms: int, problems: int, characters: int) -> None:
    """Base and `arms` arms on two test sets, each with its responses and training rows."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshr123", k=rng.randint(2, 8))) for _ in range(500)]
    texts = [
        [" ".join(rng.choices(words, k=10)).capitalize() + ". " for _ in range(characters // 60)] for _ in range(999)
    ]
    for number in range(arms + 1):
        method, rate = (METHODS[number % 5], (number + 4) // 5 / (arms // 5 + 2)) if number else ("base", 0.0)
        dataset = f"dataset-{number}" if number else None
        if dataset:
            kept = ["".join(step for step in text if rng.random() > rate) for text in texts[:TRAINING_ROWS]]
            counts = {"note": None, "original_tokens": 100, "tokens": 50, "input_ids": list(range(characters // 4))}
            pairs = ({"original": "".join(text), "response": short} for text, short in zip(texts, kept, strict=False))
            write_jsonl(out / dataset / ROWS, ({"question": f"Q{i}", **pair, **counts} for i, pair in enumerate(pairs)))
        for benchmark in ("first", "second"):
            ids = [f"{benchmark} {index}" for index in range(problems)]
            correct = [float(rng.random() < 0.8 - rate / 4) for _ in ids]
            tokens = [round(rng.lognormvariate(6.5 - rate, 0.5), 0) for _ in ids]
            rows = (
                {"question": problem, "gold": "1", "sample": 0, "response": "".join(rng.choice(texts)), "answer": "1"}
                | {"tokens": length, "finished": True, "verdict": "correct" if right else "wrong"}
                for problem, right, length in zip(ids, correct, tokens, strict=True)
            )
            write_jsonl(out / (folder := f"evaluate-{number}-{benchmark}") / ROWS, rows)
            results = {
                digest(problem): Result([Sample(length, right, True, 0.8 * length, "1", "box")], "1", group=str(i % 5))
                for i, (problem, right, length) in enumerate(zip(ids, correct, tokens, strict=True))
            }
            tuned: Row = {"training": {"data": "d"}, "achieved_rate": rate, "dataset": dataset} if number else {}
            save_record(out, Record(method, rate, 0, benchmark, "model", CONDITIONS, results, grades=folder, **tuned))


def main() -> None:
    """Print the times, the page's size and the peak memory."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("arms", 9), ("problems", 5000), ("characters", 2000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as folder:
        make_sweep(out := Path(folder), **vars(parser.parse_args()))
        for name, write in (
            ("results.csv", write_results_csv),
            ("report.html", write_report),
            ("report.html", write_report),  # again, with nothing new
        ):
            wall, processor = time.perf_counter(), time.process_time()
            write(out)
            times = f"{time.perf_counter() - wall:.1f} s ({time.process_time() - processor:.1f} s of processor time)"
            print(f"{name}: {times}, {(out / name).stat().st_size / 1e6:.1f} MB")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
