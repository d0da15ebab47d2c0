"""Batches sliced from Arrow columns, without a Python object for each row or token."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import torch
from transformers import (
    DataCollatorForTokenClassification,
    DataCollatorWithPadding,
    DefaultDataCollator,
    default_data_collator,
)

from ...data.arrow import LIST_ARRAYS, read_stored_table

# Columns up to this size are copied once. From larger ones, each batch is gathered.
MAX_BYTES = 2**26

PADDING_COLLATORS = (DataCollatorWithPadding, DataCollatorForTokenClassification)

Batch = dict[str, Any]


def is_builtin_collator(collator: Any) -> bool:
    return collator is default_data_collator or type(collator) in (*PADDING_COLLATORS, DefaultDataCollator)


@dataclass(frozen=True)
class _Column:
    """`values` has one row for each example. With `offsets`, it holds concatenated ragged rows."""

    values: np.ndarray
    offsets: np.ndarray | None = None


def _as_numpy(stored: pa.ChunkedArray, dtype: torch.dtype, is_padded: bool) -> _Column | None:
    array = stored.chunk(0) if stored.num_chunks == 1 else stored.combine_chunks()
    array, levels = array.storage if isinstance(array, pa.ExtensionArray) else array, []
    while isinstance(array, LIST_ARRAYS) and len(array) and not array.null_count:
        levels.append(array.value_lengths().to_numpy())
        array = array.flatten()
    if array.null_count or not pa.types.is_primitive(array.type) or pa.types.is_temporal(array.type):
        return None
    values = array.to_numpy(zero_copy_only=False)
    if dtype == torch.float32:
        values = values.astype(np.float32, copy=False)
    if all((lengths == lengths[0]).all() for lengths in levels) and not (is_padded and len(levels) == 1):
        return _Column(values.reshape(len(stored), *(lengths[0] for lengths in levels)))
    return _Column(values, np.concatenate([[0], np.cumsum(levels[0], dtype=np.int64)])) if len(levels) == 1 else None


class ColumnBatches:
    """Gives the batches that a built-in collator would. `create_if_equivalent` verifies that."""

    def __init__(
        self, dataset: datasets.Dataset, sources: dict[str, str], dtypes: dict[str, Any], collator: Any
    ) -> None:
        self.dataset, self.sources, self.dtypes = dataset, sources, dtypes
        self.pad_values: dict[str, int] = {}
        self.widen: Callable[[int], int] = int
        if type(collator) in PADDING_COLLATORS:
            tokenizer = collator.tokenizer
            self.pads_left, self.multiple = tokenizer.padding_side == "left", collator.pad_to_multiple_of or 1
            is_fixed = collator.padding == "max_length"
            self.min_width = (collator.max_length or tokenizer.model_max_length) if is_fixed else 0
            self.pad_values = {
                "input_ids": getattr(tokenizer, "pad_token_id", 0),
                "token_type_ids": getattr(tokenizer, "pad_token_type_id", 0),
                "attention_mask": 0,
            }
            if type(collator) is DataCollatorForTokenClassification:
                self.pad_values |= dict.fromkeys(("label", "labels"), collator.label_pad_token_id)
        self.table = dataset.data.table.select([*dict.fromkeys(sources.values())])
        self.is_copied = self.table.nbytes <= MAX_BYTES
        self.columns = self._convert_table(read_stored_table(dataset, [*sources.values()])) if self.is_copied else {}

    def _convert_table(self, table: pa.Table) -> dict[str, _Column] | None:
        """Return `None` if the rows have a shape that only the collator can handle."""
        found = {
            key: _as_numpy(table[name], self.dtypes[key], key in self.pad_values) for key, name in self.sources.items()
        }
        usable = {key: c for key, c in found.items() if c and (c.offsets is None or key in self.pad_values)}
        return usable if len(usable) == len(found) else None

    def _gather_rows(self, rows: list[int]) -> pa.Table:
        mapping = self.dataset._indices
        indices = rows if mapping is None else mapping.fast_gather(rows)[0].to_numpy().astype(int)
        # `take` would concatenate the chunks of a column for each batch.
        is_contiguous = all(column.num_chunks == 1 for column in self.table.columns)
        return self.table.take(indices) if is_contiguous else self.dataset.data.fast_gather(indices)

    def _pad_column(self, column: _Column, rows: np.ndarray, pad_value: int) -> np.ndarray:
        assert column.offsets is not None
        starts, lengths = column.offsets[rows, None], (column.offsets[rows + 1] - column.offsets[rows])[:, None]
        width = -(-max(self.widen(int(lengths.max())), self.min_width) // self.multiple) * self.multiple
        positions = np.arange(width) - (width - lengths if self.pads_left else 0)
        is_token = (positions >= 0) & (positions < lengths)
        return np.where(is_token, column.values.take(starts + positions, mode="clip"), pad_value)

    def __call__(self, rows: list[int]) -> Batch:
        """Return the batch, which is empty if the collator must build it."""
        index, batch = np.asarray(rows) if self.is_copied else np.arange(len(rows)), {}
        columns = self.columns if self.is_copied else self._convert_table(self._gather_rows(rows))
        for name, column in (columns or {}).items():
            values = (
                column.values[index]
                if column.offsets is None
                else self._pad_column(column, index, self.pad_values[name])
            )
            batch[name] = torch.from_numpy(values).to(self.dtypes[name])
        return batch

    @classmethod
    def create_if_equivalent(
        cls, dataset: Any, collator: Any, collate: Callable[[list[int]], Batch], batch_size: int
    ) -> "ColumnBatches | None":
        """Return `None` unless the columns give exactly what `collate` gives."""
        if (
            type(dataset) is not datasets.Dataset
            or dataset.format["type"] == "custom"
            or not is_builtin_collator(collator)
        ):
            return None
        rows = sorted({*np.linspace(0, len(dataset) - 1, min(8, batch_size)).astype(int).tolist()})
        expected = collate(rows)
        sources = {key: "label" if key == "labels" and "label" in dataset.column_names else key for key in expected}
        if not {*sources.values()} <= {*dataset.column_names}:
            return None
        if not all(isinstance(value, torch.Tensor) for value in expected.values()):
            return None
        batches = cls(dataset, sources, {key: value.dtype for key, value in expected.items()}, collator)
        found = batches(rows)
        is_same = found.keys() == expected.keys() and all(
            found[key].shape == value.shape and torch.allclose(found[key], value, rtol=0, atol=0, equal_nan=True)
            for key, value in expected.items()
        )
        return batches if is_same else None
