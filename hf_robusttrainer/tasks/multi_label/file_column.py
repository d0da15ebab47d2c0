"""A file's column with any number of classes for each row. It is parsed into a struct with a boolean for each class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ...data.cells import is_blank, is_list
from ...data.class_names import MAX_CLASS_COUNT, NO_LABELS_MESSAGE, match_classes, validate_class_count
from ...data.column_names import format_row
from ...data.label_lists import ListNotation, parse_serialized_list
from ..base.file_column import MISSING_CLASS, FileColumn


def _build_labels(indicators: np.ndarray, classes: Sequence[str], index: pd.Index, is_missing: Any) -> pd.Series:
    fields = [pa.array(column) for column in indicators.T]
    structs = pa.StructArray.from_arrays(fields, list(classes), mask=pa.array(is_missing, pa.bool_()))
    return pd.Series(pd.arrays.ArrowExtensionArray(structs), index)


def _get_indicators(labels: pd.Series) -> np.ndarray:
    """Return a boolean matrix with a column for each class. The row of a missing label is false."""
    return np.stack([np.asarray(field.fill_null(False)) for field in pa.array(labels).flatten()], axis=1)


def _is_empty_list(cell: Any) -> bool:
    return is_list(cell) and all(map(is_blank, cell))


def _reject_multi_hot_vectors(column: pd.Series, label_lists: list[list[str]]) -> None:
    if {name for names in label_lists for name in names} <= {"0", "1"}:
        for index, names in zip(column.index, label_lists, strict=True):
            if len(names) > len(set(names)):
                raise ValueError(
                    f"In {format_row(column, index)}, {column.name!r} holds 0 or 1 for each class. List the names of "
                    "each row's classes instead."
                )


class MultiLabelFileColumn(FileColumn):
    task = "multi_label"
    problem_type = "multi_label_classification"
    dtype_class = pd.ArrowDtype
    default_names = ("labels", "fields.labels", "label", "tags")
    is_multi_label = True

    def parse(self, column: pd.Series, classes: Sequence[str] | None) -> pd.Series:
        # A column with lists in brackets says "no class" with []. Any other column has only the blank cell for that.
        cells = column.tolist()
        texts = {cell.strip() for cell in cells if isinstance(cell, str)}
        has_brackets = any(map(is_list, cells)) or any(map(parse_serialized_list, texts))
        return self._parse(column, classes, is_blank_missing=has_brackets)

    def parse_sparse(self, column: pd.Series, classes: Sequence[str] | None) -> pd.Series:
        return self._parse(column, classes, is_blank_missing=True)

    def _parse(self, column: pd.Series, classes: Sequence[str] | None, is_blank_missing: bool) -> pd.Series:
        notation = ListNotation.detect(column, classes, is_multi_label=True)
        label_lists = notation.list_labels(column)
        _reject_multi_hot_vectors(column, label_lists)
        is_missing = [
            is_blank_missing if is_blank(cell) else not (names or _is_empty_list(notation.parse(cell)))
            for cell, names in zip(column.tolist(), label_lists, strict=True)
        ]
        row_classes, classes = match_classes(label_lists, classes)
        if not classes:
            raise ValueError(NO_LABELS_MESSAGE.format(column.name))
        if len(classes) > MAX_CLASS_COUNT:
            validate_class_count(classes, len(column), str(column.name))
        class_ids = {name: class_id for class_id, name in enumerate(classes)}
        indicators = np.zeros((len(column), len(classes)), bool)
        for position, names in enumerate(row_classes):
            indicators[position, [class_ids[name] for name in names]] = True
        return _build_labels(indicators, classes, column.index, is_missing)

    def split_votes(self, column: pd.Series) -> list[list[Any] | None]:
        """One vote is a list of classes, so several are a list of lists."""
        return [items if items and any(map(is_list, items)) else None for items in super().split_votes(column)]

    def aggregate_votes(self, votes: pd.Series) -> pd.Series:
        fractions = pd.DataFrame(_get_indicators(votes), votes.index).groupby(level=0).mean()
        has_tie = (fractions == 0.5).any(axis=1).to_numpy()
        return _build_labels(fractions.to_numpy() > 0.5, self.get_class_names(votes), fractions.index, has_tie)

    def get_class_names(self, labels: pd.Series) -> list[str]:
        return [field.name for field in labels.dtype.pyarrow_dtype]

    def count_classes(self, labels: pd.Series) -> np.ndarray:
        return _get_indicators(labels).sum(0)

    def to_array(self, labels: pd.Series) -> np.ndarray:
        values = _get_indicators(labels).astype(np.float32)
        values[labels.isna().to_numpy()] = MISSING_CLASS
        return values

    def from_array(self, values: np.ndarray, like: pd.Series) -> pd.Series:
        classes = self.get_class_names(like)
        values = values.reshape(len(like), len(classes))
        return _build_labels(values > 0.5, classes, like.index, ~(values >= 0).any(1))

    def to_answers(self, labels: pd.Series) -> list[Any]:
        classes = np.array(self.get_class_names(labels), object)
        rows = zip(_get_indicators(labels), labels.isna(), strict=True)
        return [None if is_missing else classes[indicators].tolist() for indicators, is_missing in rows]

    def get_strata(self, labels: pd.Series) -> np.ndarray:
        """The stratum is each row's rarest class. Rows with no class form one more."""
        indicators = _get_indicators(labels)[:, np.argsort(self.count_classes(labels), kind="stable")]
        strata = np.where(indicators.any(1), indicators.argmax(1), indicators.shape[1])
        return np.where(labels.isna(), MISSING_CLASS, strata)

    def validate(self, labels: pd.Series, column_name: str) -> None:
        counts = self.count_classes(labels)
        if np.isin(counts, (0, labels.count())).all():
            raise ValueError(f"All rows have the same labels in the column {column_name!r}. Check --label_column.")
        validate_class_count(self.get_class_names(labels), int(counts.sum()), column_name)

    def describe(self, labels: pd.Series) -> str:
        class_counts = _get_indicators(labels[~labels.index.duplicated()].dropna()).sum(1)
        description = (
            f"{super().describe(labels)} Rows with several classes: {(class_counts > 1).sum():,}. "
            f"Rows with none: {(class_counts == 0).sum():,}."
        )
        if class_counts.max(initial=0) < 2 < len(self.get_class_names(labels)):
            description += " Only commas, semicolons and # separate labels."
        return description
