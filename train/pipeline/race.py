"""Find the shortest arm within a tolerance of base's accuracy, at a fraction of the cost of evaluating them all.

A few problems settle how long an arm's responses are, but not its accuracy. So every arm answers a first batch, and
then the shortest goes on alone, in batches that double, until it is ruled out or has answered them all. Once one has
come through, those that are clearly longer need no more problems.
"""

import logging
from collections.abc import Callable, Mapping

from train.reporting.outcomes import Change, Outcomes, points
from train.reporting.records import Record

FIRST_BATCH = 32

Entrant = Callable[[int], list[Record]]  # an arm's records on the first so many problems of each set

log = logging.getLogger(__name__)


def race(
    base: list[Record], entrants: Mapping[str, Entrant], tolerance: float
) -> tuple[dict[str, list[Record]], dict[str, str]]:
    """Each arm's records as far as it got, and why those that left early did. `base` has answered every problem."""
    reference, size = Outcomes.pooled(base), max(len(record.results) for record in base)
    records = {name: entrant(FIRST_BATCH) for name, entrant in entrants.items()}
    left, through = dict[str, str](), dict[str, Outcomes]()
    for name in sorted(records, key=lambda name: Outcomes.pooled(records[name]).tokens.mean()):
        count = FIRST_BATCH
        while not (reason := _reason_to_leave(Outcomes.pooled(records[name]), reference, through, tolerance)):
            if count >= size:
                break
            records[name] = entrants[name](count := 2 * count)
        ours = Outcomes.pooled(records[name])
        if reason:
            left[name] = reason
            log.info("race: %s leaves; %s", name, reason)
        elif _qualifies(ours.change_from(reference, "base"), tolerance):
            through[name] = ours
    return records, left


def _reason_to_leave(ours: Outcomes, base: Outcomes, through: dict[str, Outcomes], tolerance: float) -> str | None:
    if not (change := ours.change_from(base, "base")):
        return "it shares no graded problem with base"
    after = f"after {change.n} problems"
    # An arm's own capped responses are not given the benefit of the doubt: base finishes under this cap.
    if change.accuracy.high < -tolerance:
        return f"{after} it was clearly outside the tolerance, at {points(change.accuracy.value)} points"
    for name, other in {"base": base, **through}.items():
        if (against := ours.change_from(other, name)) and against.saved.high < 0:
            return f"{after} it was clearly longer than {name}"
    return None


def _qualifies(change: Change | None, tolerance: float) -> bool:
    return bool(change and change.least >= -tolerance - 1e-9 and change.saved.value > 0)
