"""The string columns from which a dataset's tokens were made. A report may show only those."""

from copy import deepcopy
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy.sparse import csr_array
from transformers import PreTrainedTokenizerBase

from ...annotations.identity import get_string_columns
from ...data.arrow import read_stored_table

SAMPLE_SIZE = 32
# A text's prefix or suffix is tokenized from this many characters, and this many of its tokens are compared.
PREFIX_CHARACTERS, PREFIX_TOKENS = 500, 12
SUFFIX_CHARACTERS, SUFFIX_TOKENS = 60, 6
TOKENIZER_BATCH_SIZE = 1024
# Without a tokenizer no column can be compared with the tokens, and only these names are unambiguous.
TEXT_COLUMN_NAMES = ("text", "sentence", "sentence1", "sentence2", "premise", "hypothesis")


def find_tokenizer(*candidates: Any) -> PreTrainedTokenizerBase | None:
    """Return the first tokenizer among `candidates`, each of which may be one or have a `tokenizer` attribute."""
    for candidate in candidates:
        tokenizer = getattr(candidate, "tokenizer", candidate)
        if isinstance(tokenizer, PreTrainedTokenizerBase):
            return tokenizer
    return None


def get_token_ids(tokens: csr_array, index: int) -> np.ndarray:
    """Return the token ids of example `index`, in order."""
    return tokens.indices[tokens.indptr[index] : tokens.indptr[index + 1]]


def _decode_alphanumeric(tokenizer: PreTrainedTokenizerBase, token_ids: list[list[int]]) -> list[str]:
    """Decode without spacing, punctuation and letter case, which a user's preprocessing often changes."""
    texts = tokenizer.batch_decode(token_ids, skip_special_tokens=True)
    return ["".join(filter(str.isalnum, text.casefold())) for text in texts]


def _is_tokenized_column(
    dataset: datasets.Dataset, column_name: str, tokens: csr_array, tokenizer: PreTrainedTokenizerBase
) -> bool:
    """Test whether most sampled texts of the column have a prefix that occurs in their example's `tokens`."""
    column = read_stored_table(dataset, [column_name])[column_name]
    nonempty_indices = np.flatnonzero(pc.binary_length(column).fill_null(0).to_numpy())
    if not len(nonempty_indices):
        return False
    sample = nonempty_indices[:: max(1, len(nonempty_indices) // SAMPLE_SIZE)].tolist()
    texts = [column[index].as_py()[:PREFIX_CHARACTERS] for index in sample]
    token_ids = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    prefixes = _decode_alphanumeric(tokenizer, [ids[:PREFIX_TOKENS] for ids in token_ids])
    model_inputs = _decode_alphanumeric(tokenizer, [get_token_ids(tokens, index).tolist() for index in sample])
    matches = [prefix for prefix, text in zip(prefixes, model_inputs, strict=True) if prefix and prefix in text]
    return len(matches) > len(sample) / 2


def find_text_columns(dataset: Any, tokens: csr_array, tokenizer: PreTrainedTokenizerBase | None) -> list[str]:
    """Return the names of the string columns of `dataset` from which `tokens` were made."""
    if not isinstance(dataset, datasets.Dataset):
        return []
    if tokenizer is None:
        return [name for name in get_string_columns(dataset) if name.lower() in TEXT_COLUMN_NAMES]
    # Calling a tokenizer changes the truncation settings that it is saved with.
    tokenizer = deepcopy(tokenizer)
    return [name for name in get_string_columns(dataset) if _is_tokenized_column(dataset, name, tokens, tokenizer)]


def split_longest_examples(lengths: np.ndarray) -> list[np.ndarray]:
    """Return the indices of the examples with the maximum length, the only ones that can be truncated, in batches."""
    indices = np.flatnonzero(lengths == lengths.max())
    return np.split(indices, range(TOKENIZER_BATCH_SIZE, len(indices), TOKENIZER_BATCH_SIZE))


def find_truncated_texts(
    dataset: datasets.Dataset, text_columns: list[str], tokens: csr_array, tokenizer: PreTrainedTokenizerBase
) -> np.ndarray:
    """Return whether each example has the maximum token count and lacks the last tokens of one of its texts."""
    tokenizer, lengths = deepcopy(tokenizer), np.diff(tokens.indptr)
    is_truncated = np.zeros(len(lengths), bool)
    for column in read_stored_table(dataset, text_columns).columns:
        for indices in split_longest_examples(lengths):
            suffixes = [(column[index].as_py() or "")[-SUFFIX_CHARACTERS:] for index in indices.tolist()]
            suffix_ids = tokenizer(suffixes, add_special_tokens=False, verbose=False)["input_ids"]
            for index, ids in zip(indices, suffix_ids, strict=True):
                # The first half of the suffix may begin inside a word, which changes its tokens.
                last_ids = np.array(ids[len(ids) // 2 :][-SUFFIX_TOKENS:], tokens.indices.dtype)
                is_truncated[index] |= last_ids.tobytes() not in get_token_ids(tokens, index).tobytes()
    return is_truncated


def join_text_columns(dataset: datasets.Dataset, column_names: list[str]) -> pd.Series:
    """Return each example's texts, separated by line breaks."""
    first, *others = (column.to_pandas().fillna("") for column in read_stored_table(dataset, column_names).columns)
    return first.str.cat(others, sep="\n") if others else first
