"""The label column of a multi-label dataset: multi-hot vectors, or lists of class ids."""

from collections.abc import Mapping
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from ...detection import UNLABELLED
from ..base.dataset_column import DatasetColumn, validate_encoded


class MultiLabelDatasetColumn(DatasetColumn):
    """Each value has 0 or 1 for each class. Its label is the sorted tuple of the row's class ids."""

    def __init__(self, feature: Any, values: list[Any], class_names: list[str]) -> None:
        super().__init__(feature, values)
        self._class_count = len(self.class_names or class_names)

    @classmethod
    def from_arrow(cls, values: pa.ChunkedArray, feature: Any, class_names: list[str]) -> DatasetColumn:
        validate_encoded(values)
        column = cls(feature, values.to_pylist(), class_names)
        lengths = {len(value) for value in column.values if isinstance(value, list)}
        is_multi_hot = lengths <= {column._class_count}
        return column if is_multi_hot else ClassListDatasetColumn(feature, column.values, class_names)

    @classmethod
    def create_unlabelled(cls, row_count: int, class_names: list[str]) -> DatasetColumn:
        values = [[float(UNLABELLED)] * len(class_names)] * row_count
        return cls(datasets.List(datasets.Value("float32")), values, class_names)

    def serialize_label(self, label: Any) -> Any:
        return [float(class_id in label) for class_id in range(self._class_count)]

    def deserialize_label(self, data: Any) -> Any:
        return tuple(np.flatnonzero(data).tolist())

    def decode_value(self, value: Any) -> Any:
        numbers = np.asarray(value, float).ravel()
        return tuple(np.flatnonzero(numbers > 0.5).tolist()) if (numbers >= 0).any() else None

    def encode_label(self, label: Any, current_value: Any) -> Any:
        if label is None:
            return current_value
        template = np.zeros(self._class_count, int) if current_value is None else np.asarray(current_value)
        return np.isin(np.arange(template.size), label).astype(template.dtype).reshape(template.shape).tolist()

    def encode_answer(
        self, answer: Any, class_ids: Mapping[str, int], entry: Mapping[str, Any], original_label: Any
    ) -> Any:
        return tuple(sorted(class_ids[name] for name in answer)) if set(answer) <= class_ids.keys() else None


class ClassListDatasetColumn(MultiLabelDatasetColumn):
    """Each value lists the ids of the row's classes."""

    def decode_value(self, value: Any) -> Any:
        return None if value is None else tuple(sorted(set(value)))

    def encode_label(self, label: Any, current_value: Any) -> Any:
        return current_value if label is None else list(label)
