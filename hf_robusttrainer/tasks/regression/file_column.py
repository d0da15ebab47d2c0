"""A file's column with a number for each row. It is parsed into float64, so that no digit of the file is lost."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...data.cells import MISSING_VALUES
from ...data.column_names import format_row
from ...data.numbers import detect_decimal_mark, normalize_numbers, parse_candidates, parse_numbers
from ..base.file_column import MISSING_CLASS, FileColumn

# The model computes in float32.
MAX_MAGNITUDE = float(np.finfo(np.float32).max)


def _describe_invalid_number(text: str) -> str:
    values = parse_candidates(pd.Series([text])).iloc[0]
    if values.nunique() > 1:
        return (
            f"may be {values.min():g} or {values.max():g}. Write the column without thousands separators, and this "
            "number with one more decimal if it is a fraction"
        )
    return "is not a number to train on. Correct or empty that cell, or check --label_column"


class RegressionFileColumn(FileColumn):
    task = "regression"
    problem_type = "regression"
    dtype_class = type(np.dtype(float))
    default_names = ("label",)
    has_classes = False

    def parse(self, column: pd.Series, classes: Sequence[str] | None) -> pd.Series:
        texts = normalize_numbers(column)
        # Only a cell of text can have a decimal comma.
        is_text = np.array([isinstance(cell, str) for cell in column.tolist()], bool)
        numbers = np.where(is_text, parse_numbers(texts, detect_decimal_mark(texts)), parse_numbers(texts, "."))
        is_missing = texts.str.casefold().isin(MISSING_VALUES).to_numpy()
        is_invalid = ~is_missing & ~(np.abs(numbers) <= MAX_MAGNITUDE)
        if is_invalid.any():
            position = is_invalid.argmax()
            text = texts.iloc[position]
            raise ValueError(
                f"In {format_row(column, column.index[position])}, {column.name!r} holds {text[:80]!r}, which "
                f"{_describe_invalid_number(text)}."
            )
        return pd.Series(numbers, column.index, float)

    def list_labels(self, column: pd.Series, classes: Sequence[str] | None) -> list[list[str]]:
        return [[] for _ in range(len(column))]

    def aggregate_votes(self, votes: pd.Series) -> pd.Series:
        return votes.groupby(level=0).median()

    def get_class_names(self, labels: pd.Series) -> list[str]:
        return ["value"]

    def count_classes(self, labels: pd.Series) -> np.ndarray:
        return np.array([labels.count()])

    def to_array(self, labels: pd.Series) -> np.ndarray:
        return labels.to_numpy(float, copy=True)

    def from_array(self, values: np.ndarray, like: pd.Series) -> pd.Series:
        return pd.Series(values, like.index, float)

    def to_answers(self, labels: pd.Series) -> list[Any]:
        return [None if np.isnan(number) else number for number in labels.tolist()]

    def get_strata(self, labels: pd.Series) -> np.ndarray:
        return np.where(labels.isna(), MISSING_CLASS, 0)

    def validate(self, labels: pd.Series, column_name: str) -> None:
        numbers = labels.dropna().unique().tolist()
        if len(numbers) < 2:
            raise ValueError(
                f"The column {column_name!r} has the numbers {numbers}, and training needs two. Check --label_column."
            )

    def describe(self, labels: pd.Series) -> str:
        return f"with numbers from {labels.min():.10g} to {labels.max():.10g}."
