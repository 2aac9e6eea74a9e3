"""Generate, prune, train and evaluate."""

import logging

from train.pipeline import arms
from train.pipeline.run import Run, Tuned
from train.pipeline.stages import tune
from train.pipeline.stages.dataset import dataset
from train.pipeline.stages.generate import search
from train.pipeline.stages.grade import grade
from train.pipeline.stages.measure import measure
from train.pipeline.stages.uncertainty import uncertainty
from train.pipeline.tasks.evaluation import compare_with_base
from train.pipeline.tasks.ship import ship
from train.pipeline.tasks.traces import correct_traces, scores_of
from train.reporting.tracking import Tracker
from train.rows import Trace
from train.store.files import Row
from train.store.stage import Stage

Chosen = tuple[list[Trace], int]

log = logging.getLogger(__name__)


def train(run: Run, tracker: Tracker) -> Row:
    """Each round generates with the adapter so far, and trains it on."""
    current = run
    for rounds_left in reversed(range(run.settings.rounds)):
        own = Tracker() if rounds_left else tracker  # W&B shows the last round
        examples, matched = choose_examples(current)
        rows = dataset(current, examples, *_evidence(current, examples, own))
        own.log_dataset(rows)
        stage = tune.sft(current, rows, matched, own.follow_training)
        current = run.on_top_of(stage)
    return _conclude(run, tracker, stage, rows)


def grpo(run: Run, tracker: Tracker) -> Row:
    return _conclude(run, tracker, tune.grpo(run, tracker.follow_training), None)


def choose_examples(run: Run) -> Chosen:
    """The examples, and the count that sets the training steps.

    Every method gets the same correct responses and steps. One that can use capped responses also gets those between.
    """
    examples, wanted = correct_traces(run, run.settings.method.unfinished), run.settings.sft.examples
    correct = [index for index, example in enumerate(examples) if example.correct] or range(len(examples))
    if wanted and len(correct) < wanted:
        log.warning("sft.examples=%d, but only %d responses are usable; training on those", wanted, len(correct))
    elif wanted and len(correct) > wanted:
        log.info("  training on the first %d (sft.examples)", wanted)
        return examples[: correct[wanted - 1] + 1], wanted
    return examples, len(correct)


def _evidence(run: Run, examples: list[Trace], tracker: Tracker) -> tuple[dict[str, Stage], list[Trace]]:
    """The stages that the method needs, and its further samples. None depends on the rate, so a sweep shares them."""
    method, evidence, samples = run.settings.method, {}, list[Trace]()
    if "scores" in method.needs:
        evidence["scores"] = scores_of(run, examples, tracker)
    if "uncertainty" in method.needs:
        evidence["uncertainty"] = uncertainty(run, examples)
    if method.measure:
        evidence["measured"] = measure(run, examples, method.measure)
    if method.search:
        evidence["samples"] = search(run, examples, method.search)
        _, samples = grade(run, evidence["samples"], "further samples")
    return evidence, samples


def _conclude(run: Run, tracker: Tracker, stage: Stage, rows: Stage | None) -> Row:
    settings, rate = run.settings, run.settings.effective_rate
    tuned = Tuned(
        stage, stage.folder / "adapter", settings.arm, rate, arms.training(run), settings.method.suffix(rate), rows
    )
    tracker.log_adapter(stage)
    compare_with_base(run, tracker, tuned)
    return {"adapter": tuned.adapter} | ship(run, tuned)
