"""Metrics with example weights, for the bootstrap.

They equal scikit-learn's, whose input validation would take most of the time of a thousand resamples.
"""

import numpy as np


def _compute_macro_f1(true_positives: np.ndarray, support: np.ndarray, predicted: np.ndarray) -> float:
    """The mean of `F1 = 2 TP / (support + predicted)` over the classes that have examples."""
    is_present = support > 0
    if not is_present.any():
        return 0.0
    return float(np.mean(2 * true_positives[is_present] / (support + predicted)[is_present]))


def single_label_scores(
    predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, float]:
    """Compute `accuracy` and `macro_f1` from class ids."""
    class_count = max(predictions.max(), labels.max()) + 1
    weights = np.ones(len(labels)) if weights is None else weights
    true_positives = np.bincount(labels, weights * (predictions == labels), class_count)
    support = np.bincount(labels, weights, class_count)
    predicted = np.bincount(predictions, weights, class_count)
    return {
        "accuracy": float(true_positives.sum() / support.sum()),
        "macro_f1": _compute_macro_f1(true_positives, support, predicted),
    }


def multi_label_scores(
    predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, float]:
    """Compute `macro_f1` and `micro_f1` from multi-hot arrays."""
    weights = np.ones(len(labels)) if weights is None else weights
    true_positives, support, predicted = weights @ (predictions * labels), weights @ labels, weights @ predictions
    micro_f1 = 2 * true_positives.sum() / (support + predicted).sum() if support.any() else 0
    return {"macro_f1": _compute_macro_f1(true_positives, support, predicted), "micro_f1": float(micro_f1)}


def regression_scores(
    predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, float]:
    """Compute `rmse`, `mae` and Pearson's `correlation`, which is 0 if either side is constant."""
    errors = predictions.astype(float) - labels
    covariance = np.cov(predictions, labels, aweights=weights, ddof=0)
    scale = np.sqrt(covariance[0, 0] * covariance[1, 1])
    has_variance = np.ptp(predictions) > 0 and scale > 0
    return {
        "rmse": float(np.sqrt(np.average(errors**2, weights=weights))),
        "mae": float(np.average(np.abs(errors), weights=weights)),
        "correlation": float(covariance[0, 1] / scale) if has_variance else 0.0,
    }
