"""Merge an adapter into its model, and save a folder that any tool loads."""

from train.export.files import stop_on, use_ordinary_modes
from train.runtime.worker import Job


def merge(job: Job) -> None:
    """In a worker: write `model` in the job's folder."""
    from train.models.loading import load_adapter, load_weights

    assert job.settings.model.adapter
    tuned, folder = load_adapter(load_weights(job.policy), job.settings.model.adapter), job.folder / "model"
    tuned.merge_and_unload(safe_merge=True).save_pretrained(folder)
    job.policy.chat.tokenizer.save_pretrained(folder)
    stop_on(folder, job.policy.stop_ids)
    use_ordinary_modes(folder)
