import random
import re
from decimal import Decimal

import pytest

from tts.text.perturb import perturb


def outcomes(step):
    return {perturb(step, random.Random(seed)) for seed in range(200)}


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("x = 10.", [f"x = {n}." for n in (7, 8, 9, 11, 12, 13)]),
        ("1", ["0", "2", "3", "4"]),
        ("0.50", ["1.50", "2.50", "3.50"]),
        ("p = .5", ["p = 1.5", "p = 2.5", "p = 3.5"]),
        ("$1,000", ["$997", "$998", "$999", "$1,001", "$1,002", "$1,003"]),
        ("2{,}500", [f"2{{,}}{n}" for n in (497, 498, 499, 501, 502, 503)]),
        ("১০টি", [f"{n}টি" for n in ("৭", "৮", "৯", "১১", "১২", "১৩")]),
        ("０.５", ["１.５", "２.５", "３.５"]),
        ("007", ["004", "005", "006", "008", "009", "010"]),
        ("Step 3: add 0", [f"Step 3: add {n}" for n in (1, 2, 3)]),
        ("  2. **Add 0**", [f"  2. **Add {n}**" for n in (1, 2, 3)]),
        ("0.\n", ["1.\n", "2.\n", "3.\n"]),
    ],
)
def test_every_possible_perturbation(step, expected):
    assert outcomes(step) == set(expected)


@pytest.mark.parametrize("step", ["Let me think.", "### Step 2: Add", "1. Add them.", "(2) Halve it.", "Case 1: odd"])
def test_a_step_without_a_quantity_is_dropped(step):
    assert outcomes(step) == {""}


def test_every_number_moves_by_one_to_three_and_nothing_else_changes():
    number = re.compile(r"\d+(?:\.\d+)?")
    for seed in range(500):
        rng = random.Random(seed)
        step = "So " + " + ".join(f"{rng.random() * 10 ** rng.randrange(5):.{rng.randrange(3)}f}" for _ in range(5))
        changed = perturb(step, rng)
        assert number.sub("#", changed) == number.sub("#", step)
        for before, after in zip(number.findall(step), number.findall(changed), strict=True):
            assert abs(Decimal(after) - Decimal(before)) in (1, 2, 3)


def test_a_number_of_5000_digits_is_perturbed_exactly():
    assert outcomes("5" * 5000) == {"5" * 4999 + digit for digit in "234678"}
