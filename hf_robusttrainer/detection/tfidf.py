"""TF-IDF of token unigrams and bigrams."""

import numpy as np
from scipy.sparse import csr_array, diags_array
from sklearn.preprocessing import normalize

from .ridge import idf

BIGRAM_BUCKETS = 1_000_003
BIGRAM_WEIGHT = 0.5


def _find_ngrams(tokens: csr_array) -> csr_array:
    """Return a binary matrix with the hashed bigrams in the first `BIGRAM_BUCKETS` columns, then the unigrams."""
    token_ids = tokens.indices.astype(np.int64)
    rows = np.arange(tokens.shape[0]).repeat(np.diff(tokens.indptr))
    is_bigram = rows[1:] == rows[:-1]
    bigrams = (token_ids[:-1] * 262_147 + token_ids[1:])[is_bigram] % BIGRAM_BUCKETS
    coordinates = np.concatenate([rows[1:][is_bigram], rows]), np.concatenate([bigrams, BIGRAM_BUCKETS + token_ids])
    shape = tokens.shape[0], BIGRAM_BUCKETS + tokens.shape[1]
    return csr_array((np.ones(len(coordinates[0]), bool), coordinates), shape)


class TfidfEncoder:
    """Encodes token ids as L2-normalized TF-IDF over the n-grams that occur in at least two rows of `tokens`."""

    def __init__(self, tokens: csr_array) -> None:
        ngrams = _find_ngrams(tokens)
        frequencies = np.bincount(ngrams.indices, minlength=ngrams.shape[1])
        self.vocabulary = np.flatnonzero(frequencies > 1)
        weights = np.where(self.vocabulary < BIGRAM_BUCKETS, BIGRAM_WEIGHT, 1)
        self.scales = idf(tokens.shape[0], frequencies[self.vocabulary]) * weights

    def transform(self, tokens: csr_array) -> csr_array:
        weighted = csr_array(_find_ngrams(tokens)[:, self.vocabulary] @ diags_array(self.scales), dtype=np.float32)
        return normalize(weighted, copy=False) if weighted.shape[1] else weighted
