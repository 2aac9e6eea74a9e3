"""Section 5 as stages: extract directions from some problems, and test them on the others."""

from collections import Counter, defaultdict
from importlib import import_module
from itertools import pairwise
from pathlib import Path

from train.config.settings import Steer
from train.errors import RunError
from train.pipeline.arms import public_name
from train.pipeline.run import Run
from train.rows import Trace, columns
from train.runtime import launch
from train.runtime.worker import Job
from train.store.files import Row, digest, write_jsonl
from train.store.identity import file_hash
from train.store.stage import Stage
from tts import ScoredTrace
from tts.pruning.variants import VARIANTS

VERSION = 1
DIRECTIONS = "directions.safetensors"

Contrasts = dict[str, tuple[list[tuple[int, int]], list[tuple[int, int]]]]


def split_traces(run: Run, scored: list[tuple[Trace, Row]]) -> dict[str, list[Row]]:
    """The traces for training, validation and test. Directions from elsewhere need none for training."""
    items = [columns([trace], "question", "response", "gold")[0] | {"scores": row} for trace, row in scored]
    return split_by_problem(items, (0, 25) if run.settings.steer.directions else (60, 70), run.settings.data.seed)


def try_on_held_out(run: Run, splits: dict[str, list[Row]], directions: Path) -> Stage:
    """Steer the validation and test traces with the directions in a file, and count the flips."""
    settings = run.settings
    tested = [item | {"split": name} for name in ("validation", "test") for item in splits[name]]
    inputs = {"version": VERSION, "model": run.model, "directions": file_hash(directions, settings.out)}
    inputs |= {
        "seed": settings.seed,
        **settings.steer.model_dump(include={"strength", "cases_per_trace", "layer_stride"}),
    }
    items = [item | {"key": digest(item)} for item in tested]
    table = run.table("trials", inputs, items, try_directions, {"directions": str(directions)})
    sizes = {"traces": {name: len(part) for name, part in splits.items()}}
    return run.stage("steer", table.identity | sizes, lambda _: tally(table.rows) | sizes)


def extract_directions(job: Job) -> None:
    import_module("train.studies.steering_work").extract(job, job.folder / DIRECTIONS)


def try_directions(job: Job) -> None:
    import_module("train.studies.steering_work").try_cases(job)


def split_by_problem(items: list[Row], percentiles: tuple[int, int], seed: int) -> dict[str, list[Row]]:
    questions = sorted({item["question"] for item in items}, key=lambda question: digest(["steer", seed, question]))
    if len(questions) < 10:
        raise RunError(f"steering needs scored, correct traces of 10 problems to split; there are {len(questions)}")
    edges = pairwise([0, *(len(questions) * percentile // 100 for percentile in percentiles), len(questions)])
    parts = dict(zip(("train", "validation", "test"), (set(questions[start:end]) for start, end in edges), strict=True))
    return {name: [item for item in items if item["question"] in part] for name, part in parts.items()}


def choose_contrasts(traces: list[ScoredTrace], steer: Steer) -> Contrasts:
    """The high and the low steps of each direction."""

    def by_step(variant: str) -> dict[tuple[int, int], float]:
        return {(t, s): score for t, trace in enumerate(traces) for s, score in enumerate(VARIANTS[variant](trace))}

    def extremes(variant: str, high: int, low: int) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        scores = by_step(variant)
        order = sorted(scores, key=scores.__getitem__)
        return order[len(order) - high :], order[:low]

    tts = by_step("tts")
    if steer.quantile:
        high, low = extremes("tts", *[int(steer.quantile * len(tts))] * 2)
    else:
        high = [step for step, score in tts.items() if score >= steer.alpha]
        low = [step for step, score in tts.items() if score <= steer.beta + steer.tolerance]
    if min(len(high), len(low)) < steer.min_steps:
        raise RunError(
            f"a direction needs {steer.min_steps} steps on each side (steer.min_steps), but of {len(tts)} training "
            f"steps {len(high)} are high and {len(low)} are low; TTS runs from {min(tts.values()):.2g} to "
            f"{max(tts.values()):.2g}. Set steer.quantile=0.1, move steer.alpha or steer.beta, or score more traces."
        )
    contrasts = {"tts": (high, low)} | {name: extremes(name, len(high), len(low)) for name in ("dropstep", "necessity")}
    for start, end in pairwise(steer.bands):
        band = sorted({step for step, score in tts.items() if start < score <= end} - set(low))
        if len(band) >= steer.min_steps:
            contrasts[f"tts {start:g} to {end:g}"] = (band, low)
    return contrasts


def tally(rows: list[Row]) -> Row:
    """For each test: its cases by split, the flips by method, layer and split, and the attention to the step."""
    tests: Row = {}
    for split, case in ((row["split"], case) for row in rows for case in row["cases"]):
        empty = {"cases": Counter(), "flips": defaultdict(lambda: defaultdict(Counter)), "attention": Counter()}
        test = tests.setdefault(case["test"], empty)
        test["cases"][split] += 1
        for trial in case["trials"]:
            test["flips"][trial["method"]][trial["layer"]][split] += trial["flipped"]
        if split == "test":
            test["attention"].update(case["attention"])
    return {"tests": tests, "unstable": sum(row["unstable"] for row in rows)}


def extract(run: Run, items: list[Row]) -> Path:
    """The file of directions from these training traces."""
    settings = run.settings
    contrasts = choose_contrasts([ScoredTrace.from_dict(item["scores"]) for item in items], settings.steer)
    choice = settings.steer.model_dump(include={"alpha", "beta", "tolerance", "quantile"})
    inputs = {
        "version": VERSION,
        "model": run.model,
        "seed": settings.seed,
        "items": digest(items),
        "contrasts": digest(contrasts),
    }
    summary = {"steps": {name: [len(side) for side in sides] for name, sides in contrasts.items()}}

    def work(folder: Path) -> Row:
        write_jsonl(folder / "inputs.jsonl", ({key: item[key] for key in ("question", "response")} for item in items))
        metadata = {"model": run.model | {"name": public_name(settings.model.name)}, "steer": choice, **summary}
        launch.run_worker(extract_directions, "one", folder, settings, {"contrasts": contrasts, "metadata": metadata})
        return summary

    return run.stage("directions", inputs | choice, work).folder / DIRECTIONS
