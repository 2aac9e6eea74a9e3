"""Cue the model for its answer after each pruned version of a trace. The versions share one prefix tree."""

import random

from train.methods.tokenskip import compress_text
from train.models.loading import load_scorer
from train.runtime.shards import own_items, record
from train.runtime.store import Row, digest
from train.runtime.worker import Job
from train.settings import Settings
from tts import ChatFormat, ScoredTrace
from tts.chat import split_response
from tts.mentions import states_answer
from tts.pruning import lowest, remove_steps
from tts.scoring.prefix_tree import ROOT
from tts.scoring.scorer import Scorer
from tts.steering.cases import is_right


def work(job: Job) -> None:
    if items := own_items(job):
        scorer = load_scorer(job.settings)
        record(
            job, ({"id": item["id"], "outcomes": _outcomes(job.settings, scorer, item)} for item in items), len(items)
        )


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
            short = whole.strip() and compress_text(whole, rate, settings.compressor, chat, keep_digits=True)
            versions["llmlingua", rate] = short + whole[len(whole.rstrip()) :]
    return {key: text.rstrip(" ") for key, text in versions.items()}  # no model writes a space before the cue


def _outcomes(settings: Settings, scorer: Scorer, item: Row) -> list[Row]:
    chat, gold, scored = scorer.chat, item["gold"], ScoredTrace.from_dict(item["scores"])
    versions = pruned_versions(settings, chat, scored, gold)
    runner, prompt = scorer.new_runner(), scorer.prepare(item["question"], item["response"]).prompt_ids
    tips = [runner.tree.extend(ROOT, prompt + chat.encode(text)) for text in versions.values()]
    answers = scorer.early_exits(runner, tips, [gold] * len(tips))
    results = [
        (*key, text, is_right(answer, gold)) for (key, text), answer in zip(versions.items(), answers, strict=True)
    ]
    for name, own in item["prompted"].items():
        results.append((name, 0.0, split_response(own["response"]).reasoning, own["right"]))
    return [
        {"condition": condition, "rate": rate, "right": right}
        | {"tokens": len(chat.encode(text)), "states_answer": states_answer(text, gold)}
        for condition, rate, text, right in results
    ]
