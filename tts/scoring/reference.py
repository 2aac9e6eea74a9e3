"""One plain pass for each probe: slow and obviously right. The tree is tested and benchmarked against it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tts.scoring.probes import TokenizedTrace
from tts.scoring.runner import inference


def token_logps(model: Any, context: Sequence[int], target: Sequence[int | tuple[int, ...]]) -> torch.Tensor:
    """The teacher-forced log-probability of each token of `target` after `context`.

    Where a position has several tokens, they all count, and the first is the one that is forced.
    """
    counted = [list(tokens) if isinstance(tokens, tuple) else [tokens] for tokens in target]
    ids = torch.tensor([[*context, *(tokens[0] for tokens in counted[:-1])]], device=model.device)
    with inference(model):
        logits = model(input_ids=ids, use_cache=False, logits_to_keep=len(target)).logits[0, -len(target) :]
    logps = logits.float().log_softmax(dim=-1).cpu()
    return torch.stack([row[tokens].logsumexp(0) for row, tokens in zip(logps, counted, strict=True)])


def probe_contexts(trace: TokenizedTrace, draw: int = 0) -> Iterator[list[list[int]]]:
    """For each step, the tokens before the cue in (C,s), (C,s'), (C',s) and (C',s')."""
    perturbation = trace.perturbations[draw]
    intact, perturbed = list(trace.prompt_ids), list(trace.prompt_ids)
    for index, step in enumerate(trace.response.step_ids):
        changed = perturbation.step_ids[index]
        yield [intact + step, intact + changed, perturbed + step, perturbed + changed]
        intact += step
        perturbed += perturbation.context_ids[index]


def reference_logps(
    model: Any, trace: TokenizedTrace, cue: list[int], target: list[tuple[int, ...]], draw: int = 0
) -> list[list[float]]:
    """For each step, the target's log-probability in its four probes. `Scorer.probe` gives cue and target."""
    return [
        [token_logps(model, context + cue, target).sum().item() for context in contexts]
        for contexts in probe_contexts(trace, draw)
    ]
