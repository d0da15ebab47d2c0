"""The stored inputs of datasets as token sequences, vectors and hashes, read without a model, collator or label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array
from sklearn.preprocessing import StandardScaler

from ...annotations.identity import (
    compute_fingerprints,
    contains_numbers,
    flatten_lists,
    get_input_columns,
    iterate_stored_batches,
)
from ...data.arrow import read_stored_table
from ...detection.duplicates import find_token_duplicates, find_vector_duplicates, group_equal_values, merge_groups
from ...detection.minhash import TokenSequences, WordSequences, build_token_matrix
from .texts import join_text_columns

# Wider inputs are reduced to this size by a random projection.
MAX_VECTOR_SIZE = 128
SCALER_SAMPLE_SIZE = 50_000


@dataclass(frozen=True)
class StoredInputs:
    """The inputs of the examples of one or more concatenated datasets.

    Args:
        example_count (`int`): The number of examples.
        text_fields (`Sequence[TokenSequences]`): The tokens of each text field.
        vectors (`numpy.ndarray`, *optional*): The standardized numeric inputs of examples without text.
        hashes (`numpy.ndarray`, *optional*): A hash of the inputs other than text, unless `vectors` has them in full.
    """

    example_count: int
    text_fields: Sequence[TokenSequences] = ()
    vectors: np.ndarray | None = None
    hashes: np.ndarray | None = None

    def find_duplicates(self) -> np.ndarray:
        """Return, for each example, the lowest index in its group of exact and near duplicates."""
        if self.text_fields:
            return find_token_duplicates(self.text_fields, self.example_count, keys=self.hashes)
        groups = np.arange(self.example_count) if self.vectors is None else find_vector_duplicates(self.vectors)
        return groups if self.hashes is None else merge_groups(groups, group_equal_values(self.hashes))

    def find_overlap(self, reference_count: int) -> np.ndarray:
        """Return, for each example after the first `reference_count`, whether it has a duplicate among those."""
        return self.find_duplicates()[reference_count:] < reference_count


def _read_first_value(dataset: datasets.Dataset, column_name: str) -> pa.Array:
    return flatten_lists(dataset.data.table[column_name].slice(0, 1))[0]


def _read_token_ids(splits: Sequence[datasets.Dataset]) -> csr_array:
    """Return the stored `input_ids` without the padding."""
    token_ids, lengths = [], []
    for dataset in splits:
        has_mask = "attention_mask" in dataset.column_names
        table = read_stored_table(dataset, ["input_ids", "attention_mask"] if has_mask else ["input_ids"])
        values, offsets = flatten_lists(table["input_ids"])
        mask = flatten_lists(table["attention_mask"])[0] if has_mask else []
        is_token = np.asarray(mask, bool) if len(mask) == len(values) else np.ones(len(values), bool)
        token_ids.append(np.asarray(values, np.int32)[is_token].clip(min=0))
        lengths.append(np.diff(np.append(0, is_token.cumsum())[offsets]))
    return build_token_matrix(np.concatenate(token_ids), np.concatenate(lengths))


def _iterate_numeric_batches(
    splits: Sequence[datasets.Dataset], column_sizes: dict[str, int], stride: int = 1
) -> Iterator[np.ndarray | None]:
    """Yield every `stride`-th example of each batch with its columns concatenated, or `None` if a size differs."""
    for dataset in splits:
        for batch in iterate_stored_batches(dataset, list(column_sizes)):
            columns = []
            for name, size in column_sizes.items():
                values, offsets = flatten_lists(batch[name])
                if (np.diff(offsets) != size).any():
                    yield None
                    return
                columns.append(values.to_numpy(zero_copy_only=False).reshape(len(batch), -1)[::stride])
            vectors = np.hstack(columns, dtype=np.float32)
            vectors[~np.isfinite(vectors)] = 0
            yield vectors


def _read_vectors(splits: Sequence[datasets.Dataset], column_names: list[str]) -> np.ndarray | None:
    """Return the standardized inputs, or `None` unless every column holds numeric arrays of one size."""
    first_values = {name: _read_first_value(splits[0], name) for name in column_names}
    if not all(len(values) and contains_numbers(values) for values in first_values.values()):
        return None
    column_sizes = {name: len(values) for name, values in first_values.items()}
    example_count, input_size = sum(map(len, splits)), sum(column_sizes.values())
    scaler = StandardScaler()
    for batch in _iterate_numeric_batches(splits, column_sizes, stride=1 + example_count // SCALER_SAMPLE_SIZE):
        if batch is None:
            return None
        scaler.partial_fit(batch)
    projection = None
    if input_size > MAX_VECTOR_SIZE:
        projection = np.random.default_rng(0).standard_normal((input_size, MAX_VECTOR_SIZE), np.float32)
    vectors, start = np.empty((example_count, min(input_size, MAX_VECTOR_SIZE)), np.float32), 0
    for batch in _iterate_numeric_batches(splits, column_sizes):
        assert batch is not None
        batch -= scaler.mean_.astype(np.float32)
        batch /= scaler.scale_.astype(np.float32)
        vectors[start : start + len(batch)] = batch if projection is None else batch @ projection
        start += len(batch)
    return vectors


def read_stored_inputs(splits: Sequence[Any], model_dataset: Any, text_columns: list[str]) -> StoredInputs | None:
    """Read the inputs of `splits` in a form in which their examples can be compared.

    Args:
        splits (`Sequence`): The datasets, in the order in which their examples are numbered.
        model_dataset: One of them as its data loader has it, without the columns that the model does not read.
        text_columns (`list[str]`): The columns from which the tokens were made.

    Returns:
        `StoredInputs`, or `None` unless every split is a `datasets.Dataset` that stores the inputs.
    """
    if not all(isinstance(dataset, datasets.Dataset) and len(dataset) for dataset in (model_dataset, *splits)):
        return None
    shared_columns = set.intersection(*(set(dataset.column_names) for dataset in splits))
    model_columns = get_input_columns(model_dataset, [])
    types = {field.name: getattr(field.type, "storage_type", field.type) for field in model_dataset.data.schema}
    array_columns = [name for name in model_columns if pa.types.is_nested(types[name])]

    text_fields: list[TokenSequences] = []
    if text_columns and shared_columns.issuperset(text_columns):
        for name in text_columns:
            text_fields.append(WordSequences(pd.concat([join_text_columns(dataset, [name]) for dataset in splits])))
    elif "input_ids" in shared_columns and "input_ids" in array_columns:
        text_fields.append(_read_token_ids(splits))

    if text_fields:
        # Integer arrays beside a text are its tokens and their masks.
        columns = [
            name for name in array_columns if not pa.types.is_integer(_read_first_value(model_dataset, name).type)
        ]
    else:
        columns = array_columns or model_columns
    if not shared_columns.issuperset(columns) or not (text_fields or columns):
        return None

    vectors = _read_vectors(splits, columns) if array_columns and not text_fields else None
    hashes = None
    if vectors is None or vectors.shape[1] == MAX_VECTOR_SIZE:
        hashes = np.concatenate([compute_fingerprints(dataset, columns, whole=True) for dataset in splits])
    return StoredInputs(sum(map(len, splits)), text_fields, vectors, hashes)
