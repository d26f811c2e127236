"""Statistics over seeds, and over tasks as in Agarwal et al. (arXiv 2108.13264)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.9
RESAMPLES = 2000

Scores = Sequence[Sequence[float]]
"""For each task, one score per seed."""


class Summary(NamedTuple):
    """The mean over seeds. With one seed the standard error is NaN."""

    seeds: int
    mean: float
    sem: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Summary":
        sem = np.std(values, ddof=1) / len(values) ** 0.5 if len(values) > 1 else np.nan
        return cls(len(values), float(np.mean(values)), float(sem))

    def text(self, digits: int = 0) -> str:
        error = f" ± {self.sem:.{digits}f}" if self.seeds > 1 else ""
        return f"{self.mean:.{digits}f}{error} (n={self.seeds})"


def half_widths(summaries: Sequence[Summary]) -> np.ndarray:
    """Half the width of each mean's 90% Student-t interval."""
    seeds, _, sem = np.array(summaries).T
    return stats.t.ppf((1 + CONFIDENCE) / 2, seeds - 1) * sem


class Estimate(NamedTuple):
    """A statistic and its 90% interval, which is NaN unless every task has two seeds."""

    value: float
    low: float
    high: float

    def text(self, digits: int = 0) -> str:
        interval = "" if np.isnan(self.low) else f" [{self.low:.{digits}f}, {self.high:.{digits}f}]"
        return f"{self.value:.{digits}f}{interval}"


def interquartile_mean(scores: Scores) -> Estimate:
    """The mean of the middle half of all the runs. Tasks weigh the same, whatever their seeds."""
    weights = np.concatenate([np.full(len(task), 1 / len(task) / len(scores)) for task in scores])
    # Whole runs are cut, as by scipy.stats.trim_mean, which this equals when the seeds are even.
    cut = len(weights) // 4 / len(weights)

    def statistic(*tasks: np.ndarray, axis: int = -1) -> Any:
        values = np.concatenate(tasks, -1)
        order = values.argsort(-1)
        above = weights[order].cumsum(-1)
        kept = above.clip(cut, 1 - cut) - (above - weights[order]).clip(cut, 1 - cut)
        return np.average(np.take_along_axis(values, order, -1), -1, kept)

    return _stratified_bootstrap(statistic, scores)


def probability_of_improvement(scores: Scores, others: Scores) -> Estimate:
    """How often a run beats one of the others on the same task. A tie counts half."""

    def statistic(*tasks: np.ndarray, axis: int = -1) -> Any:
        pairs = zip(tasks[: len(scores)], tasks[len(scores) :], strict=True)
        signs = [np.sign(a[..., :, None] - b[..., None, :]).mean((-2, -1)) for a, b in pairs]
        return (np.mean(signs, 0) + 1) / 2

    return _stratified_bootstrap(statistic, [*scores, *others])


def _stratified_bootstrap(statistic: Callable[..., Any], scores: Scores) -> Estimate:
    samples = [np.asarray(task, float) for task in scores]
    value = float(statistic(*samples))
    if min(map(len, samples)) < 2:
        return Estimate(value, np.nan, np.nan)
    # SciPy resamples each of several samples on its own: the seeds within each task.
    interval = stats.bootstrap(
        samples,
        statistic,
        n_resamples=RESAMPLES,
        batch=200,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=0,
    ).confidence_interval
    return Estimate(value, float(interval.low), float(interval.high))
