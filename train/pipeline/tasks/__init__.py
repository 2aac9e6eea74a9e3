"""The experiments. A task adds its steps to a plan, and returns the function that carries them out.

That function returns the paths to tell the user about.
"""

from collections.abc import Callable, Mapping

from train.config.settings import Settings
from train.errors import RunError
from train.pipeline.migration import is_old, migrate
from train.pipeline.plan import Later, Plan, describe
from train.pipeline.prepare import prepare
from train.pipeline.run import Run
from train.pipeline.tasks import evaluation, studies, training, upkeep
from train.pipeline.tasks.doctor import doctor
from train.pipeline.tasks.match import with_matched_rate
from train.pipeline.tasks.ship import check_shipping, describe_pushes
from train.pipeline.tasks.shorten import shorten
from train.reporting.tracking import track
from train.runtime.launch import dismiss_workers
from train.store.files import Row

_TASKS: dict[str, Callable[[Run, Plan], Later[Row]]] = {
    "train": training.train,
    "prune": training.prune,
    "grpo": training.grpo,
    "evaluate": evaluation.evaluate,
    "score": studies.score,
    "reprompt": studies.reprompt,
    "steer": studies.steer,
}


def run_job(
    settings: Settings, sweep: bool = False, candidates: Mapping[str, Settings] | None = None, command: str = ""
) -> Row:
    """Do one job, or with `dry_run` describe it under the key `plan`. The last two arguments are for a race."""
    if settings.dry_run and is_old(settings):
        remedy = "any command without dry_run does that, such as task=status, and a dry run then shows what is reused"
        return {"plan": f"{settings.out} would first be migrated from an older format; {remedy}."}
    migrate(settings)
    if settings.task in ("status", "clean"):
        return (upkeep.status if settings.task == "status" else upkeep.clean)(settings)
    if settings.task == "compare":
        if not any([*settings.out.glob("results/*.json"), *settings.out.glob("findings/*.json")]):
            raise RunError(f"out={settings.out} holds nothing finished to compare")
        return {"plan": f"The report in {settings.out} would be rebuilt; no stage runs."} if settings.dry_run else {}
    try:
        return _experiment(settings, sweep, candidates or {}, command)
    finally:
        dismiss_workers()


def _experiment(settings: Settings, sweep: bool, candidates: Mapping[str, Settings], command: str) -> Row:
    if settings.task == "doctor":
        return {"plan": "Each stage would be tried on random weights."} if settings.dry_run else doctor(settings)
    check_shipping(settings, sweep)
    run, plan = with_matched_rate(prepare(settings, rivals=candidates.values())), Plan()
    if settings.task == "shorten":
        carry_out = shorten(run, plan, candidates, command)
    else:
        carry_out = _TASKS[settings.task](run, plan)
    if settings.dry_run:
        return {"plan": "\n".join([describe(run, plan), *describe_pushes(settings)])}
    with track(run) as plan.tracker:
        return carry_out()
