"""Seeded word problems, so that a run needs no data download. The templates are model-written."""

import random
from collections.abc import Callable

_NAMES = ("Ava", "Ben", "Chloe", "Dev", "Elena", "Farid", "Grace", "Hugo", "Ines", "Jonah", "Keiko", "Liam")
_THINGS = ("apples", "books", "marbles", "pencils", "stickers", "cookies", "shells", "stamps", "cards", "coins")


def word_problems(count: int = 2000) -> list[dict[str, str]]:
    """Two operations each, so the first lies in TTS's blind spot."""
    return _distinct(_two_operations, count)


def short_problems(count: int = 2000) -> list[dict[str, str]]:
    """One operation each."""
    return _distinct(_one_operation, count)


def _distinct(draw: Callable[[random.Random], tuple[str, int]], count: int) -> list[dict[str, str]]:
    rng = random.Random(0)
    answers: dict[str, int] = {}
    while len(answers) < count:
        question, answer = draw(rng)
        answers[question] = answer
    return [{"question": question, "answer": str(answer)} for question, answer in answers.items()]


def _one_operation(rng: random.Random) -> tuple[str, int]:
    name, things = rng.choice(_NAMES), rng.choice(_THINGS)
    start, change, boxes, each = rng.randint(30, 99), rng.randint(11, 29), rng.randint(3, 9), rng.randint(6, 25)
    story, answer = rng.choice(
        [
            (f"{name} had {start} {things} and bought {change} more.", start + change),
            (f"{name} had {start} {things} and gave {change} of them to a friend.", start - change),
            (f"{name} bought {boxes} boxes with {each} {things} in each box.", boxes * each),
        ]
    )
    return f"{story} How many {things} does {name} have now?", answer


def _two_operations(rng: random.Random) -> tuple[str, int]:
    name, things = rng.choice(_NAMES), rng.choice(_THINGS)
    start, more, fewer = rng.randint(12, 40), rng.randint(3, 19), rng.randint(2, 11)
    boxes, each = rng.randint(3, 9), rng.randint(4, 9)
    return rng.choice(
        [
            (
                f"{name} had {start} {things}. {name} bought {more} more {things} and then lost {fewer} {things}. "
                f"How many {things} does {name} have now?",
                start + more - fewer,
            ),
            (
                f"{name} has {boxes} boxes with {each} {things} in each box. {name} gives away {fewer} {things}. "
                f"How many {things} are left?",
                boxes * each - fewer,
            ),
            (
                f"A shop had {start} {things}. It sold {fewer} {things} and then received {more} new {things}. "
                f"How many {things} does the shop have now?",
                start - fewer + more,
            ),
        ]
    )


def sums() -> list[dict[str, str]]:
    """Single additions that even a very small model gets right, for checking that a pipeline runs."""
    return [
        {"question": f"Ava has {a} apples and Ben has {b} apples. How many do they have in all?", "answer": str(a + b)}
        for a in range(2, 10)
        for b in range(2, 10)
    ]
