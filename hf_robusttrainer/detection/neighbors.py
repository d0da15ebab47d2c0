"""Near-duplicate search among vectors, by a forest of k-d trees over random projections."""

import numpy as np
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

# The first rank suits small clusters. The second is unaffected by groups of up to 16 near duplicates.
NEIGHBOR_RANKS = (8, 32)
MIN_VECTOR_COUNT = 17
RADIUS_SAMPLE_SIZE = 128
TREE_COUNT, PROJECTION_SIZE, LEAF_SIZE = 6, 8, 16
BLOCK_SIZE, BLOCKS_PER_CHUNK = 64, 64


def estimate_radius(vectors: np.ndarray, max_relative_distance: float, false_positive_rate: float) -> float:
    """Return the distance within which two vectors are near duplicates.

    With r the 10% quantile of the distance to the k-th neighbor and d the intrinsic dimension, an unrelated vector lies
    within r * (`false_positive_rate` / k) ** (1 / d) with probability `false_positive_rate`. The radius is the smaller
    of that and r * `max_relative_distance`, maximized over k in `NEIGHBOR_RANKS`.
    """
    ranks = [min(rank, len(vectors) // 2) for rank in NEIGHBOR_RANKS]
    sample = vectors[:: 1 + len(vectors) // RADIUS_SAMPLE_SIZE]
    index = NearestNeighbors(n_neighbors=max(ranks) + 1, algorithm="brute").fit(vectors)
    distances = index.kneighbors(sample)[0] + 1e-12
    radii = []
    for rank in ranks:
        # Doubling the neighbor count multiplies the distance by 2 ** (1 / d).
        inverse_dimension = np.median(np.log2(distances[:, rank] / distances[:, rank // 2]))
        relative_distance = min(max_relative_distance, (false_positive_rate / rank) ** inverse_dimension)
        radii.append(np.quantile(distances[:, rank], 0.1) * relative_distance)
    return float(max(radii))


def _find_pairs_in_blocks(vectors: np.ndarray, keys: np.ndarray, blocks: np.ndarray, radius: float) -> np.ndarray:
    """Pair each index in `blocks` with the first one of its block that has the same key and lies within `radius`."""
    points = vectors.take(blocks, axis=0)
    # Subtracting one point of each block limits the cancellation error in |x|^2 + |y|^2 - 2xy.
    points = points - points[:, :1]
    half_norms = np.einsum("bij,bij->bi", points, points) / 2
    products = points @ points.transpose(0, 2, 1)
    products -= half_norms[:, None, :]
    is_near = products >= (half_norms - radius**2 / 2)[:, :, None]
    is_near &= np.tri(blocks.shape[1], k=-1, dtype=bool)
    block_indices, positions = is_near.any(2).nonzero()
    indices, candidates = blocks[block_indices, positions], blocks[block_indices]
    is_match = is_near[block_indices, positions] & (keys[candidates] == keys[indices, None])
    pairs = np.stack([indices, candidates[np.arange(len(indices)), is_match.argmax(1)]], axis=1)[is_match.any(1)]
    return pairs[np.linalg.norm(vectors[pairs[:, 0]] - vectors[pairs[:, 1]], axis=1) <= radius]


def find_close_pairs(vectors: np.ndarray, keys: np.ndarray, radius: float) -> np.ndarray:
    """Return `(pair_count, 2)` indices of vectors that have equal `keys` and lie within `radius` of each other.

    Each tree orders the vectors by leaf, and all distances are computed within blocks of `BLOCK_SIZE` consecutive ones.
    A pair is missed only if every tree separates it.
    """
    generator = np.random.default_rng(0)
    pairs = []
    for _ in range(TREE_COUNT):
        directions = generator.standard_normal((vectors.shape[1], PROJECTION_SIZE), np.float32)
        tree = KDTree(vectors @ directions, LEAF_SIZE, compact_nodes=False, balanced_tree=False)
        # The last block is filled up from the start of the order.
        blocks = np.resize(tree.indices, (-(-len(vectors) // BLOCK_SIZE), min(BLOCK_SIZE, len(vectors))))
        for start in range(0, len(blocks), BLOCKS_PER_CHUNK):
            pairs.append(_find_pairs_in_blocks(vectors, keys, blocks[start : start + BLOCKS_PER_CHUNK], radius))
    return np.concatenate(pairs)
