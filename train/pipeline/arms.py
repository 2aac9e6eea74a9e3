"""What makes two evaluations comparable, and what tells one arm from another."""

from collections.abc import Sequence

from train.config.dotted import flatten
from train.data.problems import pool_digest
from train.pipeline.run import Run, Tuned
from train.reporting.labels import grouped
from train.reporting.records import Record, Result, Sample
from train.rows import Problem, Trace, columns
from train.store.files import Row, digest
from train.store.stage import Stage


def to_record(
    run: Run,
    benchmark: str,
    problems: Sequence[Problem],
    tuned: Tuned | None,
    responses: Stage,
    grades: Stage,
    traces: list[Trace],
) -> Record:
    """`tuned` is None for the untuned model, whose method is its decoder."""
    settings, dataset = run.settings, tuned.dataset if tuned else None
    samples = grouped(traces, lambda trace: trace.question).values()
    decode, decoder = settings.decode.name if run.decoder else "plain", run.decoder or {}
    inside = tuned and tuned.adapter.resolve().is_relative_to(settings.out.resolve())
    return Record(
        method=tuned.method if tuned else "base" if decode == "plain" else decode,
        rate=tuned.rate if tuned else 0.0,
        seed=settings.seed,
        benchmark=benchmark,
        model=settings.model.name,
        conditions=conditions(run),
        training=tuned.training if tuned else {},
        achieved_rate=dataset.summary["achieved_rate"] if dataset else None,
        ungrounded=dataset.summary["ungrounded"] if dataset else None,
        results={
            digest(own[0].question): _result(own, problem) for own, problem in zip(samples, problems, strict=True)
        },
        evaluation=responses.name,
        adapter=(f"{tuned.stage.name}/adapter" if inside else str(tuned.adapter)) if tuned else None,
        decode=decode if tuned else "plain",
        decoding=decoder.get("options", {}) | {key: decoder[key] for key in ("source", "cue") if key in decoder},
        grades=grades.name,
        dataset=dataset.name if dataset else None,
        adapter_id=tuned.stage.name if tuned else None,
    )


def _result(traces: list[Trace], problem: Problem) -> Result:
    samples = [
        Sample(t.tokens or 0, float(t.correct), t.finished, t.thinking_tokens, t.answer, None, t.verdict == "timeout")
        for t in traces
    ]
    return Result(samples, problem.gold, group=problem.group)


def job_id(run: Run) -> str:
    """Equal for two jobs exactly when they would give the same results."""
    settings = run.settings
    test = {name: columns(problems, "question", "gold") for name, problems in run.problems.test.items()}
    shared = [settings.task, settings.seed, settings.data.seed, conditions(run), test, training(run)]
    own = settings.model_dump(mode="json", include={"reprompt", "steer"} & {settings.task})
    added = filter(None, [run.decoder, settings.evaluate.checkpoint])
    return digest([*shared, own, run.method, settings.arm, settings.effective_rate, *added])


def conditions(run: Run) -> Row:
    settings = run.settings
    model = run.model | {"sampling": settings.model.sampling.model_dump()}
    evaluate = settings.evaluate.model_dump(exclude={"checkpoint", "base"})
    return flatten({"model": model, "evaluate": evaluate, "generate": run.engine})


def training(run: Run) -> Row:
    """Every setting that shapes the adapter, except method, rate and seed."""
    settings = run.settings
    model = settings.model.model_dump(mode="json", include={"lora_targets", "lora_parameters"})
    shaping = flatten({"data": pool_digest(run.problems.train), "model": model})
    if settings.task == "grpo":
        shaping |= flatten({"grpo": settings.grpo.recipe() | run.method})
        del shaping["grpo.reward"]  # it is in the arm's name
    else:
        shaping |= flatten({"sft": settings.sft.recipe(), "method": run.method})
        shaping["generate.max_tokens"] = settings.generate.max_tokens
        shaping |= settings.model_dump(include={"rounds", "rate_unit"}, exclude_defaults=True)
        if run.objective:
            own = {key: value for key, value in run.objective.items() if key != "function"}
            shaping |= {"objective": settings.objective.name, **flatten({"objective": own})}
    if settings.task != "train" or "scores" in settings.method.needs or settings.method.measure:
        shaping |= flatten({"model": settings.model.model_dump(include={"cue", "merged_brace"})})
        shaping |= {"score.draws": settings.score.draws, "score.perturber": run.perturber}
    return shaping
