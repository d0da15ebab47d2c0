"""The definition of exact and near duplicates, for the report, the cross-validation folds and the holdout split.

A grouping is an integer array with, for each example, the lowest index in its group. An example without duplicates has
its own index. Groups are connected components, so the duplicate of a duplicate is in the same group.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .minhash import TokenSequences, WordSequences, compute_signatures, find_candidate_pairs, verify_pairs
from .neighbors import MIN_VECTOR_COUNT, estimate_radius, find_close_pairs


@dataclass(frozen=True)
class DuplicateThresholds:
    """How similar two examples must be to count as near duplicates.

    Args:
        min_similarity (`float`): The minimum Jaccard similarity of two texts' unigrams and bigrams.
        min_template_count (`int`): Text that this many distinct examples share is a template, which alone does not
            make them duplicates.
        max_relative_distance (`float`): The maximum distance of two vectors, as a fraction of the typical distance
            to a close neighbor.
        false_positive_rate (`float`): The maximum fraction of unrelated vectors that are paired at random.
    """

    min_similarity: float
    min_template_count: int
    max_relative_distance: float
    false_positive_rate: float


# For duplicates that are reported to the user, where a false positive is misleading.
REPORT_THRESHOLDS = DuplicateThresholds(0.82, 4, 0.25, 1e-3)
# For examples that a split must keep together, where a false negative leaks and a false positive is harmless.
SPLIT_THRESHOLDS = DuplicateThresholds(0.6, 50, 0.5, 0.05)


def group_equal_values(values: np.ndarray | pd.Series) -> np.ndarray:
    """Group the examples that have the same value, such as an id or a hash.

    Args:
        values (`numpy.ndarray` or `pandas.Series`): One hashable value for each example. A missing value equals none.

    Returns:
        `numpy.ndarray`: For each example, the lowest index in its group.

    Example:
        >>> group_equal_values(pd.Series(["a", None, "a", None])).tolist()
        [0, 1, 0, 3]
    """
    codes = pd.factorize(values)[0]
    indices = np.arange(len(codes))
    # The last element receives the code -1 of missing values.
    first_indices = np.full(len(codes) + 1, len(codes))
    np.minimum.at(first_indices, codes, indices)
    return np.where(codes < 0, indices, first_indices[codes])


def _add_pairs(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the grouping in which the two groups of each of the `(pair_count, 2)` indices are merged."""
    edges = (groups[pairs[:, 0]], groups[pairs[:, 1]])
    graph = coo_array((np.ones(len(pairs), bool), edges), (len(groups), len(groups)))
    return group_equal_values(connected_components(graph, directed=False)[1][groups])


def merge_groups(groups: np.ndarray, other_groups: np.ndarray) -> np.ndarray:
    """Combine two groupings, so that examples share a group if they do in either.

    Args:
        groups (`numpy.ndarray`): A grouping from any function of this module.
        other_groups (`numpy.ndarray`): Another grouping of the same examples.

    Returns:
        `numpy.ndarray`: For each example, the lowest index in its group.

    Example:
        >>> merge_groups(np.array([0, 0, 2, 3]), np.array([0, 1, 1, 3])).tolist()
        [0, 0, 0, 3]
    """
    return _add_pairs(groups, np.stack([np.arange(len(groups)), other_groups], axis=1))


def _group_exact_duplicates(content_hashes: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the grouping by hash and key, and the first index of each group."""
    groups = group_equal_values(content_hashes ^ pd.util.hash_array(keys))
    return groups, np.flatnonzero(groups == np.arange(len(groups)))


def find_token_duplicates(
    fields: Sequence[TokenSequences],
    example_count: int,
    keys: np.ndarray | None = None,
    thresholds: DuplicateThresholds = REPORT_THRESHOLDS,
) -> np.ndarray:
    """Group the exact and near duplicates among token sequences, in about linear time.

    Args:
        fields (`Sequence[TokenSequences]`): The tokens of each text field, such as a `csr_array` whose column indices
            are the token ids in order. Duplicates must match in every field.
        example_count (`int`): The number of examples.
        keys (`numpy.ndarray`, *optional*): Integers that duplicates must share, such as class ids.
        thresholds (`DuplicateThresholds`, *optional*): `REPORT_THRESHOLDS` or `SPLIT_THRESHOLDS`.

    Returns:
        `numpy.ndarray`: For each example, the lowest index in its group.

    Example:
        >>> find_token_duplicates([WordSequences(pd.Series(["a b", "c", "a b"]))], 3).tolist()
        [0, 1, 0]
    """
    if not example_count:
        return np.arange(0)
    keys = np.zeros(example_count, np.uint8) if keys is None else keys
    signatures, content_hashes = compute_signatures(fields, example_count)
    groups, distinct = _group_exact_duplicates(content_hashes, keys)
    pairs = distinct[find_candidate_pairs(signatures[distinct], keys[distinct], thresholds.min_similarity)]
    for field in fields:
        pairs = verify_pairs(field, pairs, distinct, thresholds.min_similarity, thresholds.min_template_count)
    return _add_pairs(groups, pairs)


def find_text_duplicates(
    texts: pd.Series | Sequence[str], thresholds: DuplicateThresholds = REPORT_THRESHOLDS
) -> np.ndarray:
    """Group the exact and near duplicates among texts, ignoring letter case and punctuation.

    Args:
        texts (`pandas.Series` or `Sequence[str]`): One text for each example.
        thresholds (`DuplicateThresholds`, *optional*): `REPORT_THRESHOLDS` or `SPLIT_THRESHOLDS`.

    Returns:
        `numpy.ndarray`: For each example, the lowest index in its group.

    Example:
        >>> find_text_duplicates(["Crash on start", "Add dark mode", "CRASH on start!"]).tolist()
        [0, 1, 0]
    """
    return find_token_duplicates([WordSequences(pd.Series(texts))], len(texts), thresholds=thresholds)


def has_text_duplicate(texts: pd.Series, reference_texts: pd.Series) -> np.ndarray:
    """Test each text for an exact or near duplicate among `reference_texts`.

    Args:
        texts (`pandas.Series`): The texts to test, such as those of an evaluation set.
        reference_texts (`pandas.Series`): The texts to search, such as those of the training set.

    Returns:
        `numpy.ndarray`: One boolean for each of `texts`.

    Example:
        >>> has_text_duplicate(pd.Series(["Crash!", "Typo"]), pd.Series(["crash"])).tolist()
        [True, False]
    """
    groups = find_text_duplicates(pd.concat([reference_texts, texts]))
    return groups[len(reference_texts) :] < len(reference_texts)


def find_vector_duplicates(
    vectors: np.ndarray, keys: np.ndarray | None = None, thresholds: DuplicateThresholds = REPORT_THRESHOLDS
) -> np.ndarray:
    """Group the exact and near duplicates among vectors, by Euclidean distance, in about linear time.

    Args:
        vectors (`numpy.ndarray`): Finite values of shape `(example_count, feature_count)`.
        keys (`numpy.ndarray`, *optional*): Integers that duplicates must share, such as class ids.
        thresholds (`DuplicateThresholds`, *optional*): `REPORT_THRESHOLDS` or `SPLIT_THRESHOLDS`.

    Returns:
        `numpy.ndarray`: For each example, the lowest index in its group.

    Example:
        >>> find_vector_duplicates(np.array([[1.0, 2.0], [3.0, 4.0], [1.0, 2.0]])).tolist()
        [0, 1, 0]
    """
    vectors = np.ascontiguousarray(vectors, np.float32)
    keys = np.zeros(len(vectors), np.uint8) if keys is None else keys
    # A linear hash of the bit patterns, modulo 2 ** 64.
    multipliers = np.random.default_rng(0).integers(2**64, size=2 * vectors.shape[1], dtype=np.uint64) | 1
    groups, distinct = _group_exact_duplicates(np.einsum("ij,j->i", vectors.view(np.uint16), multipliers), keys)
    if len(distinct) < MIN_VECTOR_COUNT:
        return groups
    if len(distinct) < len(vectors):
        vectors = vectors[distinct]
    radius = estimate_radius(vectors, thresholds.max_relative_distance, thresholds.false_positive_rate)
    return _add_pairs(groups, distinct[find_close_pairs(vectors, keys[distinct], radius)])
