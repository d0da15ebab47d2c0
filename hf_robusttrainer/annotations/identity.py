"""The identity of an example apart from its label: its id, its text, and the fingerprint that decisions store."""

import hashlib
from itertools import pairwise
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa

from ..data.arrow import LIST_ARRAYS, iterate_stored_batches, read_stored_table
from .columns import WORD_COLUMN_NAMES

ID_NAMES = ("id", "idx", "uid", "key", "row_id", "issue_id", "issue key", "number")
TEXT_WORDS = ("text", "sentence", "question", "premise", "hypothesis", "title", "summary", "body", "content")


def _get_content_columns(dataset: datasets.Dataset) -> list[str]:
    """Return the columns that a review does not change."""
    return [name for name in dataset.column_names if "label" not in name.lower() and "verified" not in name.lower()]


def _find_id_column(dataset: datasets.Dataset) -> list[str]:
    return [name for id_name in ID_NAMES for name in dataset.column_names if name.lower() == id_name][:1]


def get_string_columns(dataset: datasets.Dataset) -> list[str]:
    """Return the string columns that are neither ids nor labels."""
    strings = [field.name for field in dataset.data.schema if field.type in (pa.string(), pa.large_string())]
    return [name for name in _get_content_columns(dataset) if name in strings and name not in _find_id_column(dataset)]


def _get_text_columns(dataset: datasets.Dataset) -> list[str]:
    """Return the string columns with a usual name for text, or all of them if none has such a name."""
    names = get_string_columns(dataset)
    return [name for name in names if any(word in name.lower() for word in TEXT_WORDS)] or names


def _get_word_columns(dataset: datasets.Dataset) -> list[str]:
    """Return the columns that hold each example's list of words."""
    return [
        field.name
        for field in dataset.data.schema
        if field.name.lower() in WORD_COLUMN_NAMES
        and getattr(field.type, "value_type", None) in (pa.string(), pa.large_string())
    ]


def get_input_columns(dataset: datasets.Dataset, text_columns: list[str]) -> list[str]:
    """Return the columns in which duplicates agree: `text_columns` and all arrays, or else all but the id."""
    names = [name for name in _get_content_columns(dataset) if name.lower() not in ID_NAMES]
    if not text_columns or not {*text_columns} <= {*names}:
        return names
    return [name for name in names if name in text_columns or pa.types.is_nested(dataset.data.schema.field(name).type)]


def get_identity_columns(dataset: Any) -> list[str]:
    """Return the id and the words or text, which tokenising preserves, or all inputs of a dataset without text."""
    if not isinstance(dataset, datasets.Dataset):
        return []
    text_columns = _get_word_columns(dataset) or _get_text_columns(dataset)
    return [*_find_id_column(dataset), *text_columns] if text_columns else _get_content_columns(dataset)


def flatten_lists(array: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return a column's innermost values, and the offsets of each row's values among them."""
    values, bounds = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array, np.arange(len(array) + 1)
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    while isinstance(values, LIST_ARRAYS):
        bounds = np.concatenate([[0], values.value_lengths().fill_null(0).to_numpy().cumsum()])[bounds]
        values = values.flatten()
    return values, bounds


def contains_numbers(array: pa.Array) -> bool:
    return pa.types.is_integer(array.type) or pa.types.is_floating(array.type)


def _encode_as_bytes(array: pa.Array, whole: bool) -> list[bytes]:
    """Return the bytes to hash for each value. Unless `whole`, an image or a long array is subsampled."""
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    if isinstance(array, pa.StructArray):
        if whole and {field.name for field in array.type} == {"bytes", "path"}:
            # An image is the same under any file name.
            files = [file or {} for file in array.to_pylist()]
            return [file.get("bytes") or str(file.get("path")).encode() for file in files]
        return [
            b"".join(parts) for parts in zip(*(_encode_as_bytes(part, whole) for part in array.flatten()), strict=True)
        ]
    values, bounds = flatten_lists(array)
    if values is not array and contains_numbers(values):
        numbers = values.to_numpy(zero_copy_only=False).astype("<f4", copy=False)
        return [
            numbers[start : end : 1 if whole else 1 + (end - start) // 256].tobytes()
            for start, end in pairwise(bounds.tolist())
        ]
    end = None if whole else 4096
    return [value[:end] if isinstance(value, bytes) else str(value).encode() for value in array.to_pylist()]


def compute_fingerprints(dataset: Any, columns: list[str], whole: bool = False) -> np.ndarray:
    """Return a 64-bit hash of each row's `columns`. Stored decisions depend on it, so it must never change.

    With `whole`, it covers all of an image or a long array, and no file name.
    """
    if not columns:
        return np.zeros(len(dataset), np.uint64)
    digests = bytearray()
    for batch in iterate_stored_batches(dataset, columns):
        for values in zip(*(_encode_as_bytes(column, whole) for column in batch.columns), strict=True):
            digests += hashlib.sha256(b"\0".join(values)).digest()[:8]
    return np.frombuffer(digests, "<u8")


def read_row_ids(dataset: Any) -> pd.Series | None:
    names = _find_id_column(dataset) if isinstance(dataset, datasets.Dataset) else []
    return read_stored_table(dataset, names)[names[0]].to_pandas() if names else None


def describe_rows(dataset: Any) -> pd.DataFrame:
    """Return the column `fingerprint`, and `id` if the dataset has one."""
    described = pd.DataFrame({"fingerprint": compute_fingerprints(dataset, get_identity_columns(dataset))})
    return described if (ids := read_row_ids(dataset)) is None else described.assign(id=ids)
