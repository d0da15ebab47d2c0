"""Confidence intervals, significance and calibration."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.stats import binomtest, bootstrap

from .weighted import single_label_scores

RESAMPLE_COUNT = 1000
PERMUTATION_COUNT = 200
SIGNIFICANCE_LEVEL = 0.05

ScoreFunction = Callable[..., dict[str, float]]


def compute_proportion_interval(count: int, total: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for `count / total`."""
    interval = binomtest(count, total).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)


def compute_calibration(confidence: np.ndarray, is_correct: np.ndarray) -> tuple[pd.DataFrame, float]:
    """Bin the predictions by tenths of confidence.

    Returns:
        The `rows`, mean `confidence` and `accuracy` of each bin, and the expected calibration error,
        `sum(rows * |confidence - accuracy|) / sum(rows)` (Guo et al. 2017).
    """
    lower_edges = np.minimum(confidence * 10 // 1, 9) / 10
    predictions = pd.DataFrame({"from": lower_edges, "confidence": confidence, "is_correct": is_correct})
    bins = predictions.groupby("from").agg(
        rows=("is_correct", "size"), confidence=("confidence", "mean"), accuracy=("is_correct", "mean")
    )
    error = np.average((bins["confidence"] - bins["accuracy"]).abs(), weights=bins["rows"])
    return bins.reset_index(), float(error)


def compare_predictions(
    ours: np.ndarray,
    other: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    compute_scores: ScoreFunction = single_label_scores,
) -> pd.DataFrame:
    """Compare two models with a paired percentile bootstrap.

    It resamples whole `groups`, since the duplicates of an example are not independent evidence.

    Returns:
        `pandas.DataFrame`: For each metric, `ours`, `other`, their `difference`, and its 95% interval from `low` to
        `high`. The interval is NaN if there is only one group.
    """
    distinct_groups, group_indices = np.unique(groups, return_inverse=True)
    group_count = len(distinct_groups)

    def compute_differences(sampled_groups: np.ndarray) -> list[float]:
        weights = np.bincount(sampled_groups, minlength=group_count)[group_indices]
        our_scores, other_scores = compute_scores(ours, labels, weights), compute_scores(other, labels, weights)
        return [our_scores[name] - other_scores[name] for name in our_scores]

    table = pd.DataFrame({"ours": compute_scores(ours, labels), "other": compute_scores(other, labels)})
    low = high = np.nan
    if group_count > 1:
        low, high = bootstrap(
            (np.arange(group_count),),
            compute_differences,
            n_resamples=RESAMPLE_COUNT,
            vectorized=False,
            method="percentile",
            random_state=0,
        ).confidence_interval
    return table.assign(difference=table["ours"] - table["other"], low=low, high=high)


def is_better_than_chance(predictions: np.ndarray, compute_score: Callable[[np.ndarray], float]) -> bool:
    """Test, by permutation, whether `predictions` score higher than the same predictions in a random order."""
    generator = np.random.default_rng(0)
    shuffled_scores = [compute_score(generator.permutation(predictions)) for _ in range(PERMUTATION_COUNT)]
    return bool(compute_score(predictions) > np.quantile(shuffled_scores, 1 - SIGNIFICANCE_LEVEL))
