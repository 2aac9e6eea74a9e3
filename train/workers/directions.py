"""Extract the steering directions, in one plain pass over each training trace."""

import torch

from train.models.loading import load_chat, load_for_inference
from train.runtime.shards import progress
from train.runtime.store import read_jsonl
from train.runtime.worker import Job
from train.studies.steering import DIRECTIONS
from tts.steering import Directions, difference_of_means, step_states


def work(job: Job) -> None:
    settings, items = job.settings.model, read_jsonl(job.folder / "inputs.jsonl")
    model, chat = load_for_inference(settings, settings.adapter), load_chat(settings)
    states = (step_states(model, chat, row["question"], row["response"]) for row in progress(job, len(items), items))
    vectors = difference_of_means(states, job.arguments["contrasts"])
    noise = torch.randn(vectors["tts"].shape, generator=torch.Generator().manual_seed(job.settings.seed))
    vectors["random"] = torch.nn.functional.normalize(noise, dim=1) * vectors["tts"].norm(dim=1, keepdim=True)
    Directions(vectors, job.arguments["metadata"]).save(job.folder / DIRECTIONS)
