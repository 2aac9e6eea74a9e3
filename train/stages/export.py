"""Save the model with its adapter merged in, as a folder that any tool loads."""

from pathlib import Path

from train.run import Run, Tuned
from train.runtime import launch
from train.runtime.stage import Stage, contents
from train.runtime.store import Row
from train.runtime.worker import Job


def export(run: Run, tuned: Tuned) -> Stage:
    # In bfloat16 the sum would round much of a small update away.
    settings = run.settings.with_model(adapter=tuned.adapter, dtype="float32", quantize=None)

    def summarize(folder: Path) -> Row:
        launch.run_worker(work, "one", folder, settings, {})
        return {}

    return run.stage("export", {"version": 1, "sft": tuned.stage.name}, summarize, contents(tuned.stage))


def work(job: Job) -> None:
    from train.models.loading import load_adapter, load_weights

    assert job.settings.model.adapter
    tuned = load_adapter(load_weights(job.policy), job.settings.model.adapter)
    tuned.merge_and_unload(safe_merge=True).save_pretrained(job.folder / "model")
    job.policy.chat.tokenizer.save_pretrained(job.folder / "model")
