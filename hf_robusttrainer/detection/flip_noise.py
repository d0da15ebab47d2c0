"""A noise model for binary targets, fitted to the noisy labels by maximum a posteriori estimation.

    p(label = 1 | x) = q (1 - missing) + (1 - q) spurious,    q = sigmoid(sum_s w_s score_s(x) + b)

This is positive-unlabelled learning (Elkan and Noto, 2008) with a second rate for spurious positives. Scores have the
shape `(predictors, rows, columns)`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..numerics import minimize
from .class_noise import ITERATIONS, PRIOR_LOG_ODDS, PRIOR_STD, compute_noise_penalty, compute_prior_penalty

# Negative labels are subsampled to about this number for the fit.
MAX_NEGATIVES = 40_000
# The prior standard deviation of a column's deviation from the shared parameter.
COLUMN_STD = 0.3


@dataclass
class FlipNoiseModel:
    """
    Args:
        slopes (`Tensor`): `w`, for each predictor and column.
        bias (`Tensor`): `b`, for each column.
        flip_rates (`Tensor`): Of shape `(2, columns)`: `missing`, then `spurious`.
    """

    slopes: Tensor
    bias: Tensor
    flip_rates: Tensor

    @classmethod
    def fit(cls, scores: Tensor, labels: Tensor, flip_rates: Tensor | None = None) -> "FlipNoiseModel":
        """Fit to `labels` of 0, 1 or -100. If `flip_rates` are given, they stay fixed."""
        predictor_count, row_count, column_count = scores.shape
        stride = 1 + int((labels == 0).sum()) // MAX_NEGATIVES
        is_subsampled = (torch.arange(row_count, device=labels.device) % stride == 0)[:, None]
        rows, columns = ((labels == 1) | ((labels == 0) & is_subsampled)).nonzero().T
        scores, is_positive = scores[:, rows, columns], labels[rows, columns] == 1
        weights = torch.where(is_positive, 1.0, float(stride))
        class_prior = ((labels == 1).sum(0) + 0.5) / ((labels >= 0).sum(0) + 1)
        shared_slope, column_slope = (
            scores.new_zeros(predictor_count, 1),
            scores.new_zeros(predictor_count, column_count),
        )
        shared_rate, column_rate = scores.new_zeros(2, 1), scores.new_zeros(2, column_count)
        shift = scores.new_zeros(column_count)
        parameters = [shared_slope, column_slope, shift, shared_rate, column_rate]
        # These upper bounds keep most of a class's positive labels right, which makes the model identifiable.
        max_rates = torch.stack([torch.full_like(class_prior, 0.8), class_prior])

        def build_model() -> "FlipNoiseModel":
            rates = (PRIOR_LOG_ODDS + PRIOR_STD * shared_rate + COLUMN_STD * column_rate).sigmoid() * max_rates
            slopes = (shared_slope + COLUMN_STD * column_slope).exp()
            return cls(slopes, class_prior.logit() + PRIOR_STD * shift, rates if flip_rates is None else flip_rates)

        def compute_loss() -> Tensor:
            model = build_model()
            logits = (model.slopes.index_select(1, columns) * scores).sum(0) + model.bias.index_select(0, columns)
            missing, spurious = model.flip_rates.index_select(1, columns)
            positive = logits.sigmoid() * (1 - missing - spurious) + spurious
            log_likelihood = weights @ positive.where(is_positive, 1 - positive).clamp(min=1e-9).log()
            noise_rate = (model.flip_rates[0] @ class_prior + model.flip_rates[1].sum()) / class_prior.sum() / 2
            penalty = compute_noise_penalty(noise_rate, int(is_positive.sum())) + compute_prior_penalty(*parameters)
            return (penalty - log_likelihood) / row_count

        minimize(compute_loss, parameters, ITERATIONS)
        return build_model()

    def compute_log_odds(self, scores: Tensor) -> Tensor:
        """Return `logit(q)`, which does not depend on the row's label."""
        return (self.slopes[:, None] * scores).sum(0) + self.bias

    def compute_error_probability(self, scores: Tensor, labels: Tensor) -> Tensor:
        (missing, spurious), log_odds = self.flip_rates, self.compute_log_odds(scores)
        if_negative = log_odds + (missing / (1 - spurious)).log()
        if_positive = (spurious / (1 - missing)).log() - log_odds
        return if_positive.where(labels == 1, if_negative).sigmoid()
