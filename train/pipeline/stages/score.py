"""Score the steps of each trace."""

import logging
import math
from collections import Counter
from collections.abc import Mapping
from statistics import fmean, median

from train.errors import Unsuitable
from train.pipeline.run import Run
from train.rows import Trace
from train.runtime.shards import own_items, record
from train.runtime.worker import Job
from train.store.files import Row, digest
from train.store.table import Table
from tts import ChatFormat, ScoredTrace, UnscorableTrace
from tts.grading.grade import Verdict, compare
from tts.scoring.scored import DECORATIVE
from tts.text import TEXT_VERSION
from tts.text.responses import final_answer

VERSION = 1
_LOW_CONFIDENCE = 0.3
_LOW_AGREEMENT = 0.7
_OWN = "-own"  # ends the key of a row that was scored for training, where that differs from the paper's score

log = logging.getLogger(__name__)


def score(run: Run, traces: list[Trace], distortions: Table | None, own_answer: bool) -> Table:
    """With `own_answer`, as training needs, y* is the response's answer wherever the early exit gives another."""
    settings, items = run.settings, []
    for index, trace in enumerate(traces):
        rewritings = distortions.rows[index]["rewritings"] if distortions else []
        rewritten = {each["step"]: each["text"] for each in rewritings if each["verdict"] == "usable"}
        key = score_key(trace.question, trace.response, rewritten)
        items.append({"key": key, "question": trace.question, "response": trace.response, "rewritten": rewritten})

    def find(stored: Mapping[str, Row], item: Row) -> Row | None:
        row = stored.get(item["key"])
        return stored.get(item["key"] + _OWN) if own_answer and not (row and _suits_training(row)) else row

    inputs = {"version": VERSION, "text": TEXT_VERSION, "model": run.model, "seed": settings.seed}
    inputs |= {"draws": settings.score.draws, **settings.model.model_dump(include={"cue", "merged_brace"})}
    table = run.table("score", inputs, items, work, {"own_answer": own_answer}, find)
    _tell(summary := summarize(table))
    if not summary["scored"]:
        raise Unsuitable(f"no trace could be scored; the first says: {table.rows[0]['detail']}")
    if not summary["steps"]:
        raise Unsuitable("no response has a step of reasoning before its answer, so there is nothing to score")
    return table


def score_key(question: str, response: str, rewritten: dict[str, str]) -> str:
    """A trace's key in the table, given the perturber's rewritings of its steps."""
    return digest([question, response, rewritten])


def work(job: Job) -> None:
    # Shortest first: if a long trace runs out of memory, the rest are already stored.
    if items := own_items(job)[::-1]:
        rewritten = {(item["question"], step): text for item in items for step, text in item["rewritten"].items()}
        scorer = job.policy.scorer(lambda question, step: rewritten.get((question, step)))
        own_answer = job.arguments["own_answer"]
        results = scorer.score_many(((item["question"], item["response"]) for item in items), own_answer=own_answer)
        rows = (_row(scorer.chat, item, scored, own_answer) for item, scored in zip(items, results, strict=True))
        record(job, rows, len(items))


def _row(chat: ChatFormat, item: Row, scored: ScoredTrace | UnscorableTrace, own_answer: bool) -> Row:
    if isinstance(scored, UnscorableTrace):
        return {"key": item["key"], "question": item["question"], "skipped": scored.reason, "detail": str(scored)}
    own = final_answer(item["response"], chat.own_markers)
    agrees = own is not None and scored.answer_source != "overruled" and compare(scored.answer, own) is Verdict.CORRECT
    return {"key": item["key"] + _OWN * (own_answer and not agrees), **scored.to_dict(), "agrees_with_response": agrees}


def _suits_training(row: Row) -> bool:
    return "skipped" in row or bool(row["agrees_with_response"])


def summarize(table: Table) -> Row:
    """The figures that the console and W&B give of some scores."""
    scored = [row for row in table.rows if "skipped" not in row]
    scores = [step["tts"] for row in scored for step in row["steps"]]
    return {
        "n": len(table.rows),
        "scored": len(scored),
        "skipped": dict(Counter(row["skipped"] for row in table.rows if "skipped" in row)),
        "steps": len(scores),
        "mean_tts": fmean(scores) if scores else None,
        "decorative": fmean(score <= DECORATIVE for score in scores) if scores else None,
        "confidence": median(math.exp(row["answer_logp"]) for row in scored) if scored else None,
        "no_early_exit": sum(row["answer_source"] == "response" for row in scored),
        "disagreements": sum(not row["agrees_with_response"] for row in scored),
        "overruled": sum(row["answer_source"] == "overruled" for row in scored),
    }


def _tell(summary: Row) -> None:
    for reason, count in summary["skipped"].items():
        cause = {
            "too_long": "too long for the model's context or our step limit",
            "no_answer": "without an answer to measure",
            "control_token": "holding one of the model's control tokens",
        }[reason]
        log.warning("%d of %d traces were skipped as %s", count, summary["n"], cause)
    if not summary["steps"]:
        return
    log.info(
        "  %d steps in %d traces: mean TTS %.3f, %.0f%% decorative; median S(y*) %.2f",
        *(summary["steps"], summary["scored"], summary["mean_tts"], 100 * summary["decorative"], summary["confidence"]),
    )
    if summary["no_early_exit"]:
        log.warning("%d early exits closed no brace, so the response's own answer was used", summary["no_early_exit"])
    if summary["overruled"]:
        log.info("  %d early exits gave another answer, so the response's own was used", summary["overruled"])
    if summary["confidence"] < _LOW_CONFIDENCE or summary["disagreements"] > (1 - _LOW_AGREEMENT) * summary["scored"]:
        log.warning(
            "the cue may not suit this model: median S(y*) is %.2f, and the early exit differs from the response's "
            "answer in %d of %d traces. Try another model.cue",
            *(summary["confidence"], summary["disagreements"], summary["scored"]),
        )
