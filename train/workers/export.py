"""Save the model with its adapter merged in, as a folder that any tool loads."""

from pathlib import Path

from train.models.loading import load_adapter, load_chat, load_weights
from train.runtime.worker import Job


def work(job: Job) -> None:
    model, destination = job.settings.model, job.folder / "model"
    # In bfloat16 the sum would round much of a small update away.
    tuned = load_adapter(load_weights(model.model_copy(update={"dtype": "float32"})), Path(job.arguments["adapter"]))
    tuned.merge_and_unload(safe_merge=True).save_pretrained(destination)
    load_chat(model).tokenizer.save_pretrained(destination)
