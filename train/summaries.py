"""What each stage counts, and how that is told to the user. Counts are stored, so a reused stage tells them too."""

import logging
import math
from collections import Counter
from statistics import fmean, median

from train.runtime.store import Row
from tts.grade import Verdict
from tts.scored import DECORATIVE

_LOW_CONFIDENCE = 0.3
_LOW_AGREEMENT = 0.7

log = logging.getLogger(__name__)


def summarize_responses(rows: list[Row]) -> Row:
    verdicts = Counter(row["verdict"] for row in rows if row["finished"])
    unfinished = sum(not row["finished"] for row in rows)
    return {"n": len(rows), "unfinished": unfinished, **{verdict.value: verdicts[verdict] for verdict in Verdict}}


def tell_responses(name: str, summary: Row) -> None:
    labels = {"wrong": "wrong", "no_answer": "with no answer", "unfinished": "cut off", "timeout": "too slow to grade"}
    others = "".join(f", {summary[key]} {label}" for key, label in labels.items() if summary[key])
    log.info("  %s: %d of %d correct%s", name, summary["correct"], summary["n"], others)


def tell_distortions(verdicts: Row) -> None:
    log.info("  %d of %d steps without a number were rewritten", verdicts.get("usable", 0), sum(verdicts.values()))
    if unusable := [f"{count} {verdict}" for verdict, count in verdicts.items() if verdict != "usable"]:
        log.warning("rewritings that are not used, so their steps are dropped instead: %s", ", ".join(unusable))


def summarize_scores(rows: list[Row]) -> Row:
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


def tell_scores(summary: Row) -> None:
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


def summarize_dataset(rows: list[Row], dropped: list[Row]) -> Row:
    before, after = (fmean(row[key] for row in rows) for key in ("original_tokens", "tokens"))
    return {
        "rows": len(rows),
        "dropped": dict(Counter(row["dropped"] for row in dropped)),
        "notes": dict(Counter(row["note"] for row in rows if row["note"])),
        "original_tokens": before,
        "tokens": after,
        "achieved_rate": 1 - after / before,
        "ungrounded": sum(row["ungrounded_steps"] for row in rows) / max(1, sum(row["steps"] for row in rows)),
    }


def tell_dataset(summary: Row) -> None:
    log.info(
        "  %d training rows, from %.0f to %.0f tokens on average (%.0f%% removed)",
        *(summary["rows"], summary["original_tokens"], summary["tokens"], 100 * summary["achieved_rate"]),
    )
    log.info("  %.0f%% of their steps use a number that nothing before provides", 100 * summary["ungrounded"])
    for reason, count in summary["dropped"].items():
        hint = " (sft.max_length, or the model's context)" if reason == "too_long" else ""
        log.warning("%d training rows were dropped as %s%s", count, reason.replace("_", " "), hint)
    for note, count in summary["notes"].items():
        log.info("  %d rows: %s", count, note)
