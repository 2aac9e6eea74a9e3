"""Turn a folder of format 1 or 2 into format 3. No other code knows that those formats existed."""

from pathlib import Path

from train.reporting.records import Record, Result, Sample, write_piece
from train.store.files import Row, read_json

# Settings that older formats left out while they had these values.
_MODEL = {"quantize": None, "markers": None}
_SAMPLING = {"presence_penalty": 0.0}


def migrate(out: Path) -> None:
    """Each step writes the new before it removes the old, so a migration that is killed goes on from where it was."""
    files = [file for file in sorted(out.glob("results/[!.]*.json")) if "-" not in file.stem]
    old = {file: read_json(file) for file in files}
    ids = {record["test_set"]: record["problems"] for record in old.values() if record.get("problems")}
    for record in old.values():
        write_piece(out, _record(out, record, ids.get(record["test_set"])))
    for file in files:
        file.unlink()


def _record(out: Path, old: Row, ids: list[str] | None) -> Record:
    same = ("method", "rate", "seed", "benchmark", "model", "decode", "decoding", "achieved_rate", "ungrounded")
    folders: Row = {key: old.get(key) for key in ("adapter", "dataset", "evaluation", "grades")}
    conditions = {f"model.{key}": value for key, value in _MODEL.items()}
    conditions |= {f"model.sampling.{key}": value for key, value in _SAMPLING.items()} | old["conditions"]
    return Record(
        **{key: old[key] for key in same if key in old},
        **folders,
        conditions=conditions,
        training=old["training"],
        adapter_id=old["adapter"] and Path(old["adapter"]).parent.name,
        results=_results_from_means(old, ids),
    )


def _results_from_means(old: Row, ids: list[str] | None) -> dict[str, Result]:
    """For a record whose responses are gone. It counted the capped ones, which are the longest, and the time-outs."""
    count = len(old["correct"])
    pairs = old.get("responses") or list(zip(old["tokens"], old["correct"], strict=True))
    each, thinking = len(pairs) // count, old.get("thinking_tokens") or [None] * count
    by_length = sorted(range(len(pairs)), key=lambda index: (-pairs[index][0], pairs[index][1]))
    capped = set(by_length[: round(old["capped"] * len(pairs))])
    slow = set([index for index in by_length if index not in capped and pairs[index][1] < 1][: old["timeouts"]])
    samples = [
        Sample(tokens, float(correct), index not in capped, thinking[index // each], timed_out=index in slow)
        for index, (tokens, correct) in enumerate(pairs)
    ]
    ids, groups = ids or [f"{old['test_set']}:{place}" for place in range(count)], old.get("groups") or [None] * count
    grader = f"ttsprune {old.get('grader') or 'format 1'}"
    return {
        problem: Result(samples[place * each : (place + 1) * each], grader=grader, group=groups[place])
        for place, problem in enumerate(ids)
    }
