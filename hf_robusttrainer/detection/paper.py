"""The detector of `method="paper"`: class prototypes and a Gaussian mixture per class (RobustTrainer, ASE'22, 4.1)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..numerics import sum_by_class
from .clustering import compute_log_density, fit_k_means, fit_mixtures
from .interface import DetectionData, SignalScores
from .labels import LabelSet
from .posterior import LabelPosterior


@dataclass(frozen=True)
class Prototypes:
    """Unit `vectors`, and the class of each in `classes`."""

    vectors: Tensor
    classes: Tensor

    @classmethod
    def fit(cls, points: Tensor, classes: Tensor, k: int) -> "Prototypes":
        """Run k-means with up to `k` centroids within each class."""
        present, sizes = classes.unique(return_counts=True)
        centroids = [fit_k_means(group, k) for group in points[classes.argsort(stable=True)].split(sizes.tolist())]
        counts = present.new_tensor([len(group) for group in centroids])
        return cls(normalize(torch.cat(centroids)), present.repeat_interleave(counts))

    def compute_similarities(self, points: Tensor, num_classes: int) -> Tensor:
        """Equation 2: the mean cosine to each class's prototypes. A class without prototypes gets -1."""
        sizes = self.classes.bincount(minlength=num_classes)
        return (normalize(points) @ sum_by_class(self.vectors, self.classes, num_classes).T / sizes).where(
            sizes > 0, -1
        )


class PrototypeSignal:
    """Scores each row by its similarity to its own class, and to the most similar other class."""

    points: Tensor

    def compute_scores(self, data: DetectionData, labels: LabelSet) -> SignalScores:
        self.points = data.read_features(labels.sample, normalize)
        prototypes = self.fit_prototypes(labels, labels.is_labelled)
        candidates = labels.given.clamp(min=0)[:, None].repeat(1, 2)
        scores = self.points.new_empty(candidates.shape)

        def compute_similarities(features: Tensor) -> Tensor:
            return prototypes.compute_similarities(features, labels.num_classes)

        def store(indices: Tensor, similarities: Tensor) -> None:
            candidates[indices, 1] = similarities.scatter(1, candidates[indices, :1], -torch.inf).argmax(1)
            scores[indices] = similarities.gather(1, candidates[indices])

        store(labels.sample, compute_similarities(self.points))
        for indices in labels.chunks_outside_sample:
            store(indices, data.read_features(indices, compute_similarities))
        return SignalScores(scores[None], candidates)

    def fit_prototypes(self, labels: LabelSet, mask: Tensor) -> Prototypes:
        """Fit to the rows of the latest `compute_scores` where `mask` is true, with the paper's `k`."""
        k = max(1, math.isqrt(len(labels.labelled_indices) // int(labels.counts.count_nonzero()) // 2))
        mask = mask[labels.sample]
        return Prototypes.fit(self.points[mask], labels.given[labels.sample][mask], k)


class MixtureDetector:
    """Flags the rows that are likelier under the lower of two Gaussians fitted to their class's similarities."""

    def fit_predict(self, labels: LabelSet, signals: Sequence[SignalScores]) -> LabelPosterior:
        assert signals[0].candidates is not None
        similarity, (classes, alternative) = signals[0].scores[0, :, 0], signals[0].candidates.T
        sample = labels.sample[labels.is_labelled[labels.sample]]
        weights, means, variances = fit_mixtures(similarity[sample], classes[sample], labels.num_classes)
        log_densities = compute_log_density(similarity, means[classes], variances[classes])
        is_clean = log_densities[:, 0] > log_densities[:, 1]
        # A class is not split if it has two rows or fewer, equal similarities or no clean row, or is the only class.
        is_split = (labels.counts > 2) & (weights.min(1).values > 1e-6) & (means[:, 0] - means[:, 1] > 1e-6)
        is_split &= labels.counts.count_nonzero() > 1
        is_split &= sum_by_class(is_clean[sample].float(), classes[sample], labels.num_classes) > 0
        flagged = ~is_clean & is_split[classes]
        score = (weights.log()[classes] + log_densities).softmax(1)[:, 1] * is_split[classes]
        posterior = LabelPosterior(
            score, flagged, alternative, labels.given, (~flagged).float(), torch.zeros_like(score)
        )
        return posterior.keep_verified_rows(labels)
