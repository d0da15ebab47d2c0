"""Fitting a linear model of token n-grams beside a fine-tuned network. On few rows, the two err in different ways."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.linalg import aslinearoperator
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from ...detection.ridge import fit_ridge, idf
from .configuration_ngram_blend import NgramBlendConfig
from .modeling_ngram_blend import NO_NGRAM, NgramBlendForSequenceClassification, count_ngrams, hash_ngrams

PENALTY = 0.3
ITERATIONS = 50
# The gap between the targets of a row's own class and of the others, which gives the scores the scale of logits.
TARGET_GAP = 6.0
# One unseen n-gram in this many collides with a known one.
BUCKETS_PER_NGRAM = 32


def _create_unfitted_blend(
    network: PreTrainedModel, num_ngrams: int, num_buckets: int, share: float
) -> NgramBlendForSequenceClassification:
    # A copy, because a parent config resets its children's attention settings, and the network would lose its mask.
    network_config = deepcopy(network.config)
    shared_attributes = {
        name: getattr(network_config, name) for name in ("id2label", "label2id", "problem_type", "name_or_path")
    }
    # A nested config is saved with this name, which may be a local path.
    network_config.name_or_path = ""
    return NgramBlendForSequenceClassification(
        NgramBlendConfig(network_config, num_ngrams, num_buckets, share, **shared_attributes), network
    )


def blend_with_ngrams(
    network: PreTrainedModel, token_ids: Sequence[list[int]], labels: np.ndarray, weights: np.ndarray, share: float
) -> NgramBlendForSequenceClassification:
    """Ridge regression on the tokens and pairs of tokens that occur in two rows or more."""
    padded = pad_sequence([torch.tensor(row, dtype=torch.long) for row in token_ids], True, NO_NGRAM)
    keys, counts = count_ngrams(padded, padded != NO_NGRAM)
    seen = keys[keys != NO_NGRAM]
    _, ngram_ids, occurrences = seen.unique(return_inverse=True, return_counts=True)
    num_buckets = BUCKETS_PER_NGRAM * max(1, int((occurrences > 1).sum()))
    known, frequencies = hash_ngrams(seen[occurrences[ngram_ids] > 1], num_buckets).unique(return_counts=True)

    model = _create_unfitted_blend(network, len(known) + 1, num_buckets, share)
    model.ngram_keys[1:], model.ngram_rarity[1:] = known, torch.from_numpy(idf(1 + len(keys), 1 + frequencies.numpy()))

    indices, values = model.compute_tfidf(keys, counts)
    rows, columns = values.nonzero().T
    inputs = csr_array((values[rows, columns].numpy(), (rows, indices[rows, columns])), (len(keys), len(known) + 1))
    targets = TARGET_GAP * np.eye(model.config.num_labels)[labels]
    centre, mean_target, scale = inputs.T @ weights / weights.sum(), weights @ targets / weights.sum(), weights**0.5
    # Centred without filling in the sparse matrix, so that the bias goes unpenalised.
    centred = aslinearoperator(inputs * scale[:, None]) - aslinearoperator(scale[:, None]) @ aslinearoperator(
        centre[None]
    )
    coefficients = fit_ridge(centred, (targets - mean_target) * scale[:, None], PENALTY, ITERATIONS)
    model.ngram_weight[:] = torch.from_numpy(coefficients)
    model.ngram_bias[:] = torch.from_numpy(mean_target - centre @ coefficients)
    return model.to(network.device)
