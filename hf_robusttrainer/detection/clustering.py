"""k-means and Gaussian mixtures on the model's device. Both are deterministic and independent of row order."""

import torch
from torch import Tensor

from ..numerics import sum_by_class

K_MEANS_ITERATIONS = 10
MIXTURE_ITERATIONS = 50
MIN_VARIANCE = 1e-6


def fit_k_means(points: Tensor, k: int) -> Tensor:
    """Return at most `k` centroids, initialized at evenly spaced quantiles of the projection on the mean."""
    k = min(k, len(points))
    order = (points @ points.mean(0)).argsort()
    centroids = points[order[((torch.arange(k) + 0.5) * len(points) / k).long()]]
    for _ in range(K_MEANS_ITERATIONS if k > 1 else 1):
        nearest = torch.addmm(centroids.square().sum(1), points, centroids.T, alpha=-2).argmin(1)
        sizes = nearest.bincount(minlength=k)[:, None]
        centroids = (sum_by_class(points, nearest, k) / sizes).where(sizes > 0, centroids)
    return centroids


def fit_mixtures(values: Tensor, classes: Tensor, num_classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Fit two Gaussians per class by EM. Return weights, means and variances, with the higher mean in column 0."""

    def sum_within_class(terms: Tensor) -> Tensor:
        return sum_by_class(terms, classes, num_classes)

    is_high = values >= (sum_within_class(values) / classes.bincount(minlength=num_classes))[classes]
    membership = torch.stack([is_high, ~is_high], dim=1).float()
    for _ in range(MIXTURE_ITERATIONS):
        sizes = sum_within_class(membership) + 1e-9
        weights, means = sizes / sizes.sum(1, keepdim=True), sum_within_class(membership * values[:, None]) / sizes
        variances = sum_within_class(membership * (values[:, None] - means[classes]) ** 2) / sizes + MIN_VARIANCE
        membership = (weights.log()[classes] + compute_log_density(values, means[classes], variances[classes])).softmax(
            1
        )
    order = means.argsort(dim=1, descending=True)
    return weights.gather(1, order), means.gather(1, order), variances.gather(1, order)


def compute_log_density(values: Tensor, means: Tensor, variances: Tensor) -> Tensor:
    """Return the log density of each value under each of its components, up to a constant."""
    return -((values[:, None] - means) ** 2 / variances + variances.log()) / 2
