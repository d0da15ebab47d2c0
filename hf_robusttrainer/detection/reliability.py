"""Estimates of each label source's accuracy and of the agreement between sources."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .consensus import get_all_annotations
from .estimates import NORMAL_QUANTILE, estimate_noise_rate
from .label_model import LabelModel
from .sources import SourceAnnotations, count_pair_agreement

# The standard deviation of the estimated accuracy of a large source that overlaps with no other.
MODEL_ERROR_STD = 0.08
# Errors that all sources share are invisible. The interval allows this many for each visible error.
SHARED_ERROR_RATIO = 0.6


class SourceReliability(NamedTuple):
    """One entry for each source. The dataset's own label column comes first, if it has labels.

    Args:
        names (`tuple[str, ...]`): The name of each source.
        annotation_count (`numpy.ndarray`): The number of label positions that it annotates.
        accuracy (`numpy.ndarray`): The expected fraction of its annotations that are correct. For regression,
            the fraction of the labels' variance that they explain.
        accuracy_low (`numpy.ndarray`): The lower end of a 90% interval of `accuracy`.
        accuracy_high (`numpy.ndarray`): The upper end.
        class_accuracy (`numpy.ndarray`): Of shape `(sources, classes)`: the accuracy of the annotations that name each
            class, or NaN for a class that the source never names.
        agreement (`numpy.ndarray`): The fraction of its comparisons with another source in which the labels are equal,
            or NaN if it overlaps with none.
        is_reliable (`numpy.ndarray`): False for a source that is not distinguishable from chance.
    """

    names: tuple[str, ...]
    annotation_count: np.ndarray
    accuracy: np.ndarray
    accuracy_low: np.ndarray
    accuracy_high: np.ndarray
    class_accuracy: np.ndarray
    agreement: np.ndarray
    is_reliable: np.ndarray


def _compute_correct_probabilities(model: LabelModel, annotations: SourceAnnotations) -> Tensor:
    """Return the posterior probability that each annotation is correct. `annotations.indices` must be sorted."""
    labels, indices = model.labels, annotations.indices
    correct = torch.zeros(len(indices), device=indices.device)
    for positions, probabilities in model.iterate_probabilities((indices // labels.columns).unique_consecutive()):
        start, stop = torch.searchsorted(indices, torch.stack([positions[0], positions[-1] + 1])).tolist()
        chunk_indices = torch.searchsorted(positions, indices[start:stop])
        correct[start:stop] = probabilities[chunk_indices, annotations.labels[start:stop]]
    return (annotations.labels == labels.given[indices]).float().where(labels.verified[indices], correct)


def _compute_mean_by_group(values: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """An empty group's mean is NaN."""
    with np.errstate(invalid="ignore"):
        return np.bincount(groups, values, group_count) / np.bincount(groups, minlength=group_count)


def _compute_agreement(annotations: SourceAnnotations) -> np.ndarray:
    pairs, source_count = count_pair_agreement(annotations), len(annotations.names)
    source_ids = np.concatenate([pairs.first_ids, pairs.second_ids])
    agreement = _compute_mean_by_group(np.tile(pairs.agreement_counts, 2), source_ids, source_count)
    return agreement / _compute_mean_by_group(np.tile(pairs.overlap_counts, 2), source_ids, source_count)


def estimate_source_reliability(model: LabelModel) -> SourceReliability:
    """Estimate each source's accuracy as the mean posterior probability of its labels.

    The interval's variance is the binomial one plus `MODEL_ERROR_STD**2 / (1 + m)**2`, where `m` is the mean number of
    other annotations on the source's positions, not counting rules, up to 2. The lower end also allows for
    shared errors. For the original labels, the noise estimate from sampled checks takes precedence.

    Args:
        model (`LabelModel`): The fitted label model.

    Returns:
        `SourceReliability`: One entry for each source.

    Example:

    ```python
    reliability = estimate_source_reliability(report.label_model)
    dict(zip(reliability.names, reliability.accuracy))
    ```
    """
    labels = model.labels
    if model.numeric_consensus is not None:
        annotations, correct = model.numeric_consensus.annotations, model.numeric_consensus.explained_variance
    else:
        annotations = get_all_annotations(labels)
        correct = _compute_correct_probabilities(model, annotations)
    source_count, num_classes = len(annotations.names), labels.num_classes
    source_ids, indices = annotations.source_ids.cpu().numpy(), annotations.indices.cpu().numpy()
    counts = np.bincount(source_ids, minlength=source_count)
    accuracy = _compute_mean_by_group(correct.cpu().numpy(), source_ids, source_count).clip(0, 1)

    is_evidence = np.ones(len(indices))
    if model.consensus is not None:
        is_evidence[model.consensus.source_model.is_rule.cpu().numpy()[source_ids]] = 0
    other_counts = np.bincount(indices, is_evidence)[indices] - is_evidence
    other_count = _compute_mean_by_group(other_counts, source_ids, source_count)
    smoothed = (accuracy * counts + 1) / (counts + 2)
    variance = smoothed * (1 - smoothed) / counts.clip(min=1) + (MODEL_ERROR_STD / (1 + other_count.clip(max=2))) ** 2
    margin = NORMAL_QUANTILE * np.sqrt(variance)
    low = (accuracy - margin - SHARED_ERROR_RATIO * accuracy * (1 - accuracy)).clip(0, 1)
    high = (accuracy + margin).clip(0, 1)

    if model.numeric_consensus is not None:
        class_accuracy = np.full((source_count, labels.columns), np.nan)
    else:
        class_ids, is_named = annotations.labels.cpu().numpy(), np.ones(len(indices), bool)
        if labels.columns > 1:
            # In a multi-label task each column is a class, which the label 1 names.
            class_ids, is_named, num_classes = indices % labels.columns, class_ids == 1, labels.columns
        groups = (source_ids * num_classes + class_ids)[is_named]
        class_accuracy = _compute_mean_by_group(correct.cpu().numpy()[is_named], groups, source_count * num_classes)
        class_accuracy = class_accuracy.reshape(source_count, num_classes)
        if estimate := estimate_noise_rate(model):
            accuracy[0], low[0], high[0] = 1 - estimate.rate, 1 - estimate.high, 1 - estimate.low

    consensus = model.consensus or model.numeric_consensus
    is_reliable = np.ones(source_count, bool) if consensus is None else consensus.is_reliable.cpu().numpy()
    columns = (
        annotations.names,
        counts,
        accuracy,
        low,
        high,
        class_accuracy,
        _compute_agreement(annotations),
        is_reliable,
    )
    first_id = 0 if counts[0] else 1
    return SourceReliability._make(column[first_id:] for column in columns)


def is_source_reliable(model: LabelModel, source_name: str) -> bool:
    """Return `SourceReliability.is_reliable` of one source without a pass over all rows, or True if it is unknown."""
    sources, consensus = model.labels.sources, model.consensus or model.numeric_consensus
    if sources is None or consensus is None or source_name not in sources.names:
        return True
    return bool(consensus.is_reliable[1 + sources.names.index(source_name)])
