"""Recognizing a label source that is only a worse model of the inputs than the probes, such as an old classifier."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, one_hot

from .cross_fitting import CrossFittedClassifier, get_positions
from .labels import LabelSet

MIN_Z_SCORE = 3
# Below this correlation given the inputs, a source says nothing about the original labels that the inputs do not.
MIN_PARTIAL_CORRELATION = 0.1


def _compute_unexplained_variance(indicators: Tensor, probabilities: Tensor) -> Tensor:
    return (indicators - probabilities).square().sum() / (indicators - indicators.mean(0)).square().sum()


def is_input_function(
    embedding: Tensor, labels: LabelSet, positions: Tensor, votes: Tensor, probe_probabilities: Tensor
) -> bool:
    """Test a source that EM ranks above the original labels, which it does whenever `p(y | x)` can reproduce it.

    The source must meet three conditions:

    1. It predicts the original labels significantly worse than the probes do (McNemar's test).
    2. Given the inputs, it is uncorrelated with the original labels.
    3. The inputs explain more of its variance than of theirs. Otherwise the original labels are the function.

    Args:
        embedding (`Tensor`): `DetectorOutputs.embedding`.
        labels (`LabelSet`): The flat labels.
        positions (`Tensor`): The sorted label positions that have both a vote and an original label.
        votes (`Tensor`): The source's class at each of them.
        probe_probabilities (`Tensor`): The probes' out-of-fold class probabilities at each of them.
    """
    originals = labels.original[positions]
    gains = (probe_probabilities.argmax(1) == originals).float() - (votes == originals).float()
    if gains.sum() <= MIN_Z_SCORE * gains.norm():
        return False

    vote_indicators, original_indicators = (one_hot(value, labels.num_classes).float() for value in (votes, originals))
    rows = (positions // labels.columns).unique()
    is_annotated = torch.isin(get_positions(rows, labels), positions)
    targets = vote_indicators.new_zeros(len(is_annotated), labels.num_classes)
    targets[is_annotated] = vote_indicators
    vote_probabilities = CrossFittedClassifier(embedding, labels, rows).fit_targets(targets).exp()[is_annotated]

    pairs = ((vote_indicators, vote_probabilities), (original_indicators, probe_probabilities))
    vote_residuals, original_residuals = ((indicators - predicted).flatten() for indicators, predicted in pairs)
    vote_variance, original_variance = (_compute_unexplained_variance(*pair) for pair in pairs)
    partial_correlation = cosine_similarity(vote_residuals, original_residuals, dim=0)
    return bool(partial_correlation < MIN_PARTIAL_CORRELATION and vote_variance < original_variance)
