"""Apply the method to each example, and tokenize the result for training."""

import logging
import random
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from statistics import fmean

from train.errors import RunError
from train.methods import Context, Example, Rewrite
from train.pipeline.run import Run, library_code
from train.rows import Trace, TrainingRow, columns
from train.runtime import launch
from train.runtime.shards import progress
from train.runtime.worker import Job
from train.store.files import ROWS, Row, digest, read_jsonl, write_jsonl
from train.store.stage import Stage, contents
from tts import ChatFormat, ScoredTrace, split_steps
from tts.text.links import count_ungrounded
from tts.text.responses import has_reasoning
from tts.text.tokens import tokenize_response

log = logging.getLogger(__name__)


def dataset(run: Run, examples: list[Trace], evidence: dict[str, Stage], samples: list[Trace]) -> Stage:
    """Training rows, from the examples, the stages that the method needs, and its further samples once graded."""
    settings, method = run.settings, run.settings.method
    if method.prompt_suffix:  # one adapter serves every rate
        settings = settings.model_copy(update={"rate": 0.0})
    inputs = {
        "version": 1,
        "model": run.model,
        "examples": digest(columns(examples, "question", "gold", "response")),
        "evidence": {name: stage.name for name, stage in evidence.items()},
        "method": run.method,
        "rate": settings.effective_rate,
        "seed": settings.seed,
        "max_length": settings.sft.max_length,
        **settings.model_dump(include={"rate_unit"}, exclude_defaults=True),
    }

    def summarize(folder: Path) -> Row:
        write_jsonl(folder / "inputs.jsonl", _with_evidence(examples, evidence, samples))
        launch.run_worker(work, "one", folder, settings, {})
        (folder / "inputs.jsonl").unlink()
        rows, dropped = read_jsonl(folder / ROWS), read_jsonl(folder / "dropped.jsonl")
        if not rows:
            causes = dict(Counter(row["dropped"] for row in dropped))
            raise RunError(f"every training row was dropped: {causes}; sft.max_length is {inputs['max_length']}")
        return _summarize(rows, dropped, run.policy.chat)

    # After any change to this code the rows are made again, and only rows that differ are trained on again.
    code = library_code(__file__, "train.methods", method.function.rpartition(".")[0])
    stage = run.stage("dataset", inputs, summarize, contents(*evidence.values()) | {"code": code})
    _tell(stage.summary)
    return stage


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
        rows.append(asdict(row) | ({"dropped": dropped} if dropped else {}))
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


def _with_evidence(examples: list[Trace], evidence: dict[str, Stage], samples: list[Trace]) -> list[Row]:
    extras: dict[int | None, Row] = defaultdict(dict)
    for name in evidence.keys() - {"samples"}:
        for row in evidence[name].rows():
            extras[row["id"]] |= {"skipped": row["skipped"]} if "skipped" in row else {name: row}
    for sample in (sample for sample in samples if sample.correct):
        extras[sample.example].setdefault("samples", []).append(sample.response)
    items = columns(examples, "question", "gold", "response", "finished")
    return [item | extras[index] for index, item in enumerate(items)]


def _summarize(rows: list[Row], dropped: list[Row], chat: ChatFormat) -> Row:
    before, after = (fmean(row[key] for row in rows) for key in ("original_tokens", "tokens"))
    return {
        "rows": len(rows),
        "dropped": dict(Counter(row["dropped"] for row in dropped)),
        "notes": dict(Counter(row["note"] for row in rows if row["note"])),
        "no_reasoning": sum(not has_reasoning(row["response"], chat.own_markers, row["original"]) for row in rows),
        "original_tokens": before,
        "tokens": after,
        "achieved_rate": 1 - after / before,
        "ungrounded": sum(row["ungrounded_steps"] for row in rows) / max(1, sum(row["steps"] for row in rows)),
    }


def _tell(summary: Row) -> None:
    log.info(
        "  %d training rows, from %.0f to %.0f tokens on average (%.0f%% removed)",
        *(summary["rows"], summary["original_tokens"], summary["tokens"], 100 * summary["achieved_rate"]),
    )
    log.info("  %.0f%% of their steps use a number that nothing before provides", 100 * summary["ungrounded"])
    for reason, count in summary["dropped"].items():
        hint = " (sft.max_length, or the model's context)" if reason == "too_long" else ""
        log.warning("%d training rows were dropped as %s%s", count, reason.replace("_", " "), hint)
    if summary["no_reasoning"]:
        log.warning("%d training rows have no reasoning left, and teach answering without any", summary["no_reasoning"])
    for note, count in summary["notes"].items():
        log.info("  %d rows: %s", count, note)
