"""The label table for one class per row. An answer is the name of that class."""

from typing import Any

import numpy as np
import pyarrow as pa

from ..base.label_table import REVIEW_COLUMNS, LabelTable, get_class_name


class SingleLabelTable(LabelTable):
    """Each row is one label position, so `table` is the report's table of rows."""

    task, has_columns, has_row_classes = "single_label", False, True

    @classmethod
    def is_valid_answer(cls, answer: Any, names: list[str]) -> bool:
        return isinstance(answer, str) and answer in names

    @classmethod
    def parse_label(cls, label: Any, names: list[str]) -> str:
        return get_class_name(label, names)

    @classmethod
    def is_vote_list_type(cls, cell_type: pa.DataType, names: list[str]) -> bool:
        return pa.types.is_nested(cell_type)

    def encode_answer(self, answer: str) -> np.ndarray:
        return np.array([self.names.index(answer)])

    def decode_answer(self, values: np.ndarray) -> str:
        return self.names[values[0]]

    def get_slice(self, row: int) -> slice:
        return slice(row, row + 1)

    def summary(self) -> dict[str, np.ndarray]:
        names = (*REVIEW_COLUMNS, "suggested_label", "score", "flagged", "alternative_label")
        return {name: self.table[name].to_numpy() for name in names}
