"""The statistics of section 4, and the traces that the viewer shows."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path

import numpy as np

from train.pipeline.run import Run
from train.reporting.intervals import bootstrap_ratio
from train.store.files import ROWS, Row, write_jsonl
from train.store.stage import Stage
from train.store.table import Table
from tts import ScoredTrace
from tts.pruning.chain import chain_order
from tts.pruning.removal import ranked
from tts.text.taxonomy import count_types

VERSION = 2
VIEWER_TRACES = 300
HISTOGRAM_BINS, POSITION_BINS = 20, 10


def analyze(run: Run, scores: Table) -> Stage:
    """Its summary is the statistics, and its rows are the viewer's."""

    def work(folder: Path) -> Row:
        traces = [ScoredTrace.from_dict(row) for row in scores.rows if row.get("steps")]
        write_jsonl(folder / ROWS, map(viewer_row, traces[:VIEWER_TRACES]))
        return statistics(traces) | {"left_out": len(scores.rows) - len(traces)}

    return run.stage("analyze", {"version": VERSION, "scores": scores.name, **scores.identity}, work)


def statistics(traces: list[ScoredTrace]) -> Row:
    """All that the report says of one scoring run."""
    steps = [step for trace in traces for step in trace.steps]
    counts = [len(trace.steps) for trace in traces]
    tts, decorative = np.array([step.tts for step in steps]), np.array([step.decorative for step in steps])

    def mean_over_steps(values: np.ndarray) -> Row:
        """The steps of a trace are not independent, so the interval resamples whole traces."""
        sums = np.add.reduceat(values.astype(float), np.cumsum([0, *counts[:-1]]))
        return asdict(bootstrap_ratio(sums.tolist(), counts))

    effects = np.abs([(step.necessity, step.sufficiency) for step in steps])
    quadrants = Counter(map(tuple, (effects > effects.mean(axis=0)).tolist()))
    position = np.array([(2 * index + 1) * POSITION_BINS // (2 * count) for count in counts for index in range(count)])
    return {
        "traces": len(traces),
        "steps": len(steps),
        "mean_tts": mean_over_steps(tts),
        "decorative": mean_over_steps(decorative),
        "above_0_3": float((tts > 0.3).mean()),
        "above_0_7": float((tts > 0.7).mean()),
        "histogram": np.histogram(tts.clip(max=1), bins=HISTOGRAM_BINS, range=(0, 1))[0].tolist(),
        "quadrants": {
            "neither": quadrants[False, False],
            "necessary": quadrants[True, False],
            "sufficient": quadrants[False, True],
            "both": quadrants[True, True],
        },
        "by_position": [float(tts[position == i].mean()) if i in position else None for i in range(POSITION_BINS)],
        "types": count_types((step.text, step.decorative) for step in steps),
    }


def viewer_row(trace: ScoredTrace) -> Row:
    """The order of removal is decided here, so that the page cannot disagree with `prune`."""
    ranks = {index: rank for rank, index in enumerate(ranked([step.tts for step in trace.steps]))}
    chain = chain_order(trace)
    steps = [
        {
            "text": step.text,
            "perturbed": step.perturbed,
            "tokens": step.tokens,
            "tts": float(f"{step.tts:.4g}"),
            "decorative": step.decorative,
            "p": [float(f"{p:.3g}") for p in np.exp(step.logp)],
            "rank": ranks[index],
            "chain": asdict(chain[index]) if index in chain else None,
        }
        for index, step in enumerate(trace.steps)
    ]
    return {"question": trace.question, "answer": trace.answer, "steps": steps, "final": trace.final}
