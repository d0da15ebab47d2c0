"""Sampling of the examples to check with known probabilities, and inference from the sampled checks."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..numerics import sum_by_class
from .labels import LabelSet

MIN_SAMPLED_EXAMPLES = 20
# This fraction of the sampling distribution is uniform, because systematic label noise has low scores.
UNIFORM_FRACTION = 0.6
MIN_VARIANCE = 1e-3
# The ends of a 90% interval, and the median.
QUANTILES = (0.05, 0.5, 0.95)
MAX_SHIFT, SHIFT_GRID_SIZE = 15, 1501


def sample_rows(scores: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Order all rows by weighted sampling without replacement (Efraimidis and Spirakis, 2006).

    The weights mix a uniform distribution with one proportional to the standard deviation `sqrt(score * (1 - score))`.

    Args:
        scores (`numpy.ndarray`): Each row's label error probability.
        seed (`int`): Seeds the order.

    Returns:
        `tuple`: The row indices in sampling order, and each row's probability in a single draw, indexed like `scores`.
    """
    deviations = np.sqrt(scores * (1 - scores) + MIN_VARIANCE)
    probabilities = UNIFORM_FRACTION / max(1, len(scores)) + (1 - UNIFORM_FRACTION) * deviations / deviations.sum()
    random_keys = np.random.default_rng(seed).exponential(size=len(scores)) / probabilities
    return random_keys.argsort(), probabilities


def estimate_shift_quantiles(
    error_log_odds: Tensor, positions: Tensor, labels: LabelSet, prior_mean: Tensor | None = None
) -> Tensor:
    """Return the posterior `QUANTILES` of `shift` in `P(label is wrong) = sigmoid(error_log_odds + shift)`.

    The likelihood of the sampled checks has inverse-probability weights, rescaled to the effective sample size. The
    prior is Jeffreys's, so only checks narrow the interval, however confident `error_log_odds` is.

    Args:
        error_log_odds (`Tensor`): For each of `positions`, without its own check.
        positions (`Tensor`): The label positions of sampled checks.
        labels (`LabelSet`): The flat labels.
        prior_mean (`Tensor`, *optional*): If given, the prior is `Normal(prior_mean, 1)`.
    """
    weights = 1 / labels.sampling_probabilities[positions]
    is_wrong = (labels.given != labels.original)[positions].float()
    scores = error_log_odds.sigmoid()
    variances = scores * (1 - scores) + MIN_VARIANCE
    # The positions of one example are sampled together, so the variance is cluster-robust.
    residuals = sum_by_class(weights * (is_wrong - scores), labels.get_example_ranks(positions), len(positions))
    total_variance = (weights.square() @ variances).maximum(residuals.square().sum())
    weights = weights * (weights @ variances) / total_variance

    shifts = torch.linspace(-MAX_SHIFT, MAX_SHIFT, SHIFT_GRID_SIZE, device=positions.device)
    shifted = error_log_odds + shifts[:, None]
    if prior_mean is None:
        fisher_information = (shifted.sigmoid() * (-shifted).sigmoid()) @ weights
        log_prior = fisher_information.log() / 2
    else:
        log_prior = -(shifts - prior_mean).square() / 2
    posterior = (logsigmoid((2 * is_wrong - 1) * shifted) @ weights + log_prior).softmax(0)
    quantiles = shifts.new_tensor(QUANTILES)
    # If no check found an error, the interval includes a rate of 0.
    quantiles[0] *= is_wrong.amax()
    return shifts[torch.searchsorted(posterior.cumsum(0), quantiles)]
