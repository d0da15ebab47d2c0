"""The likelihood of the label sources' annotations, given the true class."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from ..numerics import sum_by_class
from .sources import SourceAnnotations

# The weight of each Dirichlet prior, in annotations.
PRIOR_COUNT = 10
# The chance-corrected accuracy (Cohen's kappa) that is expected of a source before any evidence.
PRIOR_KAPPA = 0.5
# No annotation and no source is taken to be more certain than this.
MIN_ERROR = 1e-3


class SourceModel:
    """Dawid and Skene's (1979) model, with a hierarchical prior, abstentions and correlated sources.

    An annotation with the label `v` from the source `s` adds `w * log(P(y | s, v) / P(y | s))` to the log-probability
    of the class `y`.

    - `P(y | s, v)` has a Dirichlet prior centered on `kappa_s * [y == v] + (1 - kappa_s) * P(y | s)`, so a source with
      few annotations for each class is described by its `kappa_s` alone, and one at chance level contributes nothing.
    - `P(y | s)` is the class distribution of the positions that `s` annotates, so it does not matter how those were
      selected. A *rule* is a source that names one class only. Its abstentions are its other answer, so its `P(y | s)`
      includes the positions on which it abstains. Rules are functions of the inputs and would confirm each other, so
      both distributions are fitted only on positions with an annotation from a source that is not a rule.
    - The weight `w` is `1 / sum_t correlation(s, t)`, over the sources `t` that give the position the same label
      (Kish's design effect), so `n` copies of a source count once.

    Args:
        annotations (`SourceAnnotations`): All annotations, including the original labels.
        num_classes (`int`): The number of classes.
        position_count (`int`): The number of label positions.
    """

    def __init__(self, annotations: SourceAnnotations, num_classes: int, position_count: int) -> None:
        self.num_classes, self.source_count = num_classes, len(annotations.names)
        # A key is a pair of a source and a label that occurs.
        self.keys = (annotations.source_ids * num_classes + annotations.labels).unique()
        self.key_sources = self.keys // num_classes
        self.key_labels = one_hot(self.keys % num_classes, num_classes).float()
        self.is_rule = self.key_sources.bincount(minlength=self.source_count) == 1
        self.prior_kappa = PRIOR_KAPPA * self._compute_specificity(annotations, position_count)
        self.kappa = self.prior_kappa
        self.correlation = csr_array((self.source_count, self.source_count), dtype=np.float32)

    def _compute_specificity(self, annotations: SourceAnnotations, position_count: int) -> Tensor:
        """Return the factor of each source's prior kappa, which is below 1 only for a broad rule.

        A rule that covers more positions than an average class has is imprecise, unless its class is a frequent one.
        The evidence for that is a lower coverage of the positions that another source assigns to another class.
        """
        indices, source_ids = annotations.indices, annotations.source_ids
        coverage = source_ids.bincount(minlength=self.source_count) / position_count
        max_precision = (1 - coverage) / (self.num_classes * coverage)

        vote_ids, position_counts = self._get_vote_ids(annotations), indices.bincount()
        is_unanimous = vote_ids.bincount()[vote_ids] == position_counts[indices]
        unanimous_counts = sum_by_class(is_unanimous / position_counts[indices], annotations.labels, self.num_classes)
        other_class_counts = (position_counts > 0).sum() - unanimous_counts[annotations.labels]
        other_coverage = sum_by_class(~is_unanimous / other_class_counts.clamp(min=1), source_ids, self.source_count)
        exclusivity = (1 - other_coverage / coverage).clamp(min=0)
        return max_precision.maximum(exclusivity.square()).clamp(max=1).where(self.is_rule, 1)

    def _find_keys(self, annotations: SourceAnnotations) -> Tensor:
        return torch.searchsorted(self.keys, annotations.source_ids * self.num_classes + annotations.labels)

    def _build_incidence(self, annotations: SourceAnnotations, keys: Tensor, values: Tensor) -> csr_array:
        """Return the sparse matrix with each annotation's value in the row of its key and the column of its source."""
        coordinates = (keys.cpu().numpy(), annotations.source_ids.cpu().numpy())
        return csr_array((values.cpu().numpy(), coordinates), shape=(int(keys.max()) + 1, self.source_count))

    def _get_vote_ids(self, annotations: SourceAnnotations) -> Tensor:
        """Return an id that the annotations with the same position and the same label share."""
        return (annotations.indices * self.num_classes + annotations.labels).unique(return_inverse=True)[1]

    def fit_correlation(self, annotations: SourceAnnotations, vote_fractions: Tensor) -> None:
        """Estimate Pearson's correlation of each pair's errors, where a joint error is the same wrong label.

        An annotation's error probability is the fraction of its position's votes that differ from it.
        """
        errors = (1 - vote_fractions[annotations.indices, annotations.labels]).clamp(min=MIN_ERROR)
        ones, vote_ids = torch.ones_like(errors), self._get_vote_ids(annotations)
        is_annotated = self._build_incidence(annotations, annotations.indices, ones)
        vote_errors = self._build_incidence(annotations, vote_ids, errors)
        joint = (vote_errors.T @ self._build_incidence(annotations, vote_ids, ones)).tocoo()
        is_pair = joint.row != joint.col
        if not is_pair.any():
            return
        pair = (joint.row[is_pair].astype(np.int64), joint.col[is_pair].astype(np.int64))
        overlap = (is_annotated.T @ is_annotated)[pair]
        overlap_errors = self._build_incidence(annotations, annotations.indices, errors).T @ is_annotated

        # Each of the two sources has errors on the overlap, or on all positions if the other is a rule.
        is_rule, total_errors = self.is_rule.cpu().numpy(), vote_errors.sum(0)
        first, second = pair
        counts = is_annotated.sum(0)
        overlap = np.where(is_rule[second], counts[first], np.where(is_rule[first], counts[second], overlap))
        overlap = np.where(is_rule[first] & is_rule[second], len(vote_fractions), overlap)
        first_errors = np.where(is_rule[second], total_errors[first], overlap_errors[first, second])
        second_errors = np.where(is_rule[first], total_errors[second], overlap_errors[second, first])

        covariance = joint.data[is_pair] - first_errors * second_errors / overlap
        variances = first_errors * (1 - first_errors / overlap) * second_errors * (1 - second_errors / overlap)
        correlation = (covariance / np.sqrt(variances)).clip(0, 1) * overlap / (overlap + PRIOR_COUNT)
        self.correlation = csr_array((correlation.astype(np.float32), pair), shape=self.correlation.shape)
        self.correlation.eliminate_zeros()

    def compute_weights(self, annotations: SourceAnnotations) -> Tensor:
        """Return the weight `w` of each annotation."""
        vote_ids = self._get_vote_ids(annotations)
        votes = self._build_incidence(annotations, vote_ids, torch.ones(len(vote_ids)))
        duplicates = self.correlation[annotations.source_ids.cpu().numpy()].multiply(votes[vote_ids.cpu().numpy()])
        return 1 / (1 + torch.from_numpy(duplicates.sum(1)).to(self.kappa))

    def _get_fitted_probabilities(self, annotations: SourceAnnotations, probabilities: Tensor) -> Tensor:
        """Return what each annotation adds to the counts: its position's class probabilities, or zeros."""
        return probabilities[annotations.indices] * self.annotation_mask[:, None]

    def update(self, annotations: SourceAnnotations, probabilities: Tensor) -> None:
        """The M-step. `annotations.indices` index `probabilities`."""
        is_independent = torch.zeros_like(probabilities[:, 0], dtype=torch.bool)
        is_independent[annotations.indices[~self.is_rule[annotations.source_ids]]] = True
        self.annotation_mask = is_independent[annotations.indices]
        fitted_probabilities = self._get_fitted_probabilities(annotations, probabilities)
        key_counts = sum_by_class(fitted_probabilities, self._find_keys(annotations), len(self.keys))
        source_counts = sum_by_class(key_counts, self.key_sources, self.source_count)
        source_counts[self.is_rule] = is_independent.float() @ probabilities
        self.source_counts = source_counts + PRIOR_COUNT * normalize(probabilities.sum(0) + 1, p=1, dim=0)

        class_prior, key_totals = normalize(self.source_counts, p=1)[self.key_sources], key_counts.sum(1)
        correct = (key_counts * self.key_labels).sum(1)
        by_chance = key_totals * (class_prior * self.key_labels).sum(1)
        excess = sum_by_class(correct - by_chance, self.key_sources, self.source_count)
        max_excess = sum_by_class(key_totals - by_chance, self.key_sources, self.source_count)
        kappa = (excess + PRIOR_COUNT * self.prior_kappa) / (max_excess + PRIOR_COUNT)
        self.kappa = kappa.clamp(MIN_ERROR, 1 - MIN_ERROR)
        self.key_prior = PRIOR_COUNT * class_prior.lerp(self.key_labels, self.kappa[self.key_sources, None])
        self.key_counts = key_counts

    def compute_log_ratios(self, annotations: SourceAnnotations, probabilities: Tensor | None = None) -> Tensor:
        """Return `log(P(y | s, v) / P(y | s))` of each annotation, up to a constant.

        Pass the arguments of `update` to leave each annotation out of its own counts (collapsed variational Bayes;
        Asuncion et al., 2009). Otherwise a source with few annotations would confirm itself.
        """
        keys = self._find_keys(annotations)
        key_counts, source_counts = self.key_counts[keys], self.source_counts[annotations.source_ids]
        if probabilities is not None:
            own_counts = self._get_fitted_probabilities(annotations, probabilities)
            key_counts = (key_counts - own_counts).clamp(min=0)
            source_counts = source_counts - own_counts
        return ((key_counts + self.key_prior[keys]) / source_counts).log()

    def compute_relative_kappa(self, annotations: SourceAnnotations, position_count: int) -> Tensor:
        """Return each annotation's `kappa_s` over the largest one at its position."""
        kappa = self.kappa[annotations.source_ids]
        max_kappa = kappa.new_zeros(position_count).scatter_reduce(0, annotations.indices, kappa, "amax")
        return kappa / max_kappa[annotations.indices]
