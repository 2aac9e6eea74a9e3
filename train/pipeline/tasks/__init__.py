"""The experiments, as stages in order. A task is a function that returns the paths to tell the user about."""

from train.config.settings import Settings
from train.errors import RunError
from train.pipeline.prepare import prepare
from train.pipeline.tasks import evaluation, studies, training
from train.pipeline.tasks.doctor import doctor
from train.pipeline.tasks.plan import plan
from train.pipeline.tasks.prompts import check_prompts
from train.pipeline.tasks.ship import check_shipping
from train.reporting.tracking import track
from train.store.files import Row
from train.store.migration import migrate

_TASKS = {
    "train": training.train,
    "grpo": training.grpo,
    "evaluate": evaluation.evaluate,
    "score": studies.score,
    "reprompt": studies.reprompt,
    "steer": studies.steer,
}


def run_job(settings: Settings, group: str, sweep: bool = False) -> Row:
    migrate(settings.out)
    if settings.task == "compare":
        if not any([*settings.out.glob("results/*.json"), *settings.out.glob("findings/*.json")]):
            raise RunError(f"out={settings.out} holds nothing finished to compare")
        return {"plan": f"The report in {settings.out} would be rebuilt; no stage runs."} if settings.dry_run else {}
    if settings.task == "doctor":
        return {"plan": "Each stage would be tried on random weights."} if settings.dry_run else doctor(settings)
    check_shipping(settings, sweep)
    run = prepare(settings)
    check_prompts(run)
    if settings.dry_run:
        return {"plan": plan(run, _TASKS[settings.task])}
    with track(run, group, sweep) as tracker:
        return _TASKS[settings.task](run, tracker)
