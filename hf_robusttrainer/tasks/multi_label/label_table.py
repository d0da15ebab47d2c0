"""The label table for several classes per row. An answer lists the names of the row's classes."""

from typing import Any

import numpy as np
import pandas as pd

from ..base.label_table import LabelTable, convert_to_python, get_class_name


class MultiLabelTable(LabelTable):
    """Each row has a binary label position for each class."""

    task = "multi_label"

    @classmethod
    def is_valid_answer(cls, answer: Any, names: list[str]) -> bool:
        return isinstance(answer, list) and all(name in names for name in answer)

    @classmethod
    def parse_label(cls, label: Any, names: list[str]) -> list[str]:
        """`label` has the names or ids of classes, or 0 or 1 for each class."""
        items = list(map(convert_to_python, label)) if isinstance(label, list | tuple | set | frozenset) else [label]
        # With two classes, the integers 0 and 1 are the ids of both.
        are_both_ids = all(type(item) is int for item in items) and sorted(items) == [0, 1]
        if len(items) == len(names) and all(item in (0, 1) for item in items) and not are_both_ids:
            return [name for name, item in zip(names, items, strict=True) if item == 1]
        selected_names = {get_class_name(item, names) for item in items}
        return [name for name in names if name in selected_names]

    @classmethod
    def disambiguate_labels(cls, labels: list[Any], names: list[str]) -> list[Any]:
        """With two classes, `[0, 1]` is a multi-hot vector if all other labels are."""
        vectors = [label for label in labels if not cls.is_abstention(label)]
        if all(isinstance(label, list) and len(label) == len(names) and set(label) <= {0, 1} for label in vectors):
            return [label if cls.is_abstention(label) else list(map(float, label)) for label in labels]
        return labels

    @property
    def _is_counted(self) -> np.ndarray:
        return self.table["label"].to_numpy() == 1

    def encode_answer(self, answer: list[str]) -> np.ndarray:
        return np.array([name in answer for name in self.names], np.int64)

    def decode_answer(self, values: np.ndarray) -> list[str]:
        return [self.names[class_id] for class_id in np.flatnonzero(values == 1)]

    def get_display_columns(self, rows: Any) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {}
        for id_column, name_column in (("label", "label_name"), ("suggested_label", "suggested_name")):
            parts = self.split_by_row(self.table[id_column], rows)
            columns[id_column] = [np.flatnonzero(part == 1).tolist() for part in parts]
            columns[name_column] = self.get_answers(rows, id_column)
        return columns

    def to_pandas(self) -> pd.DataFrame:
        table = super().to_pandas()
        table.insert(2, "class_name", pd.Categorical.from_codes(table["position"], self.names))
        return table
