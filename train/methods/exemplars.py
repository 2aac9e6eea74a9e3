"""The concise exemplars that ST-ICL shows the model."""

from train.config.settings import Search
from train.data.reading import Reader
from train.errors import RunError
from train.rows import Trace
from tts.text.responses import join_response

# Model-written. Question, reasoning, answer.
_BUILT_IN = [
    ("A bus has 34 riders. 9 get off and 6 get on. How many ride now?", "34 - 9 = 25. 25 + 6 = 31.", "31"),
    ("Five trays hold 12 rolls each. 17 rolls are sold. How many remain?", "5 * 12 = 60. 60 - 17 = 43.", "43"),
    ("Two hens lay 15 and 21 eggs. A carton holds 6. How many cartons fill?", "15 + 21 = 36. 36 / 6 = 6.", "6"),
    ("A ticket costs $8. A club buys 7 and a $13 map. What does it pay?", "7 * 8 = 56. 56 + 13 = 69.", "69"),
    ("A 50 m rope loses 18 m and is cut in 4 equal parts. How long is each?", "50 - 18 = 32. 32 / 4 = 8.", "8"),
    ("A coat costs $80 and is 15% off. What is the price?", "0.15 * 80 = 12. 80 - 12 = 68.", "68"),
    ("Solve 4x - 7 = 2x + 15.", "2x = 22. x = 11.", "11"),
    ("How many positive divisors does 200 have?", "200 = 2^3 * 5^2. (3 + 1)(2 + 1) = 12.", "12"),
]


def fixed_exemplars(search: Search) -> list[tuple[str, str]]:
    """Ours, or those in a file of traces."""
    if search.exemplars == "built_in":
        pairs = [(asked, join_response(work, f"The answer is \\boxed{{{gold}}}.")) for asked, work, gold in _BUILT_IN]
    else:
        traces = Reader().traces("method.search.exemplars", search.exemplars, needs_gold=False).rows
        pairs = [(trace.question, trace.response) for trace in traces]
    if len(pairs) < search.shots:
        raise RunError(f"method.search.shots={search.shots}, but {search.exemplars} has {len(pairs)} exemplars")
    return pairs[: search.shots]


def exemplars(search: Search, correct: list[Trace]) -> list[tuple[str, str]]:
    if search.exemplars != "own":
        return fixed_exemplars(search)
    briefest = sorted(correct, key=lambda row: len(row.response))[: search.shots]
    return [(row.question, row.response) for row in briefest]
