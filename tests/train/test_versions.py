"""Stored work is reused while its stage's VERSION stands, so a change of result must come with a new version.

When one of these fails, raise the VERSION in the stage's file, and then put the new pair here.
"""

import pytest

from tests.runs import rows_of, run_here, stages, summary_of
from train.pipeline.stages import dataset, generate, measure, score, tune, uncertainty
from train.store.files import digest, read_json, read_jsonl


def test_scores_rows_training_and_responses(finished, out):
    logps = [logp for row in rows_of(out, "score") for logp in row["steps"][1]["logp"]][:12]
    base = min((read_jsonl(folder / "rows.jsonl") for folder in stages(out, "evaluate")), key=str)
    assert (score.VERSION, sum(logps)) == (1, pytest.approx(-217.716, abs=0.01))
    assert (tune.VERSION, summary_of(out, "sft")["last_loss"]) == (1, pytest.approx(7.0114, abs=1e-3))
    assert (generate.VERSION, digest([row["response"][:20] for row in base])) == (1, "50ceed9f6fe5")


@pytest.mark.parametrize(
    ("method", "expected"), [("tts", "700a7e131184"), ("tts_chain", "8d9325c48306"), ("random", "9902ab165d05")]
)
def test_training_rows(method, expected, finished, out):
    folder = run_here(*finished, "task=prune", f"method={method}")["training rows"]
    made = read_jsonl(out / read_json(folder.parent / "manifest.json")["inputs"]["dataset"] / "rows.jsonl")
    assert (dataset.VERSION, dataset.rows_digest(made)) == (1, expected)


def test_uncertainty(smoke, out):
    run_here(*smoke, "task=prune", "method=entropy", "max_traces=2")
    values = [value for row in rows_of(out, "uncertainty") for value in row["surprisal"]]
    assert (uncertainty.VERSION, sum(values)) == (1, pytest.approx(78.319, abs=0.01))


def test_cores(smoke, out):
    run_here(*smoke, "task=prune", "method=tts_core", "method.measure.options.confidence=0.0", "max_traces=3")
    cores = [[row["value"][key] for key in ("steps", "removal_order")] for row in rows_of(out, "measure")]
    assert (measure.VERSION, digest(cores)) == (1, "2657f2a909d7")
    assert (dataset.VERSION, summary_of(out, "dataset")["content"]) == (1, "52f23f042ab9")
