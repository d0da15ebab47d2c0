"""`DatasetColumn`: converts between a dataset's label column and labels that can be compared and hashed."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import datasets
import pyarrow as pa


def validate_encoded(values: pa.ChunkedArray) -> None:
    """Raise a `ValueError` if the label column holds strings."""
    if "string" in str(values.type):
        raise ValueError(f"The labels have the type {values.type}. Encode them as numbers first.")


class DatasetColumn(ABC):
    """A dataset's label column, as `apply_decisions` reads and writes it.

    A *value* is a cell as the dataset stores it. A *label* is its decoded form: a class id, a tuple, or `None` for an
    unlabelled or discarded row. An *answer* is a label as decisions store it, with class names.

    Args:
        feature: The column's `datasets` feature.
        values (`list`): The column's cells.
    """

    # The column is found by the first of these names that the dataset has.
    usual_names: ClassVar[tuple[str, ...]] = ("labels", "label")
    # Whether some value makes Trainer ignore a row. If none does, a discarded row is removed.
    can_ignore_rows: ClassVar[bool] = False
    # Whether each value is one class id.
    holds_class_ids: ClassVar[bool] = False

    def __init__(self, feature: Any, values: list[Any]) -> None:
        self.feature, self.values = feature, values
        class_feature = getattr(feature, "feature", feature)
        self.class_names = list(class_feature.names) if isinstance(class_feature, datasets.ClassLabel) else None

    @classmethod
    def from_arrow(cls, values: pa.ChunkedArray, feature: Any, class_names: list[str]) -> "DatasetColumn":
        """Return the column object that suits the type of `values`."""
        validate_encoded(values)
        return cls(feature, values.to_pylist())

    @classmethod
    @abstractmethod
    def create_unlabelled(cls, row_count: int, class_names: list[str]) -> "DatasetColumn":
        """Return a column in which every row is unlabelled."""

    @abstractmethod
    def decode_value(self, value: Any) -> Any:
        """Return the label of a stored value."""

    @abstractmethod
    def encode_label(self, label: Any, current_value: Any) -> Any:
        """Return the value to store for `label`, in the shape of the row's `current_value`."""

    @abstractmethod
    def encode_answer(
        self, answer: Any, class_ids: Mapping[str, int], entry: Mapping[str, Any], original_label: Any
    ) -> Any:
        """Return the label for `answer`, or `None` if the dataset lacks one of its classes.

        Args:
            answer: A label as decisions store it.
            class_ids (`Mapping`): From a class name to its id in this column.
            entry (`Mapping`): The decisions entry that holds `answer`.
            original_label: The label that the row has in this column before any review.
        """

    def serialize_label(self, label: Any) -> Any:
        """Return `label` as JSON data that `LabelTable.parse_label` and `deserialize_label` read."""
        return label

    def deserialize_label(self, data: Any) -> Any:
        """The inverse of `serialize_label`."""
        return tuple(data) if isinstance(data, list) else data

    def build_label_column(self, values: list[Any]) -> tuple[list[Any], Any]:
        """Return the values and the feature of the corrected label column."""
        return values, self.feature

    def build_before_review_column(self, values: list[Any]) -> tuple[list[Any], Any]:
        """Return the values and the feature of `label_before_review`. An unknown value is `None` in `values`."""
        return self.build_label_column(values)
