"""The label column of a single-label dataset: class ids, or a distribution over the classes."""

from collections.abc import Mapping
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from ...detection import UNLABELLED
from ..base.dataset_column import DatasetColumn


class SingleLabelDatasetColumn(DatasetColumn):
    """Each value is a class id, which is also its label."""

    can_ignore_rows, holds_class_ids = True, True

    @classmethod
    def from_arrow(cls, values: pa.ChunkedArray, feature: Any, class_names: list[str]) -> DatasetColumn:
        if "string" in str(values.type):
            raise ValueError("Decisions apply to class ids. Convert the labels with dataset.class_encode_column.")
        column_class = SoftLabelDatasetColumn if pa.types.is_nested(values.type) else SingleLabelDatasetColumn
        return column_class(feature, values.to_pylist())

    @classmethod
    def create_unlabelled(cls, row_count: int, class_names: list[str]) -> DatasetColumn:
        return cls(datasets.ClassLabel(names=class_names), [UNLABELLED] * row_count)

    def decode_value(self, value: Any) -> Any:
        return value if value is not None and value >= 0 else None

    def encode_label(self, label: Any, current_value: Any) -> Any:
        return UNLABELLED if label is None else label

    def encode_answer(
        self, answer: Any, class_ids: Mapping[str, int], entry: Mapping[str, Any], original_label: Any
    ) -> Any:
        return class_ids.get(answer)

    def build_label_column(self, values: list[Any]) -> tuple[list[Any], Any]:
        if self.feature.dtype == "bool":
            values = [None if value is None else int(value) for value in values]
        is_too_narrow = self.feature.dtype.startswith(("uint", "bool", "null")) and UNLABELLED in values
        return values, datasets.Value("int64") if is_too_narrow or self.feature.dtype == "null" else self.feature

    def build_before_review_column(self, values: list[Any]) -> tuple[list[Any], Any]:
        return [UNLABELLED if value is None else int(value) for value in values], datasets.Value("int64")


class SoftLabelDatasetColumn(DatasetColumn):
    """Each value has a vote count or probability for each class. Its label is the class with the most."""

    @classmethod
    def create_unlabelled(cls, row_count: int, class_names: list[str]) -> DatasetColumn:
        return SingleLabelDatasetColumn.create_unlabelled(row_count, class_names)

    def decode_value(self, value: Any) -> Any:
        return int(np.argmax(value)) if value else None

    def encode_label(self, label: Any, current_value: Any) -> Any:
        total = sum(current_value)
        return [total if class_id == label else 0.0 for class_id in range(len(current_value))]

    def encode_answer(
        self, answer: Any, class_ids: Mapping[str, int], entry: Mapping[str, Any], original_label: Any
    ) -> Any:
        return class_ids.get(answer)
