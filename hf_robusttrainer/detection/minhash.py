"""Near-duplicate search among token sequences, by MinHash (Broder 1997) and the Jaccard similarity of shingles."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Protocol

import numpy as np
import pandas as pd
from pandas.util import hash_array
from scipy.sparse import csr_array
from scipy.special import bdtrik

# Chinese and Japanese have no spaces, so each of their characters is a word.
WORD_PATTERN = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
# A longer text is represented by its prefix and its suffix.
PREFIX_LENGTH, SUFFIX_LENGTH = 3000, 1000
HASH_COUNT = 32
SORT_KEY_BYTES = 8
# The probability that the signature filter rejects a pair at exactly `min_similarity`.
FILTER_MISS_RATE = 1e-3
CHUNK_SIZE = 2048
# Replacing one token removes three shingles and adds three.
SINGLE_EDIT_SHINGLE_COUNT = 6
MIN_CONTENT_SIMILARITY = 0.5
TEMPLATE_SAMPLE_SIZE = 2048


class TokenSequences(Protocol):
    """Returns the token ids of the indexed examples, in order, as the column indices of a `csr_array`."""

    def __getitem__(self, indices: np.ndarray, /) -> csr_array: ...


def build_token_matrix(token_ids: np.ndarray, lengths: np.ndarray) -> csr_array:
    """Split the concatenated `token_ids` into sequences of the given `lengths`."""
    offsets = np.append(0, lengths.cumsum())
    return csr_array((np.ones(len(token_ids), bool), token_ids, offsets), (len(lengths), 2**30))


class WordSequences:
    """Texts as `TokenSequences` of word hashes, ignoring letter case and punctuation. Texts are split on access."""

    def __init__(self, texts: pd.Series) -> None:
        self.texts = texts

    def __getitem__(self, indices: np.ndarray) -> csr_array:
        word_lists = [_split_words(text) for text in self.texts.iloc[indices].tolist()]
        hashes = hash_array(np.array(list(chain.from_iterable(word_lists)), object))
        lengths = np.array([len(words) for words in word_lists])
        return build_token_matrix((hashes >> 34).astype(np.int32), lengths)


def _split_words(text: str) -> list[str]:
    if len(text) > PREFIX_LENGTH + SUFFIX_LENGTH:
        text = f"{text[:PREFIX_LENGTH]} {text[-SUFFIX_LENGTH:]}"
    text = text.casefold()
    return WORD_PATTERN.findall(text) or text.split()


def _split_chunks(values: np.ndarray) -> list[np.ndarray]:
    return np.split(values, range(CHUNK_SIZE, len(values), CHUNK_SIZE))


def _compute_shingles(tokens: csr_array) -> csr_array:
    """Return 31-bit hashes of each sequence's unigrams and bigrams. Token id 0 pads both ends of a sequence."""
    token_ids, offsets = tokens.indices.astype(np.uint64) + 1, tokens.indptr
    bigrams = np.insert(token_ids, offsets[:-1], 0) << 32 | np.insert(token_ids, offsets[1:], 0)
    unigrams = (bigrams & 0xFFFFFFFF) | 1 << 63
    hashes = hash_array(np.stack([bigrams, unigrams], axis=1).ravel()) >> 33
    shingle_offsets = 2 * (offsets.astype(np.int64) + np.arange(len(offsets)))
    return csr_array((np.ones(len(hashes), bool), hashes.astype(np.int64), shingle_offsets), (len(offsets) - 1, 2**31))


def _compute_shingle_sets(field: TokenSequences, indices: np.ndarray) -> csr_array:
    shingles = _compute_shingles(field[indices])
    shingles.sum_duplicates()
    return shingles


def compute_signatures(fields: Sequence[TokenSequences], example_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one byte of each of the `HASH_COUNT` MinHashes of every example, and a 64-bit hash of all its tokens."""
    multipliers = np.random.default_rng(0).integers(2**32, size=HASH_COUNT, dtype=np.uint32) | 1
    signatures = np.empty((example_count, HASH_COUNT), np.uint8)
    content_hashes = np.zeros(example_count, np.uint64)
    for indices in _split_chunks(np.arange(example_count)):
        minima = np.full((HASH_COUNT, len(indices)), 2**32 - 1, np.uint32)
        for field in fields:
            shingles = _compute_shingles(field[indices])
            hashes, offsets = shingles.indices.astype(np.uint32), shingles.indptr[:-1]
            minima = np.minimum(minima, [np.minimum.reduceat(hashes * factor, offsets) for factor in multipliers])
            content_hashes[indices] = hash_array(content_hashes[indices]) + np.add.reduceat(hash_array(hashes), offsets)
        signatures[indices] = (minima.T >> 8).astype(np.uint8)
    return signatures, content_hashes


def find_candidate_pairs(signatures: np.ndarray, keys: np.ndarray, min_similarity: float) -> np.ndarray:
    """Return the `(pair_count, 2)` indices with equal `keys` whose signatures may reach `min_similarity`.

    This is the sorted-neighborhood method: each pass sorts by a different run of MinHashes and compares adjacent
    examples. Two MinHashes agree with a probability equal to the Jaccard similarity.
    """
    min_agreement = int(bdtrik(FILTER_MISS_RATE, HASH_COUNT, min_similarity))
    # A pair is adjacent if about four leading hashes agree, so a pass finds it with probability `similarity ** 4`.
    pass_count = min(HASH_COUNT, round(3.6 / min_similarity**4))
    key_hashes = hash_array(keys)
    pairs = []
    for start in np.linspace(0, HASH_COUNT, pass_count, endpoint=False).astype(int):
        band = signatures.take(range(start, start + SORT_KEY_BYTES), axis=1, mode="wrap")
        order = (np.ascontiguousarray(band).view(">u8")[:, 0] ^ key_hashes).argsort(kind="stable")
        sorted_signatures = signatures.take(order, axis=0)
        is_similar = (sorted_signatures[1:] == sorted_signatures[:-1]).sum(1, np.uint8) >= min_agreement
        is_candidate = is_similar & (np.diff(key_hashes[order]) == 0)
        pairs.append(np.stack([order[:-1][is_candidate], order[1:][is_candidate]], axis=1))
    return np.unique(np.sort(np.concatenate(pairs), axis=1), axis=0)


def _count_shingles(
    field: TokenSequences, pairs: np.ndarray, excluded_shingles: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sizes of the intersection and of the union of each pair's shingle sets."""
    intersection_sizes, union_sizes = [], []
    for chunk in _split_chunks(pairs):
        left, right = (_compute_shingle_sets(field, indices) for indices in chunk.T)
        if excluded_shingles is not None:
            for shingles in (left, right):
                shingles.data = ~pd.Index(shingles.indices).isin(excluded_shingles)
                shingles.eliminate_zeros()
        intersection_sizes.append(np.diff(left.multiply(right).indptr))
        union_sizes.append(np.diff(left.indptr) + np.diff(right.indptr) - intersection_sizes[-1])
    return np.concatenate(intersection_sizes), np.concatenate(union_sizes)


def _find_template_shingles(field: TokenSequences, indices: np.ndarray, min_template_count: int) -> np.ndarray:
    """Return the shingles that occur in at least `min_template_count` of the examples `indices`."""
    shingles = np.concatenate([_compute_shingle_sets(field, chunk).indices for chunk in _split_chunks(indices)])
    values, document_counts = np.unique(shingles, return_counts=True)
    return values[document_counts >= min_template_count]


def verify_pairs(
    field: TokenSequences,
    pairs: np.ndarray,
    distinct_indices: np.ndarray,
    min_similarity: float,
    min_template_count: int,
) -> np.ndarray:
    """Return the `pairs` that are near duplicates in `field`.

    With shingle sets A and B, a pair needs |A ∩ B| / |A ∪ B| >= `min_similarity`. If it differs in more than one token,
    it also needs `MIN_CONTENT_SIMILARITY` after the template is removed: the shingles that occur in at least
    `min_template_count` of the `distinct_indices`, counted over the pairs' examples and a sample of the others.
    """  # noqa: RUF002
    if not len(pairs):
        return pairs
    intersection_sizes, union_sizes = _count_shingles(field, pairs)
    is_duplicate = intersection_sizes >= min_similarity * union_sizes
    needs_template_check = is_duplicate & (union_sizes - intersection_sizes > SINGLE_EDIT_SHINGLE_COUNT)
    if needs_template_check.any():
        sample = distinct_indices[:: 1 + len(distinct_indices) // TEMPLATE_SAMPLE_SIZE]
        template = _find_template_shingles(field, np.union1d(sample, pairs[is_duplicate]), min_template_count)
        intersection_sizes, union_sizes = _count_shingles(field, pairs[needs_template_check], template)
        is_duplicate[needs_template_check] = intersection_sizes >= MIN_CONTENT_SIMILARITY * union_sizes.clip(min=1)
    return pairs[is_duplicate]
