"""Prune a whole `datasets.Dataset` in one call."""

from typing import TYPE_CHECKING, Any, Literal

from tts.errors import UnscorableTrace
from tts.pruning.chain import prune_chain
from tts.pruning.core import prune_core
from tts.pruning.removal import prune

if TYPE_CHECKING:
    from tts.scoring.scorer import Scorer


def prune_dataset(
    dataset: Any, scorer: "Scorer", rate: float, method: Literal["tts", "tts_chain", "tts_core"] = "tts"
) -> Any:
    """The rows with each `response` to its `question` pruned, and their other columns as they were.

    `original` holds the response before. A row that cannot be scored stays whole, and `skipped` says why.
    """
    from tts.scoring.core import find_cores

    if method not in ("tts", "tts_chain", "tts_core"):
        raise ValueError(f"method is tts, tts_chain or tts_core, not {method!r}")
    if taken := {"original", "skipped"} & set(dataset.column_names):
        raise ValueError(f"the dataset already has a column {min(taken)}; rename it")
    traces = list(zip(dataset["question"], dataset["response"], strict=True))
    if method == "tts_core":
        cores = find_cores(scorer, [(question, response, None) for question, response in traces])
        results = [each if isinstance(each, UnscorableTrace) else prune_core(each, rate) for each in cores]
    else:
        remove, scored = prune if method == "tts" else prune_chain, scorer.score_many(traces, own_answer=True)
        results = [each if isinstance(each, UnscorableTrace) else remove(each, rate) for each in scored]
    pruned = [result if isinstance(result, str) else whole for result, (_, whole) in zip(results, traces, strict=True)]
    skipped = ["" if isinstance(result, str) else result.reason for result in results]
    return dataset.rename_column("response", "original").add_column("response", pruned).add_column("skipped", skipped)
