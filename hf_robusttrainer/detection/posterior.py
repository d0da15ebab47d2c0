"""The results of detection: the outputs of a detector, and the posterior that training and the report read."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .labels import UNLABELLED, LabelSet

# The weight of a position that a label source annotates, relative to one whose target is only predicted from those.
ANNOTATED_WEIGHT = 4.0


@dataclass(frozen=True)
class LabelPosterior:
    """The posterior of each label position's true class, reduced to two classes.

    Args:
        score (`Tensor`): The probability that the given label is wrong. It is 0 where there is no given label.
        flagged (`Tensor`): Whether the label is reported as likely wrong.
        alternative (`Tensor`): The most probable class other than the given label, or without one, other than `target`.
        target (`Tensor`): The class to train on, or `UNLABELLED`. For regression with label sources it has a float
            dtype and holds the consensus value, or NaN.
        weight (`Tensor`): The training weight of `target`, from 0 to 1.
        second_weight (`Tensor`): The training weight of the second class of the soft target.
    """

    score: Tensor
    flagged: Tensor
    alternative: Tensor
    target: Tensor
    weight: Tensor
    second_weight: Tensor

    @classmethod
    def from_scores(
        cls, score: Tensor, alternative: Tensor, alternative_fraction: Tensor, labels: LabelSet
    ) -> "LabelPosterior":
        """Build soft targets from the error probability `score` and the fraction of it that `alternative` receives."""
        label_weight, alternative_weight = 1 - score, score * alternative_fraction
        posterior = cls(
            score=score,
            flagged=score > 0.5,
            alternative=alternative,
            target=alternative.where(alternative_weight > label_weight, labels.given),
            weight=label_weight.maximum(alternative_weight),
            second_weight=label_weight.minimum(alternative_weight),
        )
        return posterior.keep_verified_rows(labels)

    @classmethod
    def from_given_labels(cls, labels: LabelSet) -> "LabelPosterior":
        zeros = torch.zeros_like(labels.given, dtype=torch.float32)
        return cls(zeros, zeros.bool(), labels.given, labels.given, (labels.given != UNLABELLED).float(), zeros)

    def get_soft_targets(self, labels: LabelSet, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the two targets of `rows` and their weights, each stacked along a new first dimension."""
        given, target = labels.given[rows], self.target[rows]
        weights = torch.stack([self.weight[rows], self.second_weight[rows]])
        if target.is_floating_point():
            return target.nan_to_num().expand_as(weights), weights
        second_class = self.alternative[rows].where((target == given) | (given == UNLABELLED), given)
        return labels.as_targets(torch.stack([target, second_class]), rows), weights

    def keep_verified_rows(self, labels: LabelSet) -> "LabelPosterior":
        """Reset verified and unlabelled positions to their given labels."""
        return self.keep_given_labels(labels.verified | (labels.given == UNLABELLED), labels)

    def keep_given_labels(self, is_trusted: Tensor, labels: LabelSet) -> "LabelPosterior":
        """Reset the positions of the mask `is_trusted` to their given labels."""
        trusted = LabelPosterior.from_given_labels(labels)
        if self.target.is_floating_point():
            assert labels.values is not None
            trusted = replace(trusted, target=labels.values)
        return self.replace_where(is_trusted, trusted)

    def replace_where(self, mask: Tensor, other: "LabelPosterior") -> "LabelPosterior":
        """Take the positions of `mask` from `other`."""
        return LabelPosterior(**{name: tensor.where(mask, getattr(self, name)) for name, tensor in vars(other).items()})

    def exclude_positions(self, is_excluded: Tensor) -> "LabelPosterior":
        """Set the weights to 0 where the mask `is_excluded` is true. It may omit trailing dimensions."""
        trailing_shape = (1,) * (self.weight.ndim - is_excluded.ndim)
        is_included = ~is_excluded.view(is_excluded.shape + trailing_shape)
        return replace(self, weight=self.weight * is_included, second_weight=self.second_weight * is_included)

    def upweight_annotated_positions(self, labels: LabelSet) -> "LabelPosterior":
        """With label sources, scale annotated and verified positions by `ANNOTATED_WEIGHT`. The mean factor is 1."""
        if labels.sources is None:
            return self
        is_annotated = labels.flat.verified.index_fill(0, labels.sources.indices, True).view_as(self.weight)
        factors = torch.ones_like(self.weight).masked_fill(is_annotated, ANNOTATED_WEIGHT)
        factors /= factors.mean()
        return replace(self, weight=self.weight * factors, second_weight=self.second_weight * factors)

    def reshape_like(self, labels: LabelSet) -> "LabelPosterior":
        return LabelPosterior(**{name: tensor.view_as(labels.given) for name, tensor in vars(self).items()})


@dataclass(frozen=True)
class DetectorOutputs:
    """What the original labels and the inputs say about each label position, before any check or label source.

    Args:
        error_probability (`Tensor`): The probability that the original label is wrong.
        alternative (`Tensor`): The most probable other class.
        alternative_fraction (`Tensor`): The fraction of `error_probability` that `alternative` receives.
        candidates (`Tensor`): The classes that the probes find most probable, of shape `(positions, candidates)`.
        out_of_fold (`Tensor`): The probes' out-of-fold log-probabilities of `candidates`.
        embedding (`Tensor`): Principal components of the inputs as int8, with one row for each feature vector.
    """

    error_probability: Tensor
    alternative: Tensor
    alternative_fraction: Tensor
    candidates: Tensor
    out_of_fold: Tensor
    embedding: Tensor
