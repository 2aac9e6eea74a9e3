"""Records of results, written briefly."""

from train.reporting.records import Record, Result, Sample

CONDITIONS = {"model.weights": "a", "evaluate.max_tokens": 100, "evaluate.samples": 1}
TRAINING = {"data": "0123456789ab", "sft.epochs": 1}
UNTUNED = ("base", "no_think", "budget", "concise", "early_exit")


def record(method, verdicts, tokens=50, *, ids=None, groups=None, result=None, sample=None, **fields):
    """`verdicts` has for each problem a letter for each sample: right, wrong, or capped."""
    count = len(verdicts)
    lengths = [tokens] * count if isinstance(tokens, int) else tokens
    results = {
        problem: Result(
            [Sample(length, float(letter == "r"), letter != "c", **(sample or {})) for letter in letters],
            group=group,
            **(result or {}),
        )
        for problem, letters, length, group in zip(
            ids or map(str, range(count)), verdicts, lengths, groups or [None] * count, strict=True
        )
    }
    plain = {"rate": 0.0, "seed": 0, "benchmark": "b", "model": "m", "conditions": CONDITIONS}
    tuned = {} if method in UNTUNED else {"rate": 0.5, "training": TRAINING}
    return Record(method=method, results=results, **plain | tuned | fields)
