"""What makes two evaluations comparable, and what tells one arm from another."""

from pathlib import Path

from train.config.dotted import flatten
from train.config.settings import suffix_for
from train.data.problems import pool_digest
from train.pipeline.run import Run
from train.reporting.records import Record
from train.rows import columns
from train.store.files import Row, digest
from train.store.identity import adapter_fingerprint
from train.store.origin import Origin, Tuned
from train.store.stage import Stage


def empty_record(run: Run, benchmark: str, tuned: Tuned | None) -> Record:
    """An arm's record, before it has results. `tuned` is None for the untuned model, whose method is its decoder."""
    settings, decoder = run.settings, run.decoder or {}
    decode = settings.decode.name if decoder else "plain"
    decoding = decoder.get("options", {}) | {key: decoder[key] for key in ("source", "cue") if key in decoder}
    shared: Row = {"seed": settings.seed, "benchmark": benchmark, "model": public_name(settings.model.name)}
    shared |= {"conditions": conditions(run), "results": {}, "name": settings.name if tuned or decoder else None}
    if not tuned:
        return Record(method="base" if decode == "plain" else decode, rate=0.0, decoding=decoding, **shared)
    origin, folder, out = tuned.origin, tuned.adapter.resolve(), settings.out.resolve()
    scale = settings.model.adapter_scale
    return Record(
        method=origin.method,
        rate=origin.rate,
        training=origin.training,
        decode=decode,
        decoding=decoding | ({} if scale == 1 else {"adapter_scale": scale}),
        adapter_id=adapter_fingerprint(folder, out),
        achieved_rate=origin.rows.get("achieved_rate"),
        ungrounded=origin.rows.get("ungrounded"),
        adapter=folder.relative_to(out).as_posix() if folder.is_relative_to(out) else str(tuned.adapter),
        dataset=origin.dataset,
        **shared,
    )


def origin_of(run: Run, rows: Stage | None, steps: int | None) -> Origin:
    """How this run makes its adapter."""
    settings = run.settings
    sources = ", ".join(map(public_name, settings.training_sources))
    return Origin(
        method=settings.arm,
        rate=settings.effective_rate,
        training=training(run),
        seed=settings.seed,
        model=run.model,
        data=f"{len(run.problems.train)} {'responses' if settings.traces else 'problems'} from {sources}",
        dataset=rows.name if rows else None,
        rows=rows.summary if rows else {},
        steps=steps,
    )


def suffix_of(origin: Origin) -> str:
    """What follows the question, for an adapter that is told its rate in the prompt."""
    return suffix_for(origin.training.get("method.prompt_suffix"), origin.rate)


def public_name(source: str) -> str:
    """A Hub id whole, and of a path or a pattern only its end, since cards and records are published."""
    path = Path(source).expanduser()
    is_hub_id = len(path.parts) == 2 and not source.startswith((".", "/")) and not path.parent.exists()
    return source if is_hub_id else path.resolve().name


def job_id(run: Run) -> str:
    """Equal for two jobs exactly when they would give the same results."""
    settings = run.settings
    test = {name: columns(problems, "question", "gold") for name, problems in run.problems.test.items()}
    shared = [settings.task, settings.seed, settings.data.seed, conditions(run), test, training(run), run.grader]
    own = settings.model_dump(mode="json", include={"reprompt", "steer", "shorten"} & {settings.task})
    arm = [settings.arm, settings.effective_rate, run.model, settings.model.adapter_scale, run.method, run.decoder]
    return digest([*shared, own, *arm, settings.evaluate.checkpoint])


def conditions(run: Run) -> Row:
    """The untuned model and how it is evaluated. Arms are compared only where these are equal."""
    settings = run.settings
    model = run.model | {"adapter": None, "sampling": settings.model.sampling.model_dump()}
    evaluate = settings.evaluate.model_dump(include={"max_tokens", "samples"})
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
    if settings.task == "grpo" or settings.reads_answers:
        shaping |= flatten({"model": settings.model.model_dump(include={"cue", "merged_brace"})})
        shaping |= {"score.draws": settings.score.draws, "score.perturber": run.perturber}
    return shaping
