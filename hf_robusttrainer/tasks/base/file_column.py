"""The base class for a task type's label column in a user's file."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ...data.label_format import LabelFormat
from ...data.label_lists import ListNotation, get_list_items

MISSING_CLASS = -100


class FileColumn(LabelFormat):
    """The defaults that task types share. `LabelFormat` documents the methods."""

    problem_type: ClassVar[str]
    # The class of the dtype that `parse` returns, by which labels identify their task type.
    dtype_class: ClassVar[type]
    has_classes: ClassVar[bool] = True
    is_multi_label: ClassVar[bool] = False

    def parse_sparse(self, column: pd.Series, classes: Sequence[str] | None) -> pd.Series:
        return self.parse(column, classes)

    def list_labels(self, column: pd.Series, classes: Sequence[str] | None) -> list[list[str]]:
        return ListNotation.detect(column, classes, self.is_multi_label).list_labels(column)

    def split_votes(self, column: pd.Series) -> list[list[Any] | None]:
        return [get_list_items(cell) for cell in column.tolist()]

    def holds_votes(self, column: pd.Series) -> bool:
        return any(self.split_votes(column))

    def get_strata(self, labels: pd.Series) -> np.ndarray:
        """Return the stratum of each row for a held-out split. It is negative for a missing label."""
        return self.to_array(labels)

    def describe(self, labels: pd.Series) -> str:
        return f"in {np.count_nonzero(self.count_classes(labels)):,} classes."

    def suggest_task(self, column: pd.Series) -> str | None:
        return None
