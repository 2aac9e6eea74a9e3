"""What makes two evaluations comparable, and what tells one arm from another."""

from collections import defaultdict
from statistics import fmean

from train.preflight import Run
from train.results.records import Record, save_record
from train.runtime.store import Row, Stage, digest
from train.settings import flatten
from tts.grade import Verdict


def record_evaluation(
    run: Run, benchmark: str, evaluation: Stage, tuned: Stage | None, dataset: Stage | None
) -> Record:
    """`tuned` is None for the base model, and `dataset` also for GRPO."""
    settings, summary = run.settings, evaluation.summary
    samples = defaultdict(list)
    for row in evaluation.rows():
        samples[row["question"]].append(row)
    record = Record(
        method=settings.arm if tuned else "base",
        rate=settings.effective_rate if tuned else 0.0,
        seed=settings.seed,
        benchmark=benchmark,
        model=settings.model.name,
        conditions=_conditions(run),
        test_set=digest(run.problems.test[benchmark]),
        training=_training(run) if tuned else {},
        achieved_rate=dataset.summary["achieved_rate"] if dataset else None,
        ungrounded=dataset.summary["ungrounded"] if dataset else None,
        correct=[fmean(row["verdict"] == Verdict.CORRECT for row in rows) for rows in samples.values()],
        tokens=[fmean(row["tokens"] for row in rows) for rows in samples.values()],
        capped=summary["unfinished"] / summary["n"],
        timeouts=summary["timeout"],
        evaluation=evaluation.folder.name,
        adapter=f"{tuned.folder.name}/adapter" if tuned else None,
        responses=[(row["tokens"], row["verdict"] == Verdict.CORRECT) for rows in samples.values() for row in rows]
        if settings.evaluate.samples > 1
        else None,
    )
    save_record(settings.out, record)
    return record


def job_id(run: Run) -> str:
    """Equal for two jobs exactly when they would give the same results."""
    settings = run.settings
    shared = [settings.task, settings.seed, settings.data.seed, _conditions(run), run.problems.test, _training(run)]
    own = settings.model_dump(mode="json", include={"reprompt", "steer"} & {settings.task})
    return digest([*shared, own, run.method, settings.arm, settings.effective_rate])


def _conditions(run: Run) -> Row:
    settings = run.settings
    model = run.model | {"sampling": settings.model.sampling.model_dump()}
    return flatten({"model": model, "evaluate": settings.evaluate.model_dump(), "generate": run.engine})


def _training(run: Run) -> Row:
    settings = run.settings
    model = settings.model.model_dump(mode="json", include={"lora_targets", "lora_parameters"})
    training = flatten({"data": digest(run.problems.train), "model": model})
    if settings.task == "grpo":
        training |= flatten({"grpo": settings.grpo.recipe() | run.method})
        del training["grpo.reward"]  # it is in the arm's name
    else:
        training |= flatten({"sft": settings.sft.recipe(), "method": run.method})
        training["generate.max_tokens"] = settings.generate.max_tokens
    if settings.task != "train" or "scores" in settings.method.needs:
        training |= flatten({"model": settings.model.model_dump(include={"cue", "merged_brace"})})
        training |= {"score.draws": settings.score.draws, "score.perturber": run.perturber}
    return training
