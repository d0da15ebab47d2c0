"""A file's column with one class for each row. It is parsed into a categorical."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...data.cells import get_cell_labels
from ...data.class_names import validate_single_labels
from ...data.column_names import LABEL_COLUMNS
from ...data.label_lists import parse_single_labels
from ...data.numbers import normalize_numbers, parse_candidates
from ..base.file_column import MISSING_CLASS, FileColumn

# A column with more distinct numbers than this probably holds amounts.
MAX_NUMERIC_CLASS_COUNT = 20


def _have_repeated_labels(lists: list[list[Any] | None]) -> bool:
    """Distinguish lists of votes, in which annotators often agree, from sets of labels, which name no class twice."""
    label_lists = [get_cell_labels(items) for items in lists if items and len(items) > 1]
    return sum(len(set(names)) < len(names) for names in label_lists) > len(label_lists) / 4


class SingleLabelFileColumn(FileColumn):
    task = "single_label"
    problem_type = "single_label_classification"
    dtype_class = pd.CategoricalDtype
    default_names = LABEL_COLUMNS

    def parse(self, column: pd.Series, classes: Sequence[str] | None) -> pd.Series:
        return parse_single_labels(column, classes)

    def split_votes(self, column: pd.Series) -> list[list[Any] | None]:
        cells = column.tolist()
        delimited_lists = [
            re.split("[,;]", cell) if isinstance(cell, str) and re.match(r"[^[{].*[,;]", cell) else None
            for cell in cells
        ]
        lists = super().split_votes(column)
        if not _have_repeated_labels(delimited_lists):
            return lists
        return [items or delimited for items, delimited in zip(lists, delimited_lists, strict=True)]

    def holds_votes(self, column: pd.Series) -> bool:
        return _have_repeated_labels(self.split_votes(column))

    def aggregate_votes(self, votes: pd.Series) -> pd.Series:
        counts = votes.groupby([votes.index, votes.cat.codes.to_numpy()]).size()
        winners = counts[counts == counts.groupby(level=0).transform("max")].index
        winners = winners[~winners.get_level_values(0).duplicated(keep=False)]
        labels = pd.Categorical.from_codes(winners.get_level_values(1), dtype=votes.dtype)
        return pd.Series(labels, winners.get_level_values(0))

    def get_class_names(self, labels: pd.Series) -> list[str]:
        return labels.cat.categories.tolist()

    def count_classes(self, labels: pd.Series) -> np.ndarray:
        return labels.value_counts(sort=False).to_numpy()

    def to_array(self, labels: pd.Series) -> np.ndarray:
        return np.where(labels.isna(), MISSING_CLASS, labels.cat.codes.to_numpy(np.int64))

    def from_array(self, values: np.ndarray, like: pd.Series) -> pd.Series:
        return pd.Series(pd.Categorical.from_codes(values.clip(min=-1), dtype=like.dtype), like.index)

    def to_answers(self, labels: pd.Series) -> list[Any]:
        return [None if pd.isna(name) else name for name in labels]

    def validate(self, labels: pd.Series, column_name: str) -> None:
        validate_single_labels(labels, column_name)

    def suggest_task(self, column: pd.Series) -> str | None:
        label_lists = self.list_labels(column, None)
        names = {name for labels in label_lists for name in labels}
        if len(names) > MAX_NUMERIC_CLASS_COUNT:
            candidates = parse_candidates(normalize_numbers(pd.Series(list(names))))
            if candidates.notna().any(axis=1).all():
                return f"If {column.name!r} holds amounts and not classes, pass --task regression."
        joins_classes = any(item.strip() in names for name in names for item in re.split("[,;]", name)[1:])
        has_lists = any(len(labels) > 1 for labels in label_lists) or any(
            re.match(r"\[.*,.*\]$", name) for name in names
        )
        return "To train on several labels a row, pass --task multi_label." if joins_classes or has_lists else None
