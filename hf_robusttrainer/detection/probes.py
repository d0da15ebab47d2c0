"""Linear probes that score each row without having seen the labels of its duplicate group."""

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..numerics import sum_by_class
from .ridge import fit_ridge

FEATURE_PENALTIES = [0.004 * 4**power for power in range(9)]
TOKEN_PENALTY, TOKEN_FOLDS, TOKEN_ITERATIONS = 3.0, 10, 15


def _index_groups_by_size(groups: Tensor) -> list[Tensor]:
    """For each group size, return a matrix with the indices of one group in each row."""
    order = groups.argsort(stable=True)
    sizes = groups.bincount()[groups[order]]
    return [order[sizes == size].view(-1, size) for size in sizes.unique().tolist()]


class FeatureProbe:
    """Ridge regression on dense features, with the penalty that minimizes the leave-one-group-out error.

    The held-out residuals of a group `g` are `(I - H_gg)^-1 r_g`, where `H` is the hat matrix and `r` holds the
    residuals of the full fit (Rifkin and Lippert, 2007). `out_of_fold` holds the resulting predictions.
    """

    def __init__(self, features: Tensor, targets: Tensor, weights: Tensor, groups: Tensor) -> None:
        self.mean = features.mean(0)
        scales = weights.sqrt()
        inputs = self.preprocess(features) * scales
        eigenvalues, axes = (part.float().to(inputs) for part in torch.linalg.eigh((inputs.T @ inputs).cpu().double()))
        rotated = inputs @ axes
        moments = rotated.T @ (targets * scales)
        shrinkages = 1 / (eigenvalues.clamp(min=0) + eigenvalues.new_tensor(FEATURE_PENALTIES)[:, None])
        blocks = [(indices, rotated[indices]) for indices in _index_groups_by_size(groups)]

        def compute_residuals(shrinkage: Tensor) -> Tensor:
            residuals = targets * scales - rotated @ (moments * shrinkage[:, None])
            for indices, block in blocks:
                # The offset keeps the matrix invertible for a group with leverage 1.
                complement = (1 + 1e-5) * torch.eye(indices.shape[1]).to(block) - (block * shrinkage) @ block.mT
                residuals[indices] = torch.linalg.solve_ex(complement, residuals[indices]).result
            return residuals.nan_to_num(0, 0, 0)

        best = min(shrinkages, key=lambda shrinkage: float(compute_residuals(shrinkage).square().sum()))
        self.out_of_fold = targets - compute_residuals(best) / scales
        self.coefficients = axes @ (moments * best[:, None])

    def preprocess(self, features: Tensor) -> Tensor:
        return pad(normalize(features - self.mean, eps=1e-6), (0, 1), value=1.0)

    def predict(self, features: Tensor) -> Tensor:
        return self.preprocess(features) @ self.coefficients


def assign_folds(tfidf: csr_array, groups: Tensor) -> np.ndarray:
    """A group's fold is a hash of its content, so the order of the rows does not matter."""
    hashes = torch.from_numpy((tfidf != 0) @ np.random.default_rng(0).integers(TOKEN_FOLDS, size=tfidf.shape[1]))
    groups = groups.unique(return_inverse=True)[1].cpu()
    return hashes.scatter_reduce(0, groups, hashes, "amax", include_self=False)[groups].numpy() % TOKEN_FOLDS


class TokenProbe:
    """Cross-validated ridge regression on TF-IDF. Before fine-tuning, it often predicts better than the features."""

    def __init__(self, tfidf: csr_array, targets: Tensor, weights: Tensor, folds: np.ndarray) -> None:
        scales = np.sqrt(weights.cpu().numpy())
        weighted_inputs, weighted_targets = diags_array(scales[:, 0]) @ tfidf, targets.cpu().numpy() * scales
        out_of_fold = np.zeros_like(weighted_targets)
        self.coefficients = np.zeros((tfidf.shape[1], targets.shape[1]), np.float32)
        for fold in range(TOKEN_FOLDS):
            is_train = folds != fold
            coefficients = fit_ridge(
                weighted_inputs[is_train], weighted_targets[is_train], TOKEN_PENALTY, TOKEN_ITERATIONS
            )
            out_of_fold[~is_train] = tfidf[~is_train] @ coefficients
            self.coefficients += coefficients / TOKEN_FOLDS
        self.out_of_fold = torch.from_numpy(out_of_fold).to(targets.device)

    def predict(self, tfidf: csr_array) -> Tensor:
        return torch.from_numpy(tfidf @ self.coefficients).to(self.out_of_fold.device)


class InteractionProbe:
    """A separate `TokenProbe` for the rows of each class that the linear probes predict.

    A token that inverts the label, such as a negation, has no linear effect. Within one predicted class it has.
    """

    def __init__(
        self, tfidf: csr_array, predictions: Tensor, targets: Tensor, weights: Tensor, folds: np.ndarray
    ) -> None:
        self.class_count = targets.shape[1]
        self.means = sum_by_class(weights * targets, predictions, self.class_count)
        self.means /= sum_by_class(weights, predictions, self.class_count).clamp(min=1e-12)
        self.probe = TokenProbe(self._cross(tfidf, predictions), targets - self.means[predictions], weights, folds)
        self.out_of_fold = self.probe.out_of_fold + self.means[predictions]

    def _cross(self, tfidf: csr_array, predictions: Tensor) -> csr_array:
        offsets = predictions.cpu().numpy().repeat(np.diff(tfidf.indptr)) * tfidf.shape[1]
        shape = tfidf.shape[0], tfidf.shape[1] * self.class_count
        return csr_array((tfidf.data, tfidf.indices + offsets, tfidf.indptr), shape)

    def predict(self, tfidf: csr_array, predictions: Tensor) -> Tensor:
        return self.probe.predict(self._cross(tfidf, predictions)) + self.means[predictions]
