"""Confidence thresholds above which a single-label model's predictions reach a target precision.

A threshold is the lowest confidence `t` at which the Clopper-Pearson lower bound on the precision,
`Beta(k, n - k + 1).ppf(0.025)` for `k` correct predictions among the `n` with a confidence of `t` or more, reaches the
target. Selective classification uses the same bound (Geifman and El-Yaniv 2017).
"""

import numpy as np
from scipy.stats import beta

# The lower end of a two-sided 95% interval.
LOWER_TAIL = 0.025
# A class is calibrated alone if it has this many times the predictions that a class without errors would need.
POOLING_FACTOR = 3
PROBABILITY_DECIMALS = 4


def compute_confidence(probabilities: np.ndarray) -> np.ndarray:
    """Return the top probability, rounded as it is printed, so that a threshold splits rows where it appears to."""
    return probabilities.max(1).round(PROBABILITY_DECIMALS)


def compute_min_prediction_count(precision: float) -> float:
    """Return how many predictions, all correct, it takes for the bound to reach `precision`."""
    if not 0 < precision < 1:
        return np.inf if precision else 1
    return float(np.ceil(np.log(LOWER_TAIL) / np.log(precision)))


def select_threshold(confidence: np.ndarray, is_correct: np.ndarray, precision: float) -> float | None:
    """Return the lowest threshold whose lower bound reaches `precision`, or `None`."""
    candidates, candidate_indices = np.unique(confidence, return_inverse=True)
    accepted_counts = np.bincount(candidate_indices)[::-1].cumsum()[::-1]
    correct_counts = np.bincount(candidate_indices, is_correct)[::-1].cumsum()[::-1]
    # The bound is NaN where no prediction is correct.
    lower_bounds = beta.ppf(LOWER_TAIL, correct_counts, accepted_counts - correct_counts + 1)
    sufficient = candidates[lower_bounds >= precision]
    return float(sufficient[0]) if len(sufficient) else None


def select_class_thresholds(
    probabilities: np.ndarray, labels: np.ndarray, precision: float
) -> tuple[list[float | None], np.ndarray]:
    """Select a threshold for each predicted class.

    Classes with too few predictions for a bound of their own share one threshold, and the bound holds for them
    together. A frequent class is never pooled, so it cannot hide the errors of rare ones.

    Returns:
        The threshold of each class id, which is `None` if no threshold reaches `precision`, and a mask of the classes
        that were pooled.
    """
    predictions, confidence = probabilities.argmax(1), compute_confidence(probabilities)
    class_count = probabilities.shape[1]
    prediction_counts = np.bincount(predictions, minlength=class_count)
    is_pooled = prediction_counts < POOLING_FACTOR * compute_min_prediction_count(precision)

    def select_among(mask: np.ndarray) -> float | None:
        return select_threshold(confidence[mask], (predictions == labels)[mask], precision)

    pooled_threshold = select_among(is_pooled[predictions])
    thresholds = [
        pooled_threshold if is_pooled[label] else select_among(predictions == label) for label in range(class_count)
    ]
    return thresholds, is_pooled


def is_above_threshold(probabilities: np.ndarray, thresholds: list[float | None]) -> np.ndarray:
    """Return a mask of the predictions whose confidence reaches the threshold of their class."""
    limits = np.array([np.inf if threshold is None else threshold for threshold in thresholds])
    return compute_confidence(probabilities) >= limits[probabilities.argmax(1)]
