"""Train an adapter on a few fixed rows, without the pipeline."""

import random
from pkgutil import resolve_name
from types import SimpleNamespace

from train.objectives.loop import train_and_save
from train.runtime.worker import Job

ROWS = [
    SimpleNamespace(
        input_ids=random.Random(length).choices(range(20, 600), k=length),
        prompt_tokens=4,
        response="So 2.",
        original="Hmm. So 2.",
    )
    for length in (9, 14, 23, 17)
]


def train(settings, folder, steps=2):
    """Returns the adapter's folder."""
    folder.mkdir()
    job = Job(folder, settings, {"steps": steps})
    train_and_save(job, resolve_name(settings.objective.function)(job, ROWS * steps * settings.sft.batch_size))
    return folder / "adapter"
