"""Seeded 95% intervals for means, paired differences and relative changes of scores from 0 to 1.

They come from the Bayesian bootstrap (Rubin, 1981), which resamples with Dirichlet weights, plus half an imagined
sample at each extreme. For right-or-wrong scores that is Jeffreys' interval: unlike the plain percentile bootstrap it
keeps its coverage on few samples, and has a width when every answer is wrong.

Scores are `[N]`, or `[N, T]` for N samples under T templates, with NaN where a template doesn't apply. A sample is
resampled with all its templates, and the statistic is the mean of the templates' means.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

PAPER_SAMPLES, PAPER_REPEATS = 100, 200

_DRAWS = 4000
_WEIGHTS_AT_ONCE = 2**22


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """1 or -1 when the whole interval lies on that side of zero, and else 0."""
        return (self.low > 0) - (self.high < 0)


def _matrix(scores: ArrayLike) -> np.ndarray:
    scores_NT = np.asarray(scores, np.float64)
    if scores_NT.size == 0:
        raise ValueError("An interval needs at least one score.")
    return scores_NT.reshape(len(scores_NT), -1)


def _mean(scores_NT: np.ndarray) -> float:
    return float(np.nanmean(scores_NT, axis=0).mean())


def _resampled_means(scores_NT: np.ndarray, imagined_MT: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each column's mean under each draw of weights, `[D, T]`. Equal rows share a weight, so their order is moot."""
    present_NT = ~np.isnan(scores_NT)
    rows, counts = np.unique(np.hstack([np.nan_to_num(scores_NT), present_NT]), axis=0, return_counts=True)
    rows = np.vstack([rows, np.hstack([imagined_MT, np.ones_like(imagined_MT)])])
    shapes = np.concatenate([counts, np.full(len(imagined_MT), 0.5)])
    step = max(1, _WEIGHTS_AT_ONCE // len(rows))
    sums = [rng.gamma(shapes, size=(min(step, _DRAWS - at), len(rows))) @ rows for at in range(0, _DRAWS, step)]
    totals_DT, weights_DT = np.hsplit(np.vstack(sums), 2)
    return np.asarray(totals_DT / weights_DT)


def _paired_means(
    a_NT: np.ndarray, b_NT: np.ndarray, rng: np.random.Generator, bounded: bool
) -> tuple[np.ndarray, np.ndarray]:
    if len(a_NT) != len(b_NT):
        raise ValueError(f"Paired scores must be of the same samples, but there are {len(a_NT)} and {len(b_NT)}.")
    a_wins_T = np.repeat([1.0, 0.0], [a_NT.shape[1], b_NT.shape[1]])
    imagined_MT = np.stack([a_wins_T, 1 - a_wins_T]) if bounded else np.zeros((0, len(a_wins_T)))
    a_DT, b_DT = np.hsplit(_resampled_means(np.hstack([a_NT, b_NT]), imagined_MT, rng), [a_NT.shape[1]])
    return a_DT.mean(axis=1), b_DT.mean(axis=1)


def _interval(value: float, draws_D: np.ndarray) -> Interval:
    low, high = np.quantile(draws_D, [0.025, 0.975])
    return Interval(value, min(float(low), value), max(float(high), value))


def mean_interval(scores: ArrayLike, *, seed: int = 0, bounded: bool = True) -> Interval:
    """The mean. Pass `bounded=False` for measurements that never come near 0 or 1: no extremes are imagined then.

    >>> mean_interval([0] * 20).high > 0.1
    True
    """
    scores_NT = _matrix(scores)
    imagined_MT = np.outer([0.0, 1.0] if bounded else [], np.ones(scores_NT.shape[1]))
    draws_DT = _resampled_means(scores_NT, imagined_MT, np.random.default_rng(seed))
    return _interval(_mean(scores_NT), draws_DT.mean(axis=1))


def paired_difference(a: ArrayLike, b: ArrayLike, *, seed: int = 0, bounded: bool = True) -> Interval:
    """The mean of `a` less that of `b`, on the same samples in the same order."""
    a_NT, b_NT = _matrix(a), _matrix(b)
    a_D, b_D = _paired_means(a_NT, b_NT, np.random.default_rng(seed), bounded)
    return _interval(_mean(a_NT) - _mean(b_NT), a_D - b_D)


def relative_change(
    tasks: Sequence[tuple[ArrayLike, ArrayLike]], *, seed: int = 0, bounded: bool = True
) -> Interval | None:
    """`changed / baseline - 1` for the paired scores `(changed, baseline)` of one task or several.

    Each side is first averaged over the tasks, so that one task with a baseline near zero can't swamp the rest.
    None when the baseline is zero.
    """
    pairs, rng = [(_matrix(a), _matrix(b)) for a, b in tasks], np.random.default_rng(seed)
    changed, baseline = (sum(map(_mean, side)) for side in zip(*pairs, strict=True))
    if baseline == 0:
        return None
    changed_D, baseline_D = np.sum([_paired_means(a, b, rng, bounded) for a, b in pairs], axis=0)
    return _interval(changed / baseline - 1, changed_D / baseline_D - 1)


def paper_interval(scores: ArrayLike, *, seed: int = 0) -> Interval:
    """The mean, give or take the standard deviation of 200 means of 100 samples drawn with replacement.

    The paper doesn't say what its ± is, but its ±5 around 50 is that deviation. It ignores how many samples there are.
    """
    scores_NT = _matrix(scores)
    scores_N = np.sort(np.nanmean(scores_NT, axis=1))
    spread = float(np.random.default_rng(seed).choice(scores_N, (PAPER_REPEATS, PAPER_SAMPLES)).mean(axis=1).std())
    mean = _mean(scores_NT)
    return Interval(mean, mean - spread, mean + spread)
