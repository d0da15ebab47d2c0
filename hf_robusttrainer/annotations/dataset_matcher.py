"""Matches decisions to the rows of a `datasets.Dataset`."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from ..data.arrow import read_stored_table
from ..data.text_columns import TextColumns
from .class_mapping import map_class_names
from .dataset_labels import DatasetLabels
from .decisions import Decisions
from .entries import Entry
from .identity import compute_fingerprints, get_input_columns
from .matching import RowMatcher, group_rows_by_hash

# The identity columns of decisions that come from the command.
COMMAND_IDENTITY_COLUMNS = (["id", "text"], ["text"])


class DatasetMatcher(RowMatcher):
    """Matches `decisions` to the rows of `labels.dataset`, and encodes their labels as its label column does."""

    def __init__(self, decisions: Decisions, labels: DatasetLabels) -> None:
        super().__init__(decisions)
        self.dataset, self.labels = labels.dataset, labels
        columns = decisions.identity_columns
        if not columns:
            raise decisions.create_mismatch_error("the report came from a torch dataset, whose rows have no identity")
        missing_columns = [name for name in columns if name not in self.dataset.column_names]
        if missing_columns and not len(self._command_fingerprints):
            raise decisions.create_mismatch_error(
                f"they know rows by {missing_columns}, and its columns are {self.dataset.column_names}"
            )
        self._fingerprints = np.zeros(0, np.uint64) if missing_columns else compute_fingerprints(self.dataset, columns)
        self._class_ids = map_class_names(decisions, labels.column, self.find_rows, labels.original_labels)

    @cached_property
    def _command_fingerprints(self) -> np.ndarray:
        """The fingerprints that the command computes, after it joins the text columns and collapses white space."""
        columns = self.decisions.identity_columns
        if columns not in COMMAND_IDENTITY_COLUMNS:
            return np.zeros(0, np.uint64)
        scalar_columns = [field.name for field in self.dataset.data.schema if not pa.types.is_nested(field.type)]
        table = read_stored_table(self.dataset, scalar_columns).to_pandas()
        try:
            texts = TextColumns(self.decisions.text_columns).get_texts(table)[columns]
        except (KeyError, ValueError):
            return np.zeros(0, np.uint64)
        return compute_fingerprints(datasets.Dataset.from_pandas(texts, preserve_index=False), columns)

    @cached_property
    def input_hashes(self) -> np.ndarray:
        """A hash that is equal for rows that give the model the same input, whatever their ids."""
        columns = get_input_columns(self.dataset, self.decisions.text_columns)
        columns = [name for name in columns if name != self.labels.column_name]
        return compute_fingerprints(self.dataset, columns) if columns else np.arange(len(self.dataset), dtype=np.uint64)

    def find_rows(self, fingerprints: Collection[int]) -> dict[int, list[int]]:
        rows = group_rows_by_hash(self._fingerprints, fingerprints)
        if missing_fingerprints := set(fingerprints) - set(rows):
            rows |= group_rows_by_hash(self._command_fingerprints, missing_fingerprints)
        return rows

    def are_identical(self, rows: list[int]) -> bool:
        return bool((self.input_hashes[rows] == self.input_hashes[rows[0]]).all())

    def get_original_label(self, row: int) -> Any:
        return self.labels.original_labels[row]

    def is_checked(self, row: int) -> bool:
        return self.labels.is_verified[row]

    def encode_label(self, entry: Entry, row: int, label: Any) -> Any:
        return self.labels.column.encode_answer(label, self._class_ids, entry, self.get_original_label(row))

    def is_already_removed(self, entry: Entry) -> bool:
        return self.labels.is_removed(entry)
