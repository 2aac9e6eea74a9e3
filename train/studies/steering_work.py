"""The steering study's work on the model."""

import random
from pathlib import Path

import torch

from train.config.settings import Steer
from train.runtime.shards import own_items, progress, record
from train.runtime.worker import Job
from train.store.files import Row, digest, read_jsonl
from tts import ScoredTrace
from tts.scoring.scorer import Scorer
from tts.steering import Directions, difference_of_means, step_states
from tts.steering.cases import DISENGAGEMENT, ENGAGEMENT, TESTS, Case, find_cases, is_right
from tts.steering.trials import Intervention, try_interventions


def extract(job: Job, file: Path) -> None:
    """The directions, in one plain pass over each training trace."""
    model, chat, items = job.policy.network, job.policy.chat, read_jsonl(job.folder / "inputs.jsonl")
    states = (step_states(model, chat, row["question"], row["response"]) for row in progress(job, len(items), items))
    vectors = difference_of_means(states, job.arguments["contrasts"])
    noise = torch.randn(vectors["tts"].shape, generator=torch.Generator().manual_seed(job.settings.seed))
    vectors["random"] = torch.nn.functional.normalize(noise, dim=1) * vectors["tts"].norm(dim=1, keepdim=True)
    Directions(vectors, job.arguments["metadata"]).save(file)


def try_cases(job: Job) -> None:
    """Find each trace's cases, and try every method on every layer."""
    if items := own_items(job):
        # The rewritings that scoring used are stored in its result.
        rewritten = {
            (item["question"], step["text"].strip()): step["perturbed"].strip()
            for item in items
            for step in item["scores"]["steps"]
        }
        scorer = job.policy.scorer(lambda question, step: rewritten[question, step])
        vectors = Directions.load(job.arguments["directions"]).vectors
        record(job, (_row(scorer, vectors, job.settings.steer, item) for item in items), len(items))


def _row(scorer: Scorer, vectors: dict[str, torch.Tensor], steer: Steer, item: Row) -> Row:
    found = find_cases(scorer, ScoredTrace.from_dict(item["scores"]), item["gold"])
    random.Random(digest([scorer.seed, item["response"]])).shuffle(found)
    chosen = [case for test in TESTS for case in [case for case in found if case.test == test][: steer.cases_per_trace]]
    results = [run_case(scorer, vectors, steer, case, item["gold"]) for case in chosen]
    return {
        "key": item["key"],
        "split": item["split"],
        "cases": list(filter(None, results)),
        "unstable": results.count(None),
    }


def run_case(scorer: Scorer, vectors: dict[str, torch.Tensor], steer: Steer, case: Case, gold: str) -> Row | None:
    """None if rounding alone changes the unsteered answer, which would count as a flip under every method."""
    sign, scale = (-1, 0.0) if case.test == DISENGAGEMENT else (1, 100.0)
    layers = range(0, len(vectors["tts"]), steer.layer_stride)
    trials = {
        (method, layer): Intervention(layer, vector=sign * steer.strength * vector[layer])
        for method, vector in vectors.items()
        if case.test == ENGAGEMENT or not method.startswith("tts ")  # the threshold ablation has this one test
        for layer in layers
    }
    trials |= {("attention", layer): Intervention(layer, attention_scale=scale) for layer in layers}
    interventions = [Intervention(), *trials.values()]
    unsteered, *outcomes = try_interventions(scorer, case.context, case.step, interventions, gold)
    was_right = is_right(unsteered.answer, gold)
    if was_right != (case.test == ENGAGEMENT):
        return None
    flips, attention = [], {"unsteered": 0.0, "steered": 0.0}
    for (method, layer), outcome in zip(trials, outcomes, strict=True):
        if method != "attention" or layer in unsteered.attention:
            flips.append({"method": method, "layer": layer, "flipped": is_right(outcome.answer, gold) != was_right})
        if method == "tts":
            for name, shares in (("unsteered", unsteered.attention), ("steered", outcome.attention)):
                attention[name] += sum(share for later, share in shares.items() if later > layer)
    return {"test": case.test, "step": case.index, "trials": flips, "attention": attention}
