"""Figure 4: remove steps, cue the model for its answer, and see how accuracy falls with length."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from train.errors import RunError
from train.runtime.shards import map_rows
from train.runtime.store import Row, Stage, cached, digest
from train.stages import Stages
from train.summaries import tell_responses
from tts.grade import Verdict

_REQUESTS = {"concise": "\nBe concise.", "word_limit": "\nLimit the answer to 100 words."}


def reprompt(stages: Stages, traces: list[Row], scores: Stage) -> Stage:
    run, settings = stages.run, stages.run.settings
    items = [
        {key: trace[key] for key in ("question", "response", "gold")} | {"scores": row, "prompted": {}}
        for trace, row in zip(traces, scores.rows(), strict=True)
        if row.get("steps")
    ]
    if not items:
        raise RunError("no correct response has a step of reasoning before its answer")
    problems = [{"question": item["question"], "gold": item["gold"], "sample": 0} for item in items]
    for name in (name for name in settings.reprompt.baselines if name in _REQUESTS):
        cap, sampling = settings.generate.max_tokens, settings.model.sampling
        responses = stages.respond("generate", problems, cap, sampling, suffix=_REQUESTS[name])
        tell_responses(name, responses.summary)
        for item, row in zip(items, responses.rows(), strict=True):
            item["prompted"][name] = {"response": row["response"], "right": row["verdict"] == Verdict.CORRECT}
    inputs = {"version": 1, "scores": scores.folder.name, "items": digest(items), "method": run.method}

    def work(folder: Path) -> Row:
        curves = _curves(map_rows("reprompt", folder, settings, items, {}))
        counts = {"n": len(items), "left_out": len(traces) - len(items)}
        return {**counts, "hide_answer": settings.reprompt.hide_answer, "points": curves}

    return cached(settings.out, "reprompt", inputs | settings.reprompt.model_dump(), work)


def _curves(rows: list[Row]) -> list[Row]:
    groups = defaultdict(list)
    for outcome in (outcome for row in rows for outcome in row["outcomes"]):
        groups[outcome["condition"], outcome["rate"]].append(outcome)
    means = {"accuracy": "right", "tokens": "tokens", "states_answer": "states_answer"}
    return [
        {"condition": condition, "rate": rate} | {name: fmean(o[key] for o in group) for name, key in means.items()}
        for (condition, rate), group in groups.items()
    ]
