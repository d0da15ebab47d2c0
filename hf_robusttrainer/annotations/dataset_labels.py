"""`DatasetLabels`: a dataset's label column with the columns that record its review."""

import json
from collections import defaultdict
from dataclasses import replace
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.arrow import read_stored_table
from ..tasks import get_task
from .annotations_column import (
    DATASET_ORIGIN,
    build_annotations_column,
    convert_annotations_to_table,
    convert_table_to_annotations,
    read_annotations_table,
    replace_columns,
)
from .columns import (
    ANNOTATIONS_COLUMN,
    BEFORE_REVIEW_COLUMN,
    DISCARDED_ROWS_COLUMN,
    SAMPLING_PROBABILITY_COLUMN,
    VERIFIED_COLUMN,
)
from .entries import Entry
from .store import Annotation


def _read_optional_column(dataset: datasets.Dataset, name: str) -> list[Any]:
    if name not in dataset.column_names:
        return [None] * len(dataset)
    return read_stored_table(dataset, [name])[name].to_pylist()


def read_removed_entries(dataset: datasets.Dataset) -> list[Entry]:
    """Return the entries of the discarded rows that `apply_decisions` has removed from `dataset`."""
    cells = dict.fromkeys(filter(None, _read_optional_column(dataset, DISCARDED_ROWS_COLUMN)))
    return [entry for cell in cells for entry in json.loads(cell)]


class DatasetLabels:
    """Reads, changes and writes the labels of `dataset`. A label is in the form of `DatasetColumn.decode_value`.

    Args:
        dataset (`datasets.Dataset`): The dataset, which is not changed.
        task (`str`): The task type.
        class_names (`list[str]`): The names of the classes or outputs.
        label_column (`str`, *optional*): The label column. By default it is found by its usual names, and a dataset
            that has none gets one in which every row is unlabelled.
    """

    def __init__(
        self, dataset: datasets.Dataset, task: str, class_names: list[str], label_column: str | None = None
    ) -> None:
        column_class = get_task(task).dataset_column_class
        if label_column and label_column not in dataset.column_names:
            raise ValueError(f"label_column={label_column!r} is not among the dataset's {dataset.column_names}.")
        usual_names = [name for name in column_class.usual_names if name in dataset.column_names]
        self.dataset, self.column_name = dataset, label_column or next(iter(usual_names), "label")
        if self.column_name in dataset.column_names:
            values = read_stored_table(dataset, [self.column_name])[self.column_name]
            self.column = column_class.from_arrow(values, dataset.features[self.column_name], class_names)
        else:
            self.column = column_class.create_unlabelled(len(dataset), class_names)

        self.labels = [self.column.decode_value(value) for value in self.column.values]
        self.is_verified = [bool(value) for value in _read_optional_column(dataset, VERIFIED_COLUMN)]
        self._values = list(self.column.values)
        self._values_before_review = _read_optional_column(dataset, BEFORE_REVIEW_COLUMN)
        self._probabilities = [value or 0.0 for value in _read_optional_column(dataset, SAMPLING_PROBABILITY_COLUMN)]
        self._labels_before_review = {
            row: self.column.decode_value(self._values_before_review[row])
            for row in np.flatnonzero(self.is_verified).tolist()
        }
        self.original_labels = list(self.labels)
        for row, label in self._labels_before_review.items():
            if label is not None:
                self.original_labels[row] = label
        self._annotations_table = read_annotations_table(dataset)
        self._removed_entries = read_removed_entries(dataset)
        self._removed_keys = {(entry["row"], entry["fingerprint"]) for entry in self._removed_entries}

    def is_removed(self, entry: Entry) -> bool:
        """Return whether an earlier round has discarded the row of `entry` and removed it from the dataset."""
        return entry["label"] is None and (entry["row"], entry["fingerprint"]) in self._removed_keys

    def get_earlier_annotations(self) -> list[Annotation]:
        """Return the annotations of earlier rounds: one for each verified row, and those in `label_annotations`."""
        annotations = []
        for annotation in convert_table_to_annotations(self._annotations_table):
            label = None if annotation.label is None else self.column.deserialize_label(annotation.label)
            row = annotation.example_index
            # The user may have edited a verified label since it was recorded.
            if not (annotation.is_human and self.is_verified[row] and label != self.labels[row]):
                annotations.append(replace(annotation, label=label))
        recorded_rows = {annotation.example_index for annotation in annotations if annotation.is_human}
        annotations += [
            Annotation(row, self.labels[row]) for row in self._labels_before_review if row not in recorded_rows
        ]
        return annotations

    def has_review(self, row: int) -> bool:
        """Return whether a row came discarded, or verified with its label before the review."""
        return row in self._labels_before_review and (
            self._labels_before_review[row] is not None or self.labels[row] is None
        )

    def get_label_before_review(self, row: int, default: Any) -> Any:
        """Return what `label_before_review` records for a row that came verified, and otherwise `default`."""
        return self._labels_before_review.get(row, default)

    def _encode_label(self, row: int, label: Any) -> Any:
        """Reuse a stored value that decodes to `label`, so that a confirmed value stays exactly as it is."""
        for value in (self.column.values[row], self._values_before_review[row]):
            if value is not None and self.column.decode_value(value) == label:
                return value
        return self.column.encode_label(label, self.column.values[row])

    def set_label(self, row: int, label: Any, is_verified: bool, label_before_review: Any = None) -> None:
        """Change one row. A verified row whose `label` is `None` is discarded."""
        value = self._encode_label(row, label)
        value_before_review = None if label_before_review is None else self._encode_label(row, label_before_review)
        self._values[row], self._values_before_review[row] = value, value_before_review
        self.labels[row], self.is_verified[row] = label, is_verified

    def set_sampling_probability(self, row: int, probability: float) -> None:
        """Record the probability of a row, unless an earlier round has."""
        self._probabilities[row] = self._probabilities[row] or probability

    def set_review_annotations(self, annotations: list[Annotation]) -> None:
        """Replace the lines of `label_annotations` that came from decisions."""
        annotations = [
            item if item.label is None else replace(item, label=self.column.serialize_label(item.label))
            for item in annotations
        ]
        dataset_lines = self._annotations_table.filter(pc.field("origin") == DATASET_ORIGIN)
        self._annotations_table = pa.concat_tables([dataset_lines, convert_annotations_to_table(annotations)])

    def _build_removed_entries_column(self, removed_entries: dict[int, Entry]) -> list[str | None]:
        """Attach the entry of each removed row to the next remaining row, so that later reports know the discard."""
        cells = _read_optional_column(self.dataset, DISCARDED_ROWS_COLUMN)
        kept_rows = np.setdiff1d(np.arange(len(cells)), list(removed_entries))
        entries_by_row: dict[int, list[Entry]] = defaultdict(list)
        for row, entry in removed_entries.items() if len(kept_rows) else ():
            next_row = int(kept_rows[min(int(np.searchsorted(kept_rows, row)), len(kept_rows) - 1)])
            entries_by_row[next_row] += [*json.loads(cells[row] or "[]"), entry | {"removed": True}]
        for row, entries in entries_by_row.items():
            cells[row] = json.dumps([*json.loads(cells[row] or "[]"), *entries])
        return cells

    def to_dataset(self, removed_entries: dict[int, Entry] | None = None) -> datasets.Dataset:
        """Return the dataset with the current labels and review columns, and without the rows in `removed_entries`."""
        columns: dict[str, tuple[Any, Any]] = {
            self.column_name: self.column.build_label_column(self._values),
            VERIFIED_COLUMN: (self.is_verified, datasets.Value("bool")),
            BEFORE_REVIEW_COLUMN: self.column.build_before_review_column(self._values_before_review),
            SAMPLING_PROBABILITY_COLUMN: (self._probabilities, datasets.Value("float32")),
        }
        if len(self._annotations_table) or ANNOTATIONS_COLUMN in self.dataset.column_names:
            columns[ANNOTATIONS_COLUMN] = build_annotations_column(self._annotations_table, len(self.dataset)), None
        if not removed_entries:
            return replace_columns(self.dataset, columns)
        columns[DISCARDED_ROWS_COLUMN] = self._build_removed_entries_column(removed_entries), datasets.Value("string")
        kept_rows = [row for row in range(len(self.dataset)) if row not in removed_entries]
        return replace_columns(self.dataset, columns).select(kept_rows)
