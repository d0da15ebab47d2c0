"""Outlier scores from an example's distance to every class, the rarity of its tokens and its length."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.covariance import shrunk_covariance

# An example whose score is above this is an outlier.
OUTLIER_SCORE = 3.0
FIT_SAMPLE_SIZE, CHUNK_SIZE, SHRINKAGE = 5000, 8192, 0.01
# A smaller class gets no centroid, which would lie close to its examples whatever they are.
MIN_CLASS_SIZE = 5
# Lower bounds on the standard deviations (log scale), so that nearly identical examples yield no outliers.
MIN_DISTANCE_STD, MIN_TOKEN_STD = 0.05, 0.15
NORMAL_QUANTILE_95 = 1.645


def _compute_upper_z_scores(values: np.ndarray, min_std: float) -> np.ndarray:
    """Return max(0, value - median) / std, with std estimated from the 95% quantile as the lower tail may be cut."""
    median, upper_quantile = np.quantile(values, [0.5, 0.95])
    return (values - median).clip(min=0) / max((upper_quantile - median) / NORMAL_QUANTILE_95, min_std)


def _sample_classes_evenly(class_ids: np.ndarray, sample_size: int) -> np.ndarray:
    """Return `sample_size` random indices, drawn round-robin from the classes."""
    order = np.random.default_rng(0).permutation(len(class_ids))
    rank_in_class = pd.Series(order).groupby(class_ids[order]).cumcount().to_numpy()
    eligible = np.flatnonzero(rank_in_class < sample_size)
    return order[eligible[rank_in_class[eligible].argsort(kind="stable")[:sample_size]]]


def _compute_class_distances(vectors: np.ndarray, class_ids: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return the Mahalanobis distance to the nearest centroid, under one covariance for all classes."""
    by_class = pd.DataFrame(vectors[sample].astype(float)).groupby(class_ids[sample])
    centroids = by_class.mean()
    if len(centroids) > 1:
        centroids = centroids.drop(index=-1, errors="ignore")
    residuals = vectors[sample] - by_class.transform("mean").to_numpy()
    eigenvalues, eigenvectors = np.linalg.eigh(shrunk_covariance(residuals.T @ residuals / len(sample), SHRINKAGE))
    whitening = (eigenvectors / np.sqrt(eigenvalues.clip(min=1e-6))).astype(np.float32)
    whitened_centroids = centroids.to_numpy(np.float32) @ whitening
    half_norms = np.square(whitened_centroids, dtype=float).sum(1) / 2
    distances = np.empty(len(vectors), np.float32)
    for start in range(0, len(vectors), CHUNK_SIZE):
        whitened = vectors[start : start + CHUNK_SIZE] @ whitening
        whitened -= whitened_centroids[(whitened @ whitened_centroids.T - half_norms).argmax(1)]
        distances[start : start + CHUNK_SIZE] = np.sqrt(np.einsum("ij,ij->i", whitened, whitened))
    return distances


def _compute_mean_idf(tokens: csr_array) -> np.ndarray:
    """Return the mean of log(example count / document frequency) over each example's distinct tokens."""
    tokens = tokens.copy()
    tokens.sum_duplicates()
    frequencies = np.bincount(tokens.indices, minlength=tokens.shape[1]).clip(min=1)
    return tokens @ np.log(tokens.shape[0] / frequencies, dtype=np.float32) / np.diff(tokens.indptr).clip(min=1)


def compute_outlier_scores(
    labels: np.ndarray, representations: Sequence[np.ndarray], tokens: csr_array | None = None
) -> np.ndarray:
    """Score each example by the Euclidean norm of its one-sided z-scores on several signals.

    The signals are log(1 + Mahalanobis distance to the nearest class) in each representation (Lee et al. 2018), the
    mean inverse document frequency of the tokens, and -log(token count).

    Args:
        labels (`numpy.ndarray`): Class ids, negative for unlabelled examples.
        representations (`Sequence[numpy.ndarray]`): Float arrays of shape `(example_count, feature_count)`.
        tokens (`csr_array`, *optional*): Each example's token ids, as column indices.

    Returns:
        `numpy.ndarray`: Non-negative scores in standard deviations, or NaN if there is no signal.

    Example:
        >>> vectors = np.append(np.linspace(0, 1, 99), 50)[:, None]
        >>> int(compute_outlier_scores(np.zeros(100, int), [vectors]).argmax())
        99
    """
    z_scores = []
    if representations:
        class_ids, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)[1:]
        class_ids = np.where((class_sizes[class_ids] >= MIN_CLASS_SIZE) & (labels >= 0), class_ids, -1)
        sample = _sample_classes_evenly(class_ids, max(FIT_SAMPLE_SIZE, MIN_CLASS_SIZE * len(class_sizes)))
        for vectors in representations:
            distances = _compute_class_distances(vectors, class_ids, sample)
            z_scores.append(_compute_upper_z_scores(np.log1p(distances), MIN_DISTANCE_STD))
    if tokens is not None:
        negative_log_lengths = -np.log(np.diff(tokens.indptr).clip(min=1))
        z_scores.append(_compute_upper_z_scores(_compute_mean_idf(tokens), MIN_TOKEN_STD))
        z_scores.append(_compute_upper_z_scores(negative_log_lengths, MIN_TOKEN_STD))
    if not z_scores:
        return np.full(len(labels), np.nan, np.float32)
    return np.linalg.norm(z_scores, axis=0).astype(np.float32)
