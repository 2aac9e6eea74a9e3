"""Score the steps of each trace."""

from train.models.loading import load_scorer
from train.runtime.shards import own_items, record
from train.runtime.store import Row
from train.runtime.worker import Job
from tts import ScoredTrace, UnscorableTrace
from tts.chat import final_answer
from tts.grade import Verdict, compare


def work(job: Job) -> None:
    # Shortest first: if a long trace runs out of memory, the rest are already stored.
    if items := own_items(job)[::-1]:
        rewritten = {(item["question"], step): text for item in items for step, text in item["rewritten"].items()}
        scorer = load_scorer(job.settings, lambda question, step: rewritten.get((question, step)))
        results = scorer.score_many((item["question"], item["response"]) for item in items)
        record(job, map(_row, items, results), len(items))


def _row(item: Row, scored: ScoredTrace | UnscorableTrace) -> Row:
    if isinstance(scored, UnscorableTrace):
        return {"id": item["id"], "question": item["question"], "skipped": scored.reason, "detail": str(scored)}
    own = final_answer(item["response"])
    agrees = own is not None and compare(scored.answer, own) is Verdict.CORRECT
    return {"id": item["id"], **scored.to_dict(), "agrees_with_response": agrees}
