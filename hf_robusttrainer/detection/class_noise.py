"""A class-conditional noise model, fitted to the noisy labels by maximum a posteriori estimation.

    p(label = j | x) = sum_k p(true = k | x) T[k, j],    p(true = k | x) = softmax_k(sum_s w_s score_s(x, k) + b_k)

`T` is the transition matrix (Patrini et al., 2017). Where the scores are confident and the labels still disagree, only
an off-diagonal `T` explains the likelihood.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, smooth_l1_loss

from ..numerics import minimize

# The Gaussian prior on the log odds of a label error.
PRIOR_LOG_ODDS, PRIOR_STD = -2.0, 2.0
# The log likelihood per row that a class-specific noise rate must gain, since probe errors also differ by class.
ASYMMETRY_PENALTY = 0.003
# Both penalties fade out below this entropy of `p(true | x)`, as a fraction of that of the class prior.
MIN_OVERLAP = 0.05
ITERATIONS = 60


def compute_noise_penalty(noise_rate: Tensor, row_count: int) -> Tensor:
    """Return the log likelihood that `noise_rate` must gain. Like a gain by chance, it grows with `sqrt(row_count)`."""
    return 0.5 * math.sqrt(row_count + 1000) * noise_rate


def compute_prior_penalty(*parameters: Tensor) -> Tensor:
    """Return the negative log density of standard normal priors, up to a constant."""
    return torch.stack([parameter.square().sum() for parameter in parameters]).sum() / 2


def _lookup(table: Tensor, indices: Tensor) -> Tensor:
    # The backward pass of `index_select` is several times faster than that of `table[indices]`.
    return table.flatten().index_select(0, indices.flatten()).view_as(indices)


@dataclass(frozen=True)
class CandidateScores:
    """Scores with the rows on the last axis, where reductions over a few candidates are fastest.

    Args:
        scores (`Tensor`): Of shape `(predictors, candidates, rows)`.
        candidates (`Tensor`): Class indices of shape `(candidates, rows)`. The first is the row's label.
    """

    scores: Tensor
    candidates: Tensor

    def select_rows(self, indices: Tensor) -> "CandidateScores":
        return CandidateScores(self.scores[..., indices], self.candidates[:, indices])


@dataclass
class ClassNoiseModel:
    """
    Args:
        class_counts (`Tensor`): The number of labels of each class.
        log_weights (`Tensor`): `log w`, for each predictor.
        bias (`Tensor`): `b` minus the log of `class_counts`.
        log_transition (`Tensor`): `log T`.
    """

    class_counts: Tensor
    log_weights: Tensor
    bias: Tensor
    log_transition: Tensor

    @classmethod
    def fit(cls, class_counts: Tensor, sample: CandidateScores, weights: Tensor) -> "ClassNoiseModel":
        """Fit all parameters to `sample`, whose rows have `weights` with a mean of 1.

        Weak scores without noise and strong scores with noise are separate optima, so each gets an initialization.
        """
        fits = []
        for log_weight in (0.0, 2.0):
            log_weights = weights.new_full((len(sample.scores),), log_weight)
            model = cls(class_counts, log_weights, torch.zeros_like(class_counts), weights.new_zeros(()))
            fits.append((model._fit_all_parameters(sample, weights), model))
        return min(fits, key=lambda fit: fit[0])[1]

    def _fit_all_parameters(self, sample: CandidateScores, weights: Tensor) -> float:
        class_count, row_count = len(self.class_counts), len(weights)
        class_prior = self.class_counts / self.class_counts.sum()
        prior_entropy = -class_prior @ class_prior.log()
        level, by_class, by_pair = (weights.new_zeros(shape) for shape in ((), class_count, (class_count, class_count)))
        is_diagonal = torch.eye(class_count, dtype=torch.bool, device=weights.device)
        parameters = [self.bias, level, by_class, by_pair]

        def compute_loss() -> Tensor:
            log_odds = (PRIOR_LOG_ODDS + PRIOR_STD * level + by_class)[:, None]
            log_errors = logsigmoid(log_odds) + (PRIOR_STD * by_pair).masked_fill(is_diagonal, -1e4).log_softmax(1)
            self.log_transition = logsigmoid(-log_odds).where(is_diagonal, log_errors)
            log_prior = self.compute_log_prior(sample)
            # Class overlap can pass for noise. Where the scores form separate clusters, there is none to guard against.
            overlap = (-(log_prior.exp() * log_prior).sum(0) @ weights / row_count / prior_entropy / MIN_OVERLAP).tanh()
            asymmetry = smooth_l1_loss(by_class, torch.zeros_like(by_class), reduction="none", beta=0.05)
            penalties = ASYMMETRY_PENALTY * row_count * asymmetry
            penalties = overlap * (penalties + compute_noise_penalty(log_odds[:, 0].sigmoid(), row_count))
            log_likelihood = weights @ (log_prior + self._lookup_transition(sample)).logsumexp(0)
            return (
                compute_prior_penalty(self.log_weights - 1, *parameters) + class_prior @ penalties - log_likelihood
            ) / row_count

        minimize(compute_loss, [self.log_weights, *parameters], ITERATIONS)
        return float(compute_loss())

    def calibrate(self, sample: CandidateScores, weights: Tensor) -> None:
        """Fit `log_weights` and `bias`, and keep the transition matrix."""

        def compute_loss() -> Tensor:
            log_likelihood = weights @ self.compute_log_joint(sample).logsumexp(0)
            return (compute_prior_penalty(self.log_weights - 1, self.bias) - log_likelihood) / len(weights)

        minimize(compute_loss, [self.log_weights, self.bias], ITERATIONS)

    def count_merged_classes(self, rows: CandidateScores) -> int:
        """Return the number of classes that the last candidate stands for."""
        return len(self.class_counts) - len(rows.candidates) + 1

    def compute_log_prior(self, rows: CandidateScores) -> Tensor:
        """Return `log p(true | x)` for each candidate."""
        class_bias = self.class_counts.clamp(min=1e-9).log() + self.bias
        bias = _lookup(class_bias, rows.candidates)
        if (merged_count := self.count_merged_classes(rows)) > 1:
            merged_bias = class_bias.logsumexp(0) + math.log(merged_count / len(class_bias))
            bias = torch.cat([bias[:-1], merged_bias.expand_as(bias[:1])])
        return ((self.log_weights.exp()[:, None, None] * rows.scores).sum(0) + bias).log_softmax(0)

    def compute_log_joint(self, rows: CandidateScores) -> Tensor:
        """Return `log p(true, label | x)` for each candidate."""
        return self.compute_log_prior(rows) + self._lookup_transition(rows)

    def _lookup_transition(self, rows: CandidateScores) -> Tensor:
        return _lookup(self.log_transition, rows.candidates * len(self.class_counts) + rows.candidates[0])
