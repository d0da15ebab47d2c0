"""The label table for regression. An answer is a number, or a list of numbers for several outputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from ...detection import UNLABELLED, LabelSet
from ..base.label_table import LabelTable


def convert_to_float64(numbers: np.ndarray) -> np.ndarray:
    """Widen float32 numbers to their shortest decimals, so that 0.1 stays 0.1. Other numbers do not change."""
    return numbers.astype(str).astype(np.float64) if numbers.dtype == np.float32 else numbers.astype(np.float64)


def restore_precision(answer: Any, reviewed_answer: Any, original_answer: Any) -> np.ndarray:
    """Return the numbers of `answer`, with those that the review left unchanged taken from `original_answer`.

    Format 2 stored numbers as float32, so a confirmed number may differ from the user's by that rounding.
    """
    numbers, reviewed, original = (np.array(item, float).ravel() for item in (answer, reviewed_answer, original_answer))
    if not numbers.shape == reviewed.shape == original.shape:
        return numbers
    is_rounded_original = reviewed == convert_to_float64(original.astype(np.float32))
    return np.where(is_rounded_original & (numbers == reviewed), original, numbers)


def _convert_to_answer(numbers: np.ndarray) -> Any:
    values = [None if math.isnan(number) else number for number in convert_to_float64(numbers).tolist()]
    return values[0] if len(values) == 1 else values


class RegressionTable(LabelTable):
    """Each row has a label position for each output, whose class is 1 if a check has changed it and otherwise 0.

    The numbers are in the columns `value`, `first_value` (before any review), `expected` (the model's prediction) and,
    with label sources, `consensus`.
    """

    task, is_numeric = "regression", True

    @classmethod
    def is_valid_answer(cls, answer: Any, names: list[str]) -> bool:
        numbers = answer if isinstance(answer, list) else [answer]
        return len(numbers) == len(names) and all(
            number is None or (type(number) in (int, float) and math.isfinite(number)) for number in numbers
        )

    @classmethod
    def parse_label(cls, label: Any, names: list[str]) -> Any:
        try:
            numbers = np.asarray(label, np.float64).reshape(len(names))
        except (TypeError, ValueError):
            numbers = np.full(len(names), np.nan)
        if np.isnan(numbers).all() or np.isinf(numbers).any():
            raise ValueError(f"{label!r}. Give a number for each of {len(names)} output(s)")
        return _convert_to_answer(numbers)

    @classmethod
    def is_vote_list_type(cls, cell_type: pa.DataType, names: list[str]) -> bool:
        return pa.types.is_nested(cell_type) if len(names) == 1 else super().is_vote_list_type(cell_type, names)

    @classmethod
    def is_abstention(cls, label: Any) -> bool:
        """Negative numbers other than -100 are labels."""
        is_label = isinstance(label, int | float) and label < 0 and label != UNLABELLED
        return not is_label and super().is_abstention(label)

    @classmethod
    def disambiguate_labels(cls, labels: list[Any], names: list[str]) -> list[Any]:
        """A source may abstain from one of several outputs with -100."""
        return [
            [None if number == UNLABELLED else number for number in label] if isinstance(label, list) else label
            for label in labels
        ]

    def _build_label_set(self) -> LabelSet:
        values, first_values = (
            torch.tensor(self._get_numbers(column).to_numpy(np.float32)) for column in ("label", "label_before_review")
        )
        return replace(super()._build_label_set(), values=values, values_before_review=first_values)

    def _get_numbers(self, column: str) -> pd.Series:
        """Return the numbers that belong to the classes in `column`."""
        table = self.table
        numbers = table["first_value" if column == "label_before_review" else "value"].to_numpy(copy=True)
        if column == "suggested_label":
            is_predicted = (table["flagged"] | (table["label"] < 0)).to_numpy()
            predictions = table["consensus" if "consensus" in table else "expected"].to_numpy()
            numbers[is_predicted] = convert_to_float64(predictions[is_predicted])
        return pd.Series(numbers, table.index).where(table[column] >= 0)

    def encode_answer(self, answer: Any) -> np.ndarray:
        return np.array(answer, np.float64).ravel()

    def decode_answer(self, values: np.ndarray) -> Any:
        return _convert_to_answer(values)

    def get_answers(self, rows: Any, column: str) -> list[Any]:
        parts = self.split_by_row(self._get_numbers(column), rows)
        return [None if np.isnan(part).all() else self.decode_answer(part) for part in parts]

    def parse_answer(self, row: int, label: Any) -> Any:
        answer = super().parse_answer(row, label)
        # An output that has no label may stay without one.
        is_required = ~np.isnan(self.table["value"].to_numpy()[self.get_slice(row)])
        if np.isnan(self.encode_answer(answer)[is_required]).any():
            raise ValueError(f"Row {row} is given {label!r}. Give a number for each of {len(self.names)} output(s).")
        return answer

    def adapt_answer(self, row: int, answer: Any, entry: Mapping[str, Any]) -> Any:
        original_numbers = convert_to_float64(self.table["first_value"].to_numpy()[self.get_slice(row)])
        return _convert_to_answer(restore_precision(answer, entry["was"], original_numbers))

    def _encode_classes(self, answer: Any) -> int:
        return 0

    def _widen_numbers(self) -> pd.DataFrame:
        """Reports of format 2 hold float32, to which an answer must not be rounded."""
        columns = ("value", "first_value")
        return self.table.assign(**{name: convert_to_float64(self.table[name].to_numpy()) for name in columns})

    def apply_answers(self, answers: Mapping[int, Any], sampling_probabilities: Mapping[int, float]) -> Self:
        table = LabelTable.apply_answers(
            replace(self, table=self._widen_numbers()), answers, sampling_probabilities
        ).table
        values = table["value"].to_numpy(copy=True)
        for row, answer in answers.items():
            if answer is not None:
                values[self.get_slice(row)] = self.encode_answer(answer)
        labels = table["label"].mask(np.isnan(values), UNLABELLED)
        is_changed = (labels >= 0) & (table["label_before_review"] >= 0) & (values != table["first_value"])
        verified = table["verified"] & ~np.isnan(values)
        return replace(self, table=table.assign(value=values, label=labels.mask(is_changed, 1), verified=verified))

    def reset_rows(self, rows: Sequence[int]) -> Self:
        is_reset = self.table["row"].isin(rows) & (self.table["label_before_review"] >= 0)
        table = super().reset_rows(rows).table
        return replace(self, table=table.assign(value=table["value"].mask(is_reset, table["first_value"])))

    def get_display_columns(self, rows: Any) -> dict[str, list[Any]]:
        return {column: self.get_answers(rows, column) for column in ("label", "suggested_label")}

    def to_pandas(self) -> pd.DataFrame:
        numbers = {column: self._get_numbers(column) for column in ("label", "suggested_label")}
        hidden_columns = ["value", "first_value", "consensus", "alternative_label"]
        return super().to_pandas().drop(columns=hidden_columns, errors="ignore").assign(**numbers)
