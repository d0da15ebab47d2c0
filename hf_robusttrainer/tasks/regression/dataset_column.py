"""The label column of a regression dataset: one number for each output."""

import math
from collections.abc import Mapping
from typing import Any

import datasets
import numpy as np

from ..base.dataset_column import DatasetColumn
from .label_table import convert_to_float64, restore_precision


class RegressionDatasetColumn(DatasetColumn):
    """Each value is a number or a list of numbers. Its label is a tuple of floats, with `None` for a missing one."""

    @classmethod
    def create_unlabelled(cls, row_count: int, class_names: list[str]) -> DatasetColumn:
        if len(class_names) == 1:
            return cls(datasets.Value("float64"), [math.nan] * row_count)
        return cls(datasets.List(datasets.Value("float64")), [[math.nan] * len(class_names)] * row_count)

    @property
    def _stored_dtype(self) -> str:
        return getattr(self.feature, "feature", self.feature).dtype

    def decode_value(self, value: Any) -> Any:
        numbers = value if isinstance(value, list) else [value]
        if self._stored_dtype == "float32":
            numbers = convert_to_float64(np.array(numbers, np.float32)).tolist()
        label = tuple(None if number is None or math.isnan(number) else float(number) for number in numbers)
        return None if all(number is None for number in label) else label

    def encode_label(self, label: Any, current_value: Any) -> Any:
        if label is None:
            return current_value
        numbers = [math.nan if number is None else number for number in label]
        return numbers if hasattr(self.feature, "feature") else numbers[0]

    def encode_answer(
        self, answer: Any, class_ids: Mapping[str, int], entry: Mapping[str, Any], original_label: Any
    ) -> Any:
        return self.decode_value(restore_precision(answer, entry["was"], original_label).tolist())

    def build_label_column(self, values: list[Any]) -> tuple[list[Any], Any]:
        if "float" in self._stored_dtype:
            return values, self.feature
        feature = datasets.Value("float64")
        return values, datasets.List(feature) if hasattr(self.feature, "feature") else feature
