"""Estimates from people's checks: the noise rate, the gain of a further check, and a model's true quality."""

from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..numerics import sum_by_class
from .cross_fitting import HALF_VARIANCE_EXAMPLE_COUNT
from .label_model import LabelModel
from .sampling import MIN_SAMPLED_EXAMPLES, QUANTILES, estimate_shift_quantiles

BOOTSTRAP_SAMPLE_COUNT = 400
NORMAL_QUANTILE = NormalDist().inv_cdf(QUANTILES[2])


class Estimate(NamedTuple):
    """A fraction with its 90% interval."""

    rate: float
    low: float
    high: float


def _estimate_overall_shifts(model: LabelModel) -> Tensor | None:
    sampled = model.labels.sampled_indices
    if model.labels.count_examples(sampled) < MIN_SAMPLED_EXAMPLES:
        return None
    return estimate_shift_quantiles(model.error_log_odds[sampled], sampled, model.labels)


def _estimate_error_rate(model: LabelModel, positions: Tensor, shifts: Tensor) -> Estimate:
    """Add the errors that checks found among `positions` to those expected among the rest, under each of `shifts`."""
    labels = model.labels
    found_count = (labels.given != labels.original)[positions].sum()
    unchecked = positions[~labels.verified[positions]]
    scores = (model.error_log_odds[unchecked] + shifts[:, None]).sigmoid()
    low, median, high = scores.sum(1)
    # Even with exact scores, the number of errors has a Bernoulli variance.
    margin = NORMAL_QUANTILE * (scores[1] * (1 - scores[1])).sum().sqrt()
    counts = torch.stack([median, median - (median - low).hypot(margin), median + (high - median).hypot(margin)])
    return Estimate(*((found_count + counts.clamp(0, len(unchecked))) / len(positions)).tolist())


def estimate_noise_rate(model: LabelModel) -> Estimate | None:
    """Estimate the fraction of the original labels that are wrong.

    The model's error probabilities are shifted to match the sampled checks. Label sources only sharpen those
    probabilities: the level and the interval come from people's checks alone.

    Returns:
        `Estimate`, or `None` with fewer than `MIN_SAMPLED_EXAMPLES` sampled checks.
    """
    shifts = _estimate_overall_shifts(model)
    return None if shifts is None else _estimate_error_rate(model, model.has_original_label.nonzero()[:, 0], shifts)


def estimate_class_noise_rates(model: LabelModel, classes: Tensor) -> dict[int, Estimate]:
    """Estimate the noise rate of each class in `classes`, one for each position, that has a sampled check."""
    labels, rates = model.labels, {}
    overall_shifts = _estimate_overall_shifts(model)
    if overall_shifts is None:
        return {}
    for class_id in classes[labels.sampled_indices].unique().tolist():
        sampled = labels.sampled_indices[classes[labels.sampled_indices] == class_id]
        log_odds = model.error_log_odds[sampled]
        # The interval uses the class's own checks. The point estimate is shrunk towards that of all classes.
        low, _, high = estimate_shift_quantiles(log_odds, sampled, labels)
        median = estimate_shift_quantiles(log_odds, sampled, labels, prior_mean=overall_shifts[1])[1]
        shifts = torch.stack([low.minimum(median), median, high.maximum(median)])
        positions = (model.has_original_label & (classes == class_id)).nonzero()[:, 0]
        rates[class_id] = _estimate_error_rate(model, positions, shifts)
    return rates


def estimate_check_gain(model: LabelModel) -> float:
    """Estimate how many other labels one further check corrects.

    If `n` checks correct `G` labels and `G` grows like `sqrt(n)`, the next one corrects `G / (2 n)`. A few checks
    cannot move the model, so the errors that may remain are added to `G`, weighted by the fraction of the prior
    variance that the classifier still withholds. Both terms are totals, which a single check changes little.
    """
    check_count = model.labels.count_examples(model.labels.informative_verified_indices)
    corrected_count = model.count_expected_corrections(model.get_consensus_predictors)
    estimate = estimate_noise_rate(model)
    max_error_count = int(model.has_original_label.sum()) * (1 if estimate is None else estimate.high)
    withheld_fraction = HALF_VARIANCE_EXAMPLE_COUNT / (check_count + HALF_VARIANCE_EXAMPLE_COUNT)
    return (corrected_count + withheld_fraction * max_error_count) / (2 * max(1, check_count))


def estimate_model_quality(model: LabelModel, predictions: Tensor) -> dict[str, Estimate] | None:
    """Estimate the accuracy and macro-F1 of `predictions` against the true classes.

    The label model imputes each true class, and its residuals on the sampled checks correct the totals. This is
    prediction-powered inference (Angelopoulos et al., 2023), with a Bayesian bootstrap for the interval.

    Args:
        model (`LabelModel`): Of single-label examples.
        predictions (`Tensor`): A class id for each example. Examples with a negative one are left out.

    Returns:
        `dict` with the keys `accuracy` and `macro_f1`, or `None` with fewer than `MIN_SAMPLED_EXAMPLES` sampled checks.
    """
    labels, num_classes = model.labels, model.labels.num_classes
    is_scored = (labels.given >= 0) & (predictions >= 0)
    sampled = labels.sampled_indices[is_scored[labels.sampled_indices]]
    if len(sampled) < MIN_SAMPLED_EXAMPLES:
        return None

    def compute_counts(true_classes: Tensor, positions: Tensor) -> Tensor:
        """Return each position's contribution to each class's support and true positives."""
        return torch.stack([true_classes, true_classes * one_hot(predictions[positions], num_classes)], dim=1)

    checked = (is_scored & labels.verified).nonzero()[:, 0]
    totals = compute_counts(one_hot(labels.given[checked], num_classes).float(), checked).sum(0)
    is_imputed = is_scored & ~labels.verified
    for positions, probabilities in model.iterate_probabilities():
        totals += compute_counts(probabilities[is_imputed[positions]], positions[is_imputed[positions]]).sum(0)

    # Row 0 gives the point estimate.
    weights = torch.ones(1 + BOOTSTRAP_SAMPLE_COUNT, len(sampled))
    weights[1:].exponential_(generator=torch.Generator().manual_seed(0))
    weights = weights.to(totals) / labels.sampling_probabilities[sampled]
    weights = is_imputed.sum() * weights / weights.sum(1, keepdim=True)
    residuals = one_hot(labels.given[sampled], num_classes) - model.predict_probabilities(sampled)
    corrections = (weights @ compute_counts(residuals, sampled).flatten(1)).view(-1, 2, num_classes)
    support, true_positives = (totals + corrections).clamp(min=0).unbind(1)

    predicted_counts = sum_by_class(is_scored.float(), predictions.clamp(min=0), num_classes)
    true_positives = true_positives.minimum(predicted_counts).minimum(support)
    is_present = (support[0] >= 0.5) | (predicted_counts > 0)
    metrics = {
        "accuracy": true_positives.sum(1) / is_scored.sum(),
        "macro_f1": (2 * true_positives / (support + predicted_counts).clamp(min=1))[:, is_present].mean(1),
    }
    return {
        name: Estimate(float(values[0]), *values[1:].quantile(values.new_tensor(QUANTILES[::2])).tolist())
        for name, values in metrics.items()
    }
