"""The experiments, as stages in order. A task is a function that returns the paths to tell the user about."""

from train.errors import RunError
from train.preflight import prepare
from train.runtime.store import Row
from train.settings import Settings
from train.tasks import evaluation, studies, training
from train.tasks.prompts import check_prompts
from train.tracking import track

_TASKS = {
    "train": training.train,
    "grpo": training.grpo,
    "evaluate": evaluation.evaluate,
    "score": studies.score,
    "reprompt": studies.reprompt,
    "steer": studies.steer,
}


def run_job(settings: Settings, group: str, sweep: bool = False) -> Row:
    if settings.task == "compare":
        if not any([*settings.out.glob("results/*.json"), *settings.out.glob("findings/*.json")]):
            raise RunError(f"out={settings.out} holds nothing finished to compare")
        return {}
    run = prepare(settings)
    check_prompts(run)
    with track(run, group, sweep) as tracker:
        return _TASKS[settings.task](run, tracker)
