"""Apply the method to each example, and tokenize the result for training."""

import logging
import random
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from statistics import fmean

from train.errors import RunError, Unsuitable
from train.methods import Context, Example, Rewrite
from train.pipeline.run import Run
from train.rows import Trace, TrainingRow, columns
from train.runtime import launch
from train.runtime.shards import progress
from train.runtime.worker import Job
from train.store.files import ROWS, Row, digest, read_jsonl, write_jsonl
from train.store.stage import Stage
from train.store.table import Table
from tts import ChatFormat, ScoredTrace, split_steps
from tts.text import TEXT_VERSION
from tts.text.links import count_ungrounded
from tts.text.responses import has_reasoning
from tts.text.tokens import tokenize_response

VERSION = 1  # it covers the built-in methods

log = logging.getLogger(__name__)


def dataset(run: Run, examples: list[Trace], evidence: dict[str, Table], samples: list[Trace]) -> Stage:
    """Training rows, from the examples, the tables that the method needs, and its further samples once graded."""
    settings, right = run.settings, [sample for sample in samples if sample.correct]
    if settings.method.prompt_suffix:  # one adapter serves every rate
        settings = settings.model_copy(update={"rate": 0.0})
    inputs = {
        "version": VERSION,
        "text": TEXT_VERSION,
        "model": run.model,
        "examples": digest(columns(examples, "question", "gold", "response", "finished")),
        "from_file": bool(settings.traces),
        "evidence": {name: table.identity for name, table in evidence.items()},
        "samples": digest(columns(right, "question", "response")),
        "method": run.method,
        "rate": settings.effective_rate,
        "rate_unit": settings.rate_unit,
        "seed": settings.seed,
        "max_length": settings.sft.max_length,
    }

    def summarize(folder: Path) -> Row:
        write_jsonl(folder / "inputs.jsonl", _with_evidence(examples, evidence, right))
        launch.run_worker(work, "one", folder, settings, {})
        (folder / "inputs.jsonl").unlink()
        rows, dropped = read_jsonl(folder / ROWS), read_jsonl(folder / "dropped.jsonl")
        if not rows:
            causes = dict(Counter(row["dropped"] for row in dropped))
            raise Unsuitable(f"every training row was dropped: {causes}; sft.max_length is {inputs['max_length']}")
        return _summarize(rows, dropped, run.policy.chat)

    stage = run.stage("dataset", inputs, summarize)
    _tell(stage.summary)
    return stage


def check_pruned(run: Run, rows: Stage) -> None:
    """Refuse rows that would teach plain self-training under a pruning method's name."""
    method, summary, rate = run.settings.method, rows.summary, run.settings.effective_rate
    if summary["failed"] == summary["rows"]:
        cause = ", ".join(summary["notes"])
    elif rate and not method.prompt_suffix and summary["unchanged"] == summary["rows"]:
        cause = f"rate={rate:g} removed nothing, so raise it or use longer responses"
    else:
        return
    raise Unsuitable(
        f"method={method.name} pruned the reasoning in none of the {summary['rows']} responses: {cause}. "
        f"Read them in {rows.folder.name}; to train on them as they are, use method=unpruned."
    )


def rows_digest(rows: list[Row]) -> str:
    """Equal for two sets of rows exactly when they train alike."""
    return digest([[row[key] for key in ("original", "response", "prompt_tokens", "input_ids")] for row in rows])


def work(job: Job) -> None:
    settings, chat = job.settings, job.policy.chat
    method = resolve_name(settings.method.function)
    limit = min(settings.sft.max_length, job.policy.context_length)
    items = read_jsonl(job.folder / "inputs.jsonl")
    if settings.traces is None:
        chat = chat.as_author_of([item["response"] for item in items])
    rows = []
    for item in progress(job, len(items), items):
        if item.get("skipped"):
            rows.append({"question": item["question"], "dropped": item["skipped"]})
            continue
        rng = random.Random(digest([settings.seed, item["question"], item["response"]]))
        rewrite = method(to_example(chat, item, settings.rate_unit == "tokens"), Context(settings, chat, rng))
        if not isinstance(rewrite, str | Rewrite):
            raise RunError(f"{settings.method.function} returned {type(rewrite).__name__}, not a str or a Rewrite")
        rewrite = Rewrite(rewrite) if isinstance(rewrite, str) else rewrite
        row = training_row(chat, item["question"], item["response"], rewrite)
        # Dropped, never cut: a cut row would lose its answer and its end token.
        dropped = rewrite.dropped or ("too_long" if len(row.input_ids) > limit else None)
        marks = {"dropped": dropped, "failed": rewrite.failed}
        rows.append(asdict(row) | {name: mark for name, mark in marks.items() if mark})
    write_jsonl(job.folder / "dropped.jsonl", [row for row in rows if "dropped" in row])
    write_jsonl(job.folder / ROWS, [row for row in rows if "dropped" not in row])


def training_row(chat: ChatFormat, question: str, original: str, rewrite: Rewrite) -> TrainingRow:
    """The prompt's ids are exactly those of generation, and the loss starts right after them."""
    prompt, text = chat.encode(chat.prompt(question, rewrite.suffix)), chat.completion(rewrite.response)
    completion, steps = chat.encode(text), split_steps(chat.split(text).reasoning)
    return TrainingRow(
        question=question,
        original=original,
        response=rewrite.response,
        note=rewrite.note,
        steps=len(steps),
        ungrounded_steps=count_ungrounded(question, steps),
        original_tokens=len(chat.encode(chat.completion(original))),
        tokens=len(completion),
        prompt_tokens=len(prompt),
        input_ids=[*prompt, *completion, chat.end_token_id],
    )


def to_example(chat: ChatFormat, item: Row, rate_in_tokens: bool = False) -> Example:
    """What a method is given: the item's response in steps, with its evidence."""
    split = tokenize_response(chat, item["response"])
    return Example(
        question=item["question"],
        gold=item["gold"],
        head=split.head,
        steps=split.steps,
        final=split.final,
        scored=ScoredTrace.from_dict(item["scores"]) if "scores" in item else None,
        uncertainty=item.get("uncertainty", {}),
        samples=item.get("samples", []),
        measured=item.get("measured", {}).get("value"),
        finished=item["finished"],
        tokens=[len(ids) for ids in split.step_ids] if rate_in_tokens else None,
    )


def _with_evidence(examples: list[Trace], evidence: dict[str, Table], samples: list[Trace]) -> list[Row]:
    further = defaultdict(list)
    for sample in samples:
        further[sample.question].append(sample.response)
    items = columns(examples, "question", "gold", "response", "finished")
    for name, table in evidence.items():
        for item, row in zip(items, table.rows, strict=True):
            item |= {"skipped": row["skipped"]} if "skipped" in row else {name: row}
    return [item | {"samples": further[item["question"]]} for item in items]


def _summarize(rows: list[Row], dropped: list[Row], chat: ChatFormat) -> Row:
    before, after = (fmean(row[key] for row in rows) for key in ("original_tokens", "tokens"))
    return {
        "rows": len(rows),
        "dropped": dict(Counter(row["dropped"] for row in dropped)),
        "notes": dict(Counter(row["note"] for row in rows if row["note"])),
        "failed": sum("failed" in row for row in rows),
        "unchanged": sum(row["response"] == row["original"] for row in rows),
        "content": rows_digest(rows),
        "no_reasoning": sum(not has_reasoning(row["response"], chat.own_markers, row["original"]) for row in rows),
        "original_tokens": before,
        "tokens": after,
        "achieved_rate": 1 - after / before,
        "ungrounded": sum(row["ungrounded_steps"] for row in rows) / max(1, sum(row["steps"] for row in rows)),
    }


def _tell(summary: Row) -> None:
    log.info(
        "  %d training rows, from %.0f to %.0f tokens on average (%.0f%% removed)",
        *(summary["rows"], summary["original_tokens"], summary["tokens"], round(100 * summary["achieved_rate"])),
    )
    log.info("  %.0f%% of their steps use a number that nothing before provides", 100 * summary["ungrounded"])
    for reason, count in summary["dropped"].items():
        hint = " (sft.max_length, or the model's context)" if reason == "too_long" else ""
        log.warning("%d training rows were dropped as %s%s", count, reason.replace("_", " "), hint)
    if summary["no_reasoning"]:
        log.warning("%d training rows have no reasoning left, and teach answering without any", summary["no_reasoning"])
    for note, count in summary["notes"].items():
        log.info("  %d rows: %s", count, note)
