"""Score the steps of each trace."""

import logging
import math
from collections import Counter
from statistics import fmean, median

from train.errors import RunError
from train.pipeline.run import Run
from train.rows import Trace, columns
from train.runtime.shards import map_rows, own_items, record
from train.runtime.worker import Job
from train.store.files import Row, digest
from train.store.stage import Stage
from tts import ChatFormat, ScoredTrace, UnscorableTrace
from tts.grading.grade import Verdict, compare
from tts.scoring.scored import DECORATIVE
from tts.text.markers import HARMONY, THINK
from tts.text.responses import final_answer, split_response

_LOW_CONFIDENCE = 0.3
_LOW_AGREEMENT = 0.7

log = logging.getLogger(__name__)


def score(run: Run, traces: list[Trace], distortions: Stage | None) -> Stage:
    settings = run.settings
    items: list[Row] = [item | {"rewritten": {}} for item in columns(traces, "question", "response")]
    for row in distortions.rows() if distortions else []:
        usable = (rewriting for rewriting in row["rewritings"] if rewriting["verdict"] == "usable")
        items[row["id"]]["rewritten"] = {rewriting["step"]: rewriting["text"] for rewriting in usable}
    # Version 1 split the cue's brace from the answer, which is the natural split only before a digit.
    natural = all((trace.answer or trace.gold)[:1].isdigit() for trace in traces)
    inputs = {"version": reading_version(traces) if natural else 2, "model": run.model, "traces": digest(items)}
    inputs |= {"seed": settings.seed, "draws": settings.score.draws}
    inputs |= settings.model.model_dump(include={"cue", "merged_brace"})
    stage = run.stage("score", inputs, lambda folder: _summarize(map_rows(work, folder, settings, items)))
    _tell(stage.summary)
    if not stage.summary["scored"]:
        raise RunError(f"no trace could be scored; the first says: {stage.rows()[0]['detail']}")
    if not stage.summary["steps"]:
        raise RunError("no response has a step of reasoning before its answer, so there is nothing to score")
    return stage


def reading_version(traces: list[Trace]) -> int:
    """2 if version 1 found other steps in them: it knew two kinds of markers, and no reasoning after an empty block."""
    parts = [split_response(trace.response) for trace in traces]
    same = (part.markers in (None, THINK, HARMONY) and THINK.close not in part.head for part in parts)
    return 1 if all(same) else 2


def work(job: Job) -> None:
    # Shortest first: if a long trace runs out of memory, the rest are already stored.
    if items := own_items(job)[::-1]:
        rewritten = {(item["question"], step): text for item in items for step, text in item["rewritten"].items()}
        scorer = job.policy.scorer(lambda question, step: rewritten.get((question, step)))
        results = scorer.score_many((item["question"], item["response"]) for item in items)
        record(job, (_row(scorer.chat, *pair) for pair in zip(items, results, strict=True)), len(items))


def _row(chat: ChatFormat, item: Row, scored: ScoredTrace | UnscorableTrace) -> Row:
    if isinstance(scored, UnscorableTrace):
        return {"id": item["id"], "question": item["question"], "skipped": scored.reason, "detail": str(scored)}
    own = final_answer(item["response"], chat.own_markers)
    agrees = own is not None and compare(scored.answer, own) is Verdict.CORRECT
    return {"id": item["id"], **scored.to_dict(), "agrees_with_response": agrees}


def _summarize(rows: list[Row]) -> Row:
    scored = [row for row in rows if "skipped" not in row]
    scores = [step["tts"] for row in scored for step in row["steps"]]
    return {
        "n": len(rows),
        "scored": len(scored),
        "skipped": dict(Counter(row["skipped"] for row in rows if "skipped" in row)),
        "steps": len(scores),
        "mean_tts": fmean(scores) if scores else None,
        "decorative": fmean(score <= DECORATIVE for score in scores) if scores else None,
        "confidence": median(math.exp(row["answer_logp"]) for row in scored) if scored else None,
        "no_early_exit": sum(row["answer_source"] == "response" for row in scored),
        "disagreements": sum(not row["agrees_with_response"] for row in scored),
    }


def _tell(summary: Row) -> None:
    for reason, count in summary["skipped"].items():
        cause = {
            "too_long": "too long for the model's context or our step limit",
            "no_answer": "without an answer to measure",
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
    if summary["confidence"] < _LOW_CONFIDENCE or summary["disagreements"] > (1 - _LOW_AGREEMENT) * summary["scored"]:
        log.warning(
            "the cue may not suit this model: median S(y*) is %.2f, and y* differs from the response's answer in "
            "%d of %d traces. Try another model.cue, and make sure that model.merged_brace is true",
            *(summary["confidence"], summary["disagreements"], summary["scored"]),
        )
