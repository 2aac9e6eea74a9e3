"""Figure 4: remove steps, cue the model for its answer, and see how accuracy falls with length."""

import random
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from train.config.settings import Settings
from train.errors import RunError
from train.pipeline.run import Run
from train.pipeline.stages.generate import generate
from train.pipeline.stages.grade import grade
from train.rows import Trace, columns
from train.runtime.shards import map_rows, own_items, record
from train.runtime.worker import Job
from train.store.files import Row, digest
from train.store.stage import Stage, contents
from tts import ChatFormat, ScoredTrace
from tts.pruning.removal import lowest, remove_steps
from tts.text.mentions import states_answer

REQUESTS = {"concise": "\nBe concise.", "word_limit": "\nLimit the answer to 100 words."}


def run_reprompting(run: Run, traces: list[Trace], scores: Stage) -> Stage:
    settings = run.settings
    scored = [(trace, row) for trace, row in zip(traces, scores.rows(), strict=True) if row.get("steps")]
    items = [
        columns([trace], "question", "response", "gold")[0] | {"scores": row, "prompted": {}} for trace, row in scored
    ]
    if not items:
        raise RunError("no correct response has a step of reasoning before its answer")
    for name in (name for name in settings.reprompt.baselines if name in REQUESTS):
        _, responses = grade(run, generate(run, [trace for trace, _ in scored], REQUESTS[name]), name)
        for item, own in zip(items, responses, strict=True):
            item["prompted"][name] = {"response": own.response, "right": own.correct}
    inputs = {"version": 1, "scores": scores.folder.name, "items": digest(items), "method": run.method}

    def summarize(folder: Path) -> Row:
        curves = _curves(map_rows(work, folder, settings, items))
        counts = {"n": len(items), "left_out": len(traces) - len(items)}
        return {**counts, "hide_answer": settings.reprompt.hide_answer, "points": curves}

    return run.stage("reprompt", inputs | settings.reprompt.model_dump(), summarize, contents(scores))


def work(job: Job) -> None:
    if items := own_items(job):
        scorer = job.policy.scorer()
        rows = ({"id": item["id"], "outcomes": _outcomes(job.settings, scorer, item)} for item in items)
        record(job, rows, len(items))


def pruned_versions(
    settings: Settings, chat: ChatFormat, scored: ScoredTrace, gold: str
) -> dict[tuple[str, float], str]:
    """The reasoning that is left under each condition and rate."""
    texts, rng = [step.text for step in scored.steps], random.Random(digest([settings.seed, scored.response]))
    hidden = {index for index, text in enumerate(texts) if settings.reprompt.hide_answer and states_answer(text, gold)}
    shown = [index for index in range(len(texts)) if index not in hidden]
    tts = [scored.steps[index].tts for index in shown]
    orders = {"lowest": tts, "highest": [-score for score in tts], "random": [rng.random() for _ in shown]}
    whole = remove_steps("", texts, "", hidden)
    versions = {("whole", 0.0): whole, ("no_reasoning", 1.0): ""}
    for rate in settings.reprompt.rates:
        for name, scores in orders.items():
            versions[name, rate] = remove_steps("", texts, "", hidden | {shown[i] for i in lowest(scores, rate)})
        if "llmlingua" in settings.reprompt.baselines:
            from train.methods.tokenskip import compress_text

            short = whole.strip() and compress_text(whole, rate, settings.compressor, chat, keep_digits=True)
            versions["llmlingua", rate] = short + whole[len(whole.rstrip()) :]
    return {key: text.rstrip(" ") for key, text in versions.items()}  # no model writes a space before the cue


def _outcomes(settings: Settings, scorer: Any, item: Row) -> list[Row]:
    """The versions share one prefix tree."""
    from tts.scoring.prefix_tree import ROOT
    from tts.steering.cases import is_right

    chat, gold, scored = scorer.chat, item["gold"], ScoredTrace.from_dict(item["scores"])
    versions = pruned_versions(settings, chat, scored, gold)
    runner, prompt = scorer.new_runner(), scorer.prepare(item["question"], item["response"]).prompt_ids
    tips = [runner.tree.extend(ROOT, prompt + chat.encode(text)) for text in versions.values()]
    answers = scorer.early_exits(runner, tips, [gold] * len(tips))
    results = [
        (*key, text, is_right(answer, gold)) for (key, text), answer in zip(versions.items(), answers, strict=True)
    ]
    for name, own in item["prompted"].items():
        results.append((name, 0.0, chat.split(own["response"]).reasoning, own["right"]))
    return [
        {"condition": condition, "rate": rate, "right": right}
        | {"tokens": len(chat.encode(text)), "states_answer": states_answer(text, gold)}
        for condition, rate, text, right in results
    ]


def _curves(rows: list[Row]) -> list[Row]:
    groups = defaultdict(list)
    for outcome in (outcome for row in rows for outcome in row["outcomes"]):
        groups[outcome["condition"], outcome["rate"]].append(outcome)
    means = {"accuracy": "right", "tokens": "tokens", "states_answer": "states_answer"}
    return [
        {"condition": condition, "rate": rate} | {name: fmean(o[key] for o in group) for name, key in means.items()}
        for (condition, rate), group in groups.items()
    ]
