"""The word at each label position of a token classification dataset."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import pairwise
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array
from transformers import PreTrainedTokenizerBase

from ...data.arrow import read_stored_table
from .texts import TOKENIZER_BATCH_SIZE, get_token_ids, split_longest_examples

WORD_COLUMN_NAMES = ("tokens", "words")
UNKNOWN_WORD_INDEX = -1


def _read_word_lists(dataset: Any) -> list[list[str]] | None:
    if not isinstance(dataset, datasets.Dataset):
        return None
    for field in dataset.data.schema:
        holds_strings = getattr(field.type, "value_type", None) in (pa.string(), pa.large_string())
        if holds_strings and field.name.lower() in WORD_COLUMN_NAMES:
            word_lists = read_stored_table(dataset, [field.name])[field.name].to_pylist()
            return [[word or "" for word in words or []] for words in word_lists]
    return None


def find_truncated_word_lists(dataset: Any, tokens: csr_array, tokenizer: PreTrainedTokenizerBase) -> np.ndarray | None:
    """Return whether each example's words give more tokens than `tokens` has, or `None` without a list of words."""
    word_lists = _read_word_lists(dataset)
    if word_lists is None:
        return None
    tokenizer, lengths = deepcopy(tokenizer), np.diff(tokens.indptr)
    is_truncated = np.zeros(len(lengths), bool)
    for indices in split_longest_examples(lengths):
        encoded = tokenizer([word_lists[index] or [""] for index in indices], is_split_into_words=True, verbose=False)
        is_truncated[indices] = [len(token_ids) > lengths[indices[0]] for token_ids in encoded["input_ids"]]
    return is_truncated


def _iterate_word_ids(
    word_lists: list[list[str]], tokens: csr_array, tokenizer: PreTrainedTokenizerBase | None
) -> Iterator[list[int | None] | None]:
    """Yield the word index of each token of each example, or `None` if tokenizing its words does not give `tokens`."""
    if tokenizer is None or not tokenizer.is_fast:
        yield from [None] * len(word_lists)
        return
    # Calling a tokenizer changes the truncation settings that it is saved with.
    tokenizer = deepcopy(tokenizer)
    for start in range(0, len(word_lists), TOKENIZER_BATCH_SIZE):
        batch = [words or [""] for words in word_lists[start : start + TOKENIZER_BATCH_SIZE]]
        for index, encoding in enumerate(tokenizer(batch, is_split_into_words=True, verbose=False).encodings, start):
            stored_ids = get_token_ids(tokens, index).tolist()
            # Truncation moves the closing special token, so the last token is not compared.
            is_match = len(stored_ids) <= len(encoding) and encoding.ids[: len(stored_ids) - 1] == stored_ids[:-1]
            if not is_match or not stored_ids:
                yield None
            elif encoding.ids[len(stored_ids) - 1] == stored_ids[-1]:
                yield encoding.word_ids
            else:
                yield [*encoding.word_ids[: len(stored_ids) - 1], None]


def _align_words(
    word_lists: list[list[str]],
    tokens: csr_array,
    example_indices: np.ndarray,
    positions: np.ndarray,
    tokenizer: PreTrainedTokenizerBase | None,
) -> np.ndarray:
    """Return the index of the word at each label position, or `UNKNOWN_WORD_INDEX`."""
    word_indices = np.full(len(positions), UNKNOWN_WORD_INDEX)
    bounds = pairwise(np.searchsorted(example_indices, np.arange(len(word_lists) + 1)).tolist())
    all_word_ids = _iterate_word_ids(word_lists, tokens, tokenizer)
    for words, word_ids, (start, end) in zip(word_lists, all_word_ids, bounds, strict=True):
        if word_ids is not None:
            labelled_word_ids = [word_ids[position] for position in positions[start:end].tolist()]
            word_indices[start:end] = [UNKNOWN_WORD_INDEX if index is None else index for index in labelled_word_ids]
        elif len(words) == end - start:
            word_indices[start:end] = np.arange(len(words))
    return word_indices


def describe_label_positions(
    dataset: Any,
    tokens: csr_array,
    example_indices: np.ndarray,
    positions: np.ndarray,
    tokenizer: PreTrainedTokenizerBase | None,
) -> pd.DataFrame:
    """Find the word at each label position. A word without tokens, such as U+200B, has no position.

    Args:
        dataset: The user's dataset, whose column `tokens` or `words` may hold each example's words.
        tokens (`csr_array`): Each example's token ids without padding, in order, as column indices.
        example_indices (`numpy.ndarray`): The example of each label position, in ascending order.
        positions (`numpy.ndarray`): The index of each label position among its example's tokens.
        tokenizer (`PreTrainedTokenizerBase`, *optional*): The tokenizer that made `tokens`.

    Returns:
        `pandas.DataFrame`: One row for each label position. `word_index` is the index in the example's list of words,
        or -1. `text` is that word, or the decoded tokens up to the next position if the word is unknown or has several
        positions. The column `text` is absent if there is neither a list of words nor a tokenizer.
    """
    word_lists = _read_word_lists(dataset)
    table = pd.DataFrame({"word_index": np.full(len(positions), UNKNOWN_WORD_INDEX)})
    if word_lists is not None:
        table["word_index"] = _align_words(word_lists, tokens, example_indices, positions, tokenizer)
    elif tokenizer is None:
        return table

    word_indices, texts = table["word_index"].to_numpy(), np.full(len(positions), "", object)
    shares_word = table.assign(example_index=example_indices).duplicated(keep=False).to_numpy()
    is_whole_word = (word_indices != UNKNOWN_WORD_INDEX) & ~shares_word
    if word_lists is not None:
        pairs = zip(example_indices[is_whole_word].tolist(), word_indices[is_whole_word].tolist(), strict=True)
        texts[is_whole_word] = [word_lists[example_index][word_index] for example_index, word_index in pairs]
    if tokenizer is not None and not is_whole_word.all():
        starts = tokens.indptr[example_indices] + positions
        ends = np.minimum(np.append(starts[1:], tokens.nnz), tokens.indptr[example_indices + 1])
        spans = zip(starts[~is_whole_word], ends[~is_whole_word], strict=True)
        pieces = [tokens.indices[start:end].tolist() for start, end in spans]
        texts[~is_whole_word] = [text.strip() for text in tokenizer.batch_decode(pieces, skip_special_tokens=True)]
    return table.assign(text=texts.tolist())
