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


def train_in_worker(job):
    rows = ROWS * job.arguments["steps"] * job.settings.sft.batch_size
    train_and_save(job, resolve_name(job.settings.objective.function)(job, rows))


def train(settings, folder):
    """Two steps in this process. Returns the adapter's folder."""
    folder.mkdir()
    train_in_worker(Job(folder, settings, {"steps": 2}))
    return folder / "adapter"
