"""95% intervals. The unit is always the problem, so more samples of each do not make one falsely narrow."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

_Z = 1.959963984540054
_RESAMPLES = 4000
_BLOCK = 50  # resamples at a time, so that their weights stay in the processor's cache


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def columns(self, name: str) -> dict[str, float]:
        """As CSV files and W&B name them."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def wilson(share: float, count: int) -> tuple[float, float]:
    """Takes a mean over samples as the share, for which it errs on the wide side."""
    centre = share + _Z**2 / (2 * count)
    margin = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    scale = 1 + _Z**2 / count
    return max(0.0, min(share, (centre - margin) / scale)), min(1.0, max(share, (centre + margin) / scale))


def paired_bootstrap(
    first: ArrayLike, second: ArrayLike, statistic: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Estimate:
    """The percentile interval of `statistic` of the two means, resampling pairs. Seeded, so tables are stable."""
    [estimate] = bootstrap([first, second], lambda first, second: [statistic(first, second)])
    return estimate


def bootstrap(columns: Sequence[ArrayLike], statistics: Callable[..., list[np.ndarray]]) -> list[Estimate]:
    """Several statistics of the columns' means, from one resampling of their rows."""
    values = np.array(columns, dtype=float)
    count = values.shape[1]
    means = np.concatenate([block @ values.T for block in _draws(count)]) / count
    lows, highs = np.quantile(statistics(*means.T), [0.025, 0.975], axis=1).tolist()
    return list(map(Estimate, map(float, statistics(*values.mean(axis=1))), lows, highs))


@lru_cache(maxsize=8)
def _draws(count: int) -> np.ndarray:
    """How often each resample holds each row. All arms on a test set share these."""
    rng, draws = np.random.default_rng(0), np.empty((_RESAMPLES, count), np.uint8)
    for draw in draws:
        draw[:] = np.bincount(rng.integers(count, size=count), minlength=count)
    return draws.reshape(-1, _BLOCK, count)
