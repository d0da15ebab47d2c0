"""The out-of-fold signals of `method="auto"`: linear probes on the model's features and on TF-IDF."""

import logging
from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import one_hot

from ..numerics import allocate_array, identity
from .embedding import Embedder
from .groups import group_duplicates, split_large_groups
from .interface import DetectionData, SignalScores
from .labels import LabelSet, NumericLabelSet
from .outlier_noise import QuantileBins
from .probes import FeatureProbe, InteractionProbe, TokenProbe, assign_folds
from .tfidf import TfidfEncoder

logger = logging.getLogger(f"transformers.{__name__}")

MAX_CANDIDATES = 20
# The limit on tokens times classes for the token probe.
MAX_TOKEN_PROBE_COST = 50_000_000
# The size of the interaction probe grows with the square of the number of classes.
MAX_INTERACTION_CLASSES = 8


def get_original_classes(labels: LabelSet) -> Tensor:
    """Return the sorted ids of the classes that have rows before any review. Other classes take no part."""
    return labels.original[labels.labelled_indices].unique()


def compute_score_scale(scores: Tensor, dim: int) -> Tensor:
    """Return the root mean variance of `scores` along `dim`."""
    return scores.var(dim).mean().sqrt().clamp(min=1e-4)


def gather_candidates(scores: Tensor, candidates: Tensor) -> Tensor:
    """Gather `candidates` along the last axis. The last candidate gets the mean score of all remaining classes."""
    gathered = scores.gather(-1, candidates.expand(*scores.shape[:-1], -1))
    if (remaining_count := scores.shape[-1] - gathered.shape[-1] + 1) > 1:
        gathered[..., -1] = (scores.sum(-1) - gathered[..., :-1].sum(-1)) / remaining_count
    return gathered


def standardize_columns(scores: Tensor, indices: Tensor) -> Tensor:
    """Standardize `scores` of shape `(predictors, rows, columns)` with the statistics of the rows `indices`."""
    reference = scores[:, indices]
    return (scores - reference.mean(1, keepdim=True)) / reference.std(1, keepdim=True, correction=0).clamp(min=1e-6)


class _ProbeEnsemble:
    """The probes and embedders of one dataset, fitted on `labels.sample`.

    Args:
        targets (`Tensor`): One row for each index of the sample.
        weights (`Tensor`): The weight of each of those rows, which is 0 for an unlabelled one.
        classes (`Tensor`): Rows of the sample count as duplicates only within one class.
    """

    def __init__(self, data: DetectionData, labels: LabelSet, targets: Tensor, weights: Tensor, classes: Tensor):
        self.data, self.labels, sample = data, labels, labels.sample
        self.features = data.read_features(sample, identity)
        tokens = None if data.tokens is None else data.tokens[sample.cpu().numpy()]
        group_ids = None if data.group_ids is None else data.group_ids[sample.cpu().numpy()]
        if labels.examples is None:
            groups = group_duplicates(classes, self.features, tokens, group_ids)
        else:
            groups = split_large_groups(
                labels.examples[sample] if group_ids is None else torch.from_numpy(group_ids).to(sample)
            )
        singletons = torch.arange(len(labels.given), device=sample.device) + len(sample)
        self.groups = singletons.index_copy_(0, sample, groups)

        if tokens is not None and tokens.nnz * labels.num_classes > MAX_TOKEN_PROBE_COST:
            logger.info("The token probe is skipped: tokens times classes exceeds its limit.")
            tokens = None
        self.encoder = None if tokens is None else TfidfEncoder(tokens)
        self.views: list[Tensor | csr_array] = [self.features]
        if self.encoder and tokens is not None:
            self.views.append(self.encoder.transform(tokens))
        self.embedders = [Embedder(view) for view in self.views]
        width = sum(embedder.axes.shape[1] for embedder in self.embedders)
        self.embedding = torch.from_numpy(allocate_array((len(labels.given), width), np.int8)).to(sample.device)

        self.is_fitted = weights > 0
        self.targets = targets[self.is_fitted]
        self.probes: list[FeatureProbe | TokenProbe] = []
        self.interaction_probe: InteractionProbe | None = None
        if self.is_fitted.any():
            self._fit_probes(weights[self.is_fitted, None] / weights[self.is_fitted].mean(), groups[self.is_fitted])

    def _fit_probes(self, weights: Tensor, groups: Tensor) -> None:
        labels, targets = self.labels, self.targets - (weights * self.targets).mean(0)
        self.probes.append(FeatureProbe(self.features[self.is_fitted], targets, weights, groups))
        if self.encoder is None:
            return
        tfidf = self.views[1][self.is_fitted.cpu().numpy()]
        folds = assign_folds(tfidf, groups)
        self.probes.append(TokenProbe(tfidf, targets, weights, folds))
        has_one_class_per_text = labels.flat.examples is None
        if has_one_class_per_text and targets.shape[1] <= MAX_INTERACTION_CLASSES:
            predictions = torch.stack([probe.out_of_fold for probe in self.probes]).sum(0).argmax(1)
            self.interaction_probe = InteractionProbe(tfidf, predictions, targets, weights, folds)

    @property
    def out_of_fold(self) -> list[Tensor]:
        return [probe.out_of_fold for probe in (*self.probes, self.interaction_probe) if probe]

    def compute_covariance(self) -> Tensor:
        """Return each probe's out-of-fold covariance with each target column. Without signal it is negative."""
        centered = self.targets - self.targets.mean(0)
        return torch.stack([(scores * centered).mean(0) for scores in self.out_of_fold])

    def _score_view(self, view_index: int, view: Tensor | csr_array) -> Tensor:
        """Return the view's embedding, followed by the predictions of its probe."""
        predictions = [probe.predict(view) for probe in self.probes[view_index : view_index + 1]]
        return torch.cat([self.embedders[view_index](view).to(self.features), *predictions], dim=1)

    def iterate_scores(self) -> Iterator[tuple[Tensor, list[Tensor]]]:
        """Yield chunks of row indices with the scores of each probe, and fill `embedding`."""
        widths = [embedder.axes.shape[1] for embedder in self.embedders]
        for indices in (self.labels.sample, *self.labels.chunks_outside_sample):
            is_sample, tfidf = indices is self.labels.sample, self.views[-1]
            if is_sample:
                results = [self._score_view(0, self.features)]
            else:
                results = [self.data.read_features(indices, lambda features: self._score_view(0, features))]
            if self.encoder and self.data.tokens is not None:
                tfidf = tfidf if is_sample else self.encoder.transform(self.data.tokens[indices.cpu().numpy()])
                results.append(self._score_view(1, tfidf))
            embeddings = [result[:, :width] for result, width in zip(results, widths, strict=True)]
            self.embedding[indices] = torch.cat(embeddings, dim=1).to(self.embedding)
            scores = [result[:, width:] for result, width in zip(results, widths, strict=True)]
            if self.interaction_probe:
                scores.append(self.interaction_probe.predict(tfidf, torch.stack(scores).sum(0).argmax(1)))
            for probe_scores, out_of_fold in zip(scores, self.out_of_fold if is_sample else [], strict=False):
                probe_scores[self.is_fitted] = out_of_fold
            yield indices, scores


class ClassProbeSignal:
    """Out-of-fold scores of each row's candidate classes. With fewer than two classes, `scores` has no predictors."""

    def compute_scores(self, data: DetectionData, labels: LabelSet) -> SignalScores:
        classes, device, row_count = get_original_classes(labels), labels.given.device, len(labels.given)
        ranks = torch.searchsorted(classes, labels.original)
        sample_ranks = ranks[labels.sample]
        class_counts = ranks[labels.labelled_indices].bincount(minlength=1)
        # Square-root balancing: full balancing would amplify the wrong labels that collect in rare classes.
        weights = labels.sample_weights / class_counts[sample_ranks].clamp(min=1).sqrt()
        weights = weights * labels.is_labelled[labels.sample] * (len(classes) > 1)
        targets = one_hot(sample_ranks, max(1, len(classes))).float()
        ensemble = _ProbeEnsemble(data, labels, targets, weights, sample_ranks)

        candidates = torch.zeros(row_count, min(len(classes), MAX_CANDIDATES), dtype=torch.long, device=device)
        scores = torch.zeros(len(ensemble.out_of_fold), *candidates.shape, device=device)
        if not ensemble.probes:
            list(ensemble.iterate_scores())
            return SignalScores(scores, candidates, ensemble.embedding, ensemble.groups)
        scales = torch.stack([compute_score_scale(out_of_fold, dim=1) for out_of_fold in ensemble.out_of_fold])
        factors = (ensemble.compute_covariance().sum(1) > 0) / scales
        for indices, probe_scores in ensemble.iterate_scores():
            standardized = torch.stack(probe_scores) * factors[:, None, None]
            priorities = standardized.sum(0).scatter_(1, ranks[indices, None], torch.inf)
            best_ranks = priorities.topk(candidates.shape[1]).indices
            candidates[indices], scores[:, indices] = classes[best_ranks], gather_candidates(standardized, best_ranks)
        return SignalScores(scores, candidates, ensemble.embedding, ensemble.groups)


class OutputProbeSignal:
    """Out-of-fold scores of each model output, standardized, for binary targets and for numbers."""

    def compute_scores(self, data: DetectionData, labels: LabelSet) -> SignalScores:
        if isinstance(labels, NumericLabelSet):
            targets = QuantileBins(labels.original_numbers).standardize(labels.original_numbers)[labels.sample]
        else:
            targets = labels.original.float().where(labels.original >= 0, torch.nan)[labels.sample]
        targets = targets.where(~targets.isnan(), targets.nanmean(0).nan_to_num())
        weights = labels.sample_weights * labels.is_labelled[labels.sample]
        ensemble = _ProbeEnsemble(data, labels, targets, weights, torch.zeros_like(labels.sample))
        scores = targets.new_zeros(len(ensemble.probes), *labels.given.shape)
        for indices, probe_scores in ensemble.iterate_scores():
            if ensemble.probes:
                scores[:, indices] = torch.stack(probe_scores)
        if ensemble.probes:
            scores = standardize_columns(scores, labels.sample) * (ensemble.compute_covariance() > 0)[:, None]
        return SignalScores(scores, None, ensemble.embedding, ensemble.groups)
