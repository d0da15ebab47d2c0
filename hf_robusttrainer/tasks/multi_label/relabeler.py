"""Adding classes to a row's list of labels in a file, and removing others."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from ...data.cells import get_cell_labels, is_blank
from ..base.relabeler import ClassRelabeler

# An empty list or cell would say that the row has no class.
MISSING_LABEL = "N/A"


class MultiLabelRelabeler(ClassRelabeler):
    """The labels that stay keep their order and spelling, and new ones follow them."""

    task = "multi_label"
    is_multi_label = True

    def __init__(self, column: pd.Series, classes: Sequence[str]) -> None:
        super().__init__(column, classes)
        if all(map(is_blank, column.tolist())):
            # Beside lists in brackets, the cells that stay blank remain unlabelled.
            self.serialize_list = partial(json.dumps, ensure_ascii=False)

    def replace_item(self, item: Any, old: list[str] | None, new: list[str]) -> Any:
        name = self.find_class(item)
        is_removed = not get_cell_labels([item]) or (name is not None and name not in new)
        return None if is_removed else item

    def get_added_classes(self, old: list[str] | None, new: list[str]) -> list[str]:
        return [name for name in new if name not in (old or [])]

    def relabel(self, cell: Any, old: list[str] | None, new: list[str] | None) -> Any:
        if new is None:
            return MISSING_LABEL if isinstance(cell, str) else None
        return super().relabel(cell, old, new)

    def relabel_scalar(self, cell: Any, old: list[str] | None, new: list[str]) -> Any:
        if cell is None:
            return self.relabel_list([], old, new)
        if len(new) != 1:
            raise ValueError(f"The label {cell!r} is no list, so it cannot become {new}. Save the labels as lists.")
        return self.create_item(new[0])

    def relabel_repeated(self, cells: list[str], old: list[str] | None, new: list[str] | None) -> list[Any]:
        items = [MISSING_LABEL] if new is None else self.relabel_list(cells, old, new)
        return items + [""] * (len(cells) - len(items))

    @staticmethod
    def describe_change(old: list[str] | None, new: list[str]) -> list[str]:
        old = old or []
        return [f"+ {name}" for name in new if name not in old] + [f"- {name}" for name in old if name not in new]
