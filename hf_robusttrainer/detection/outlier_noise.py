"""A noise model for numbers, fitted to the noisy labels by maximum a posteriori estimation.

    p(y | x) = (1 - rate) inlier(y | mean(x)) + rate outlier(y),    mean(x) = sum_s w_s score_s(x) + b

Both densities are histograms over quantile bins with free bin weights, so a skewed or discrete scale is not mistaken
for noise. Scores have the shape `(predictors, rows, columns)`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..numerics import minimize
from .class_noise import ITERATIONS, PRIOR_LOG_ODDS, PRIOR_STD, compute_noise_penalty, compute_prior_penalty
from .labels import CHUNK_SIZE

BIN_COUNT, MAX_FITTED_LABELS = 24, 8000
# Standardized numbers are clipped here, so that a few extreme values do not dominate a fit.
MAX_STANDARD_SCORE = 5.0
# The log likelihood that each outlier must gain, since the inlier density never fits exactly.
OUTLIER_PENALTY = 0.02


class QuantileBins:
    """`BIN_COUNT` bins of equal counts for each column of `numbers`, in which NaN marks a missing label."""

    def __init__(self, numbers: Tensor) -> None:
        self.is_known = numbers.isfinite()
        columns = numbers.where(self.is_known, torch.inf).T.contiguous()
        ordered, sizes = columns.sort().values, self.is_known.sum(0).clamp(min=1)[:, None]
        self.indices = (torch.searchsorted(ordered, columns) * BIN_COUNT // sizes).clamp(max=BIN_COUNT - 1).T
        counts = sizes.new_zeros(len(columns), BIN_COUNT).scatter_add_(1, self.indices.T, self.is_known.T.long())
        self.log_fractions = (counts / sizes).log().clamp(min=-1e4)
        self.medians = ordered.gather(1, (counts.cumsum(1) - (counts + 1) // 2).minimum(sizes - 1)).nan_to_num(0, 0, 0)
        low, self.center, high = ordered.gather(1, sizes * sizes.new_tensor([1, 5, 9]) // 10).nan_to_num(0, 0, 0).T
        deviations = (numbers - self.center).where(self.is_known, 0).square().mean(0).sqrt()
        # For a normal distribution, the 10th and 90th percentiles are about 2.5 standard deviations apart.
        self.scale = ((high - low) / 2.5).where(high > low, deviations.clamp(min=1e-12))

    def standardize(self, numbers: Tensor) -> Tensor:
        return ((numbers - self.center) / self.scale).clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)


@dataclass
class OutlierNoiseModel:
    """
    Args:
        bins (`QuantileBins`): Of the labels.
        slopes (`Tensor`): `w`, for each predictor and column.
        shape (`Tensor`): Of shape `(4, columns)`: `b`, the log precision, the log tail weight and the outlier log odds.
        bin_weights (`Tensor`): Of shape `(2, columns, BIN_COUNT)`: log weights of the inlier and the outlier density.
    """

    bins: QuantileBins
    slopes: Tensor
    shape: Tensor
    bin_weights: Tensor

    @classmethod
    def fit(cls, bins: QuantileBins, indices: Tensor, scores: Tensor) -> "OutlierNoiseModel":
        predictor_count, _, column_count = scores.shape
        indices = indices[:: 1 + len(indices) // max(1000, MAX_FITTED_LABELS // column_count)]
        shapes = (predictor_count, column_count), (4, column_count), (2, column_count, BIN_COUNT)
        parameters = [scores.new_zeros(shape) for shape in shapes]
        model = cls(bins, *parameters)

        def compute_loss() -> Tensor:
            log_likelihood = torch.logaddexp(*model._compute_log_joint(scores, indices))
            rate = model.rates.sum()
            penalty = compute_noise_penalty(rate, len(indices)) + OUTLIER_PENALTY * len(indices) * rate
            penalty = penalty + compute_prior_penalty(*parameters)
            return (penalty - log_likelihood.where(bins.is_known[indices], 0).sum()) / len(indices)

        minimize(compute_loss, parameters, ITERATIONS)
        return model

    @property
    def rates(self) -> Tensor:
        """The outlier rate of each column, below one half."""
        return (PRIOR_LOG_ODDS + PRIOR_STD * self.shape[3]).sigmoid() / 2

    def _compute_log_inlier_density(self, scores: Tensor) -> Tensor:
        """The residuals follow a hyperbolic distribution, which lies between a normal and a Laplace distribution."""
        means = (self.slopes[:, None] * scores).sum(0) + self.shape[0]
        residuals = (self.bins.standardize(self.bins.medians.T).T - means[..., None]) * self.shape[1, :, None].exp()
        tails = 3 * self.shape[2, :, None].exp()
        log_kernel = -tails * (1 + residuals.square() / tails).sqrt()
        return (self.bins.log_fractions + self.bin_weights[0] + log_kernel).log_softmax(2)

    def _compute_log_joint(self, scores: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        label_bins = self.bins.indices[indices]
        inlier = self._compute_log_inlier_density(scores[:, indices]).gather(2, label_bins[..., None])[..., 0]
        outlier = (self.bins.log_fractions + self.bin_weights[1]).log_softmax(1).T.gather(0, label_bins)
        return inlier + (-self.rates).log1p(), outlier + self.rates.log()

    def predict(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log odds that each label is an outlier, and the expected value of an inlier."""
        log_odds, expected = [], []
        for indices in torch.arange(scores.shape[1], device=scores.device).split(CHUNK_SIZE):
            inlier, outlier = self._compute_log_joint(scores, indices)
            log_odds.append(outlier - inlier)
            expected.append((self._compute_log_inlier_density(scores[:, indices]).exp() * self.bins.medians).sum(2))
        return torch.cat(log_odds), torch.cat(expected)
