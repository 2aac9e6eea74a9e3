"""95% intervals. The unit is always the problem, so more samples of each do not make one falsely narrow."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

_Z = NormalDist().inv_cdf(0.975)
_STEPS = 1_000_000  # an interval's ends are found to one part in this many
_RESAMPLES = 4000
_DISAGREEMENT = 0.135  # the share of problems that only one of two arms gets right, as assumed for planning


@dataclass(frozen=True)
class Estimate:
    """A figure and its interval."""

    value: float
    low: float
    high: float

    def columns(self, name: str) -> dict[str, float]:
        """The three numbers, as CSV files and W&B name them."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def wilson(share: float, count: int) -> Estimate:
    """Wilson's interval for a share. For a mean over several samples of each problem, it errs on the wide side."""
    centre = share + _Z**2 / (2 * count)
    margin = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    scale = 1 + _Z**2 / count
    low, high = (centre - margin) / scale, (centre + margin) / scale
    return Estimate(share, max(0.0, min(share, low)), min(1.0, max(share, high)))


def paired_difference(differences: ArrayLike, comparisons: int = 1) -> Estimate:
    """The mean of each problem's difference in accuracy, with a score interval that is corrected for continuity.

    With one sample of each problem this is Tango's interval. `comparisons` widens it, by Bonferroni's rule, for an
    arm that was picked from so many on these same problems.
    """
    values, z = np.asarray(differences, dtype=float), NormalDist().inv_cdf(1 - 0.025 / comparisons)
    return Estimate(float(values.mean()), _lowest_mean(values, z), -_lowest_mean(-values, z))


def ratio(numerators: np.ndarray, denominators: np.ndarray) -> Estimate:
    """The ratio of two paired totals, with Student's interval from a jackknife of its logarithm."""
    from scipy.special import stdtrit  # slow to import

    count, above, below = len(numerators), max(numerators.sum(), 1.0), max(denominators.sum(), 1.0)
    value = float(above / below)
    if count < 2:
        return Estimate(value, 0.0, math.inf)
    without_one = np.log(np.maximum(above - numerators, 1.0) / np.maximum(below - denominators, 1.0))
    factor = math.exp(stdtrit(count - 1, 0.975) * math.sqrt((count - 1) * without_one.var()))
    return Estimate(value, value / factor, value * factor)


def resolution(problems: int) -> float:
    """About how far a paired interval reaches to each side on so many problems: 0.04 on 300."""
    return _Z * math.sqrt(_DISAGREEMENT / problems)


def problems_to_resolve(difference: float) -> int:
    """About how many problems make a paired interval reach only `difference` to each side: 1,300 for 0.02."""
    return rounded_up((resolution(1) / difference) ** 2)


def rounded_up(count: float) -> int:
    """A count, rounded up to two significant digits."""
    unit = 10 ** max(0, len(str(int(count))) - 2)
    return int(math.ceil(count / unit) * unit)


def bootstrap_ratio(numerators: ArrayLike, denominators: ArrayLike) -> Estimate:
    """The ratio of two paired means, with a percentile interval. It is seeded, so tables are stable."""
    rng, pairs = np.random.default_rng(0), np.array([numerators, denominators], dtype=float).T
    means = np.array([rng.choice(pairs, len(pairs)).mean(axis=0) for _ in range(_RESAMPLES)])
    low, high = np.quantile(np.divide(*means.T), [0.025, 0.975]).tolist()
    return Estimate(float(np.divide(*pairs.mean(axis=0))), low, high)


def _lowest_mean(differences: np.ndarray, z: float) -> float:
    """The lowest true mean that a score test does not reject, for values between -1 and 1.

    The test takes its variance from the likeliest distribution with that mean, which may put weight on a loss of -1
    that no problem showed. That variance is `gap / multiplier`, with the Lagrange multiplier of empirical likelihood.
    So the test passes if the multiplier is below the one at which the statistic equals z.
    """
    values, counts = np.unique(differences, return_counts=True)
    count, observed = len(differences), float(differences.mean())

    def plausible(step: int) -> bool:
        mean = step / _STEPS
        gap = observed - mean
        if (corrected := gap - 0.5 / count) <= 0:
            return True
        critical = z**2 * gap / (count * corrected**2)
        return critical * (1 + mean) >= 1 or counts @ ((values - mean) / (1 + critical * (values - mean))) < 0

    return (bisect_left(range(-_STEPS, _STEPS), True, key=plausible) - _STEPS) / _STEPS
