"""Solve a control's rate, so that its training rows are as long as another arm's."""

import logging
from dataclasses import replace
from functools import cache

from train.errors import RunError, Unsuitable
from train.pipeline.plan import Plan
from train.pipeline.run import Run, Unfinished
from train.pipeline.tasks.training import add_rows
from train.reporting.labels import names_of
from train.reporting.records import load_records

_MATCHED_WITHIN = 0.05  # of the responses' tokens; whole steps go, so a few rows cannot be matched finely

log = logging.getLogger(__name__)


def with_matched_rate(run: Run) -> Run:
    """With `match=ARM`, the run at the rate, in hundredths, whose rows lose as many tokens as that arm's did."""
    if not (name := run.settings.match):
        return run
    target = _achieved_rate(run, name)

    def at(hundredths: int) -> Run:
        return replace(run, settings=run.settings.model_copy(update={"rate": hundredths / 100}))

    @cache
    def excess(hundredths: int) -> float:
        try:
            return float(
                add_rows(at(hundredths), Plan(), lambda: at(hundredths))[0]().summary["achieved_rate"] - target
            )
        except Unsuitable:  # a rate too low to remove anything
            return -target

    low, high = 0, 99
    try:
        while high - low > 1:
            low, high = ((low + high) // 2, high) if excess((low + high) // 2) < 0 else (low, (low + high) // 2)
        best = min(low, high, key=lambda hundredths: abs(excess(hundredths)))
    except Unfinished:
        log.warning(
            "match=%s solves for the rate on the training rows; this plan is for rate=%g", name, run.settings.rate
        )
        return run
    ours = f"at rate={best / 100:g} the rows lose {target + excess(best):.1%} of their tokens"
    found = f"{ours}, and {name}'s lose {target:.1%}"
    if abs(excess(best)) > _MATCHED_WITHIN:
        raise RunError(f"match={name}: no rate comes within {_MATCHED_WITHIN:.0%}; {found}")
    log.info("match: %s", found)
    return at(best)


def _achieved_rate(run: Run, name: str) -> float:
    records = load_records(run.settings.out)
    trained = [
        (own, record)
        for own, record in zip(names_of(records), records, strict=True)
        if record.achieved_rate is not None
    ]
    found = [record for own, record in trained if own == name] or [r for _, r in trained if r.method == name]
    rates = {record.achieved_rate for record in [r for r in found if r.seed == run.settings.seed] or found}
    if len(rates) != 1:
        known = ", ".join(sorted({f"'{own}'" for own, _ in trained})) or "none yet"
        raise RunError(f"match={name} must name one trained arm in {run.settings.out}, which has: {known}")
    return rates.pop() or 0.0
