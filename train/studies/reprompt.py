"""Figure 4: remove steps, cue the model for its answer, and see how accuracy falls with length."""

import random
from statistics import fmean
from typing import Any

from train.config.settings import Settings
from train.pipeline.run import Run
from train.reporting.labels import grouped
from train.rows import Trace
from train.runtime.shards import own_items, record
from train.runtime.worker import Job
from train.store.files import Row, digest
from train.store.stage import Stage
from tts import ChatFormat, ScoredTrace
from tts.pruning.removal import lowest, remove_steps
from tts.text.mentions import states_answer

VERSION = 1
REQUESTS = {"concise": "\nBe concise.", "word_limit": "\nLimit the answer to 100 words."}


def run_reprompting(
    run: Run, scored: list[tuple[Trace, Row]], prompted: dict[str, list[Trace]], left_out: int
) -> Stage:
    """The curves, from each trace with its scores, and the responses to each of `REQUESTS`."""
    settings, items = run.settings, []
    for index, (trace, row) in enumerate(scored):
        others = {
            name: {"response": own[index].response, "right": own[index].correct} for name, own in prompted.items()
        }
        item = {"question": trace.question, "response": trace.response, "gold": trace.gold, "scores": row}
        items.append(item | {"prompted": others, "key": digest([item, others])})
    inputs = {"version": VERSION, "model": run.model, "method": run.method, "seed": settings.seed}
    table = run.table("answers", inputs | settings.reprompt.model_dump(), items, work)
    summary = {"n": len(items), "left_out": left_out, "hide_answer": settings.reprompt.hide_answer}
    return run.stage("reprompt", table.identity | summary, lambda _: summary | {"points": _curves(table.rows)})


def work(job: Job) -> None:
    if items := own_items(job):
        scorer = job.policy.scorer()
        rows = ({"key": item["key"], "outcomes": _outcomes(job.settings, scorer, item)} for item in items)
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
    outcomes = (outcome for row in rows for outcome in row["outcomes"])
    groups = grouped(outcomes, lambda outcome: (outcome["condition"], outcome["rate"]))
    means = {"accuracy": "right", "tokens": "tokens", "states_answer": "states_answer"}
    return [
        {"condition": condition, "rate": rate} | {name: fmean(o[key] for o in group) for name, key in means.items()}
        for (condition, rate), group in groups.items()
    ]
