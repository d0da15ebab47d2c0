"""`LabelTable`: a report's labels and scores, with one line per label position."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from ...detection import UNLABELLED, LabelSet

REVIEW_COLUMNS = ("label", "verified", "label_before_review", "check_chance")
MAX_LISTED_CLASSES = 100


class EncodedVotes(NamedTuple):
    """One entry per vote and label position: the vote's index, the position's index, and the class id or number."""

    vote_indices: np.ndarray
    position_indices: np.ndarray
    values: np.ndarray


def convert_to_python(value: Any) -> Any:
    """Convert a NumPy or PyTorch array or scalar to Python lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def get_class_name(label: Any, class_names: list[str]) -> str:
    """Return the name of a class that is given by its name or its id."""
    label = convert_to_python(label)
    if isinstance(label, str) and label in class_names:
        return label
    if isinstance(label, Real) and label in range(len(class_names)):
        return class_names[int(label)]  # type: ignore[call-overload]
    raise ValueError(f"the class {label!r}, which is not among {class_names[:MAX_LISTED_CLASSES]}")


@dataclass(eq=False)
class LabelTable(ABC):
    """The labels of a report. A row has one label position for its class, or one for each class, word or output.

    An *answer* is a row's labels as decisions store them, or `None` for a row without labels.

    Args:
        table (`pandas.DataFrame`): One line per label position, sorted by `row` and `position`.
        names (`list[str]`): The names of the classes or outputs.
        size (`int`): The number of rows.
    """

    table: pd.DataFrame
    names: list[str]
    size: int

    task: ClassVar[str]
    # Whether each row has one label position for each of `names`.
    has_columns: ClassVar[bool] = True
    # Whether each row has exactly one class.
    has_row_classes: ClassVar[bool] = False
    # Whether the labels are numbers, for which accuracy and agreement are not defined.
    is_numeric: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def is_valid_answer(cls, answer: Any, names: list[str]) -> bool:
        """Return whether `answer` has the form in which decisions store a label of this task."""

    @classmethod
    @abstractmethod
    def parse_label(cls, label: Any, names: list[str]) -> Any:
        """Return the answer for a user's `label`. The message of a `ValueError` is a noun phrase that describes it."""

    @classmethod
    def is_vote_list_type(cls, cell_type: pa.DataType, names: list[str]) -> bool:
        """Return whether the cells of a source column hold several labels and not one."""
        return pa.types.is_nested(getattr(cell_type, "value_type", pa.null()))

    @classmethod
    def disambiguate_labels(cls, labels: list[Any], names: list[str]) -> list[Any]:
        """Return the labels of sources in a form that `parse_label` cannot misread, judging by all of them."""
        return labels

    @classmethod
    def is_abstention(cls, label: Any) -> bool:
        """Return whether `label` is `None`, NaN, an empty string, a negative id or a list of those."""
        if isinstance(label, list):
            return bool(label) and all(map(cls.is_abstention, label))
        return label is None or label == "" or (isinstance(label, int | float) and not label >= 0)

    @abstractmethod
    def encode_answer(self, answer: Any) -> np.ndarray:
        """Return the class id, or for regression the number, of each label position in `answer`."""

    @abstractmethod
    def decode_answer(self, values: np.ndarray) -> Any:
        """The inverse of `encode_answer`."""

    def get_display_columns(self, rows: Any) -> dict[str, list[Any]]:
        """Return the columns of `LabelReport.to_pandas` that hold the labels of `rows`."""
        return {}

    @cached_property
    def bounds(self) -> np.ndarray:
        """The offsets of each row's label positions in `table`."""
        return np.searchsorted(self.table["row"].to_numpy(), np.arange(self.size + 1))

    @cached_property
    def labels(self) -> LabelSet:
        """The flat `LabelSet` for the label model."""
        return self._build_label_set()

    def _build_label_set(self) -> LabelSet:
        given, verified, before_review, probabilities = (
            torch.tensor(self.table[name].to_numpy()) for name in REVIEW_COLUMNS
        )
        return LabelSet(
            given=given,
            num_classes=2 if self.has_columns else len(self.names),
            verified=verified,
            before_review=before_review,
            sampling_probabilities=probabilities.float(),
            examples=None if len(self.table) == self.size else torch.tensor(self.table["row"].to_numpy()),
            columns=len(self.names) if self.has_columns else 1,
        )

    @property
    def classes(self) -> np.ndarray:
        """The index in `names` under which each label position is counted."""
        return self.table["position" if self.has_columns else "label"].to_numpy()

    @property
    def _is_counted(self) -> np.ndarray:
        return self.table["label"].to_numpy() >= 0

    def count_labels(self) -> np.ndarray:
        """Return the number of labels under each of `names`."""
        return np.bincount(self.classes[self._is_counted], minlength=len(self.names))

    def get_slice(self, row: int) -> slice:
        """Return the lines of `table` that belong to `row`."""
        return slice(self.bounds[row], self.bounds[row + 1])

    def split_by_row(self, values: Any, rows: Any) -> list[np.ndarray]:
        """Split `values`, which has one element per label position, and return the part of each of `rows`."""
        values = np.asarray(values)
        return [values[self.get_slice(row)] for row in rows]

    def get_answers(self, rows: Any, column: str) -> list[Any]:
        """Return the answers of `rows` in `column`: `label`, `suggested_label` or `label_before_review`."""
        parts = self.split_by_row(self.table[column], rows)
        return [self.decode_answer(part) if (part >= 0).any() else None for part in parts]

    def get_original_labels(self) -> np.ndarray:
        """Return the class of each label position before any review, as far as that is known."""
        return np.where(self.table["label_before_review"] >= 0, self.table["label_before_review"], self.table["label"])

    def get_original_answers(self, rows: Any) -> list[Any]:
        """Return the answers of `rows` before any review, as far as they are known."""
        pairs = zip(self.get_answers(rows, "label_before_review"), self.get_answers(rows, "label"), strict=True)
        return [current if before_review is None else before_review for before_review, current in pairs]

    def get_word_indices(self, rows: Any) -> list[list[int] | None]:
        """Return the index of the user's word at each label position of `rows`, or `None` where it is implied."""
        return [None] * len(rows)

    def parse_answer(self, row: int, label: Any) -> Any:
        """Return the answer that a user means by `label` for `row`, or raise a `ValueError` that names the row."""
        try:
            return self.parse_label(convert_to_python(label), self.names)
        except ValueError as error:
            raise ValueError(f"Row {row} is given {error}.") from error

    def adapt_answer(self, row: int, answer: Any, entry: Mapping[str, Any]) -> Any:
        """Return an `answer` of a decisions `entry`, which another report may have made, as it applies to `row`."""
        return answer

    def encode_votes(self, rows: np.ndarray, answer_ids: np.ndarray, answers: Sequence[Any]) -> EncodedVotes:
        """Expand votes to label positions. Vote `i` gives the row `rows[i]` the answer `answers[answer_ids[i]]`."""
        width = len(self.names) if self.has_columns else 1
        values = np.array([self.encode_answer(answer) for answer in answers]).reshape(-1, width)[answer_ids].ravel()
        position_indices = (self.bounds[rows][:, None] + np.arange(width)).ravel()
        is_given = ~np.isnan(values)
        return EncodedVotes(np.arange(len(rows)).repeat(width)[is_given], position_indices[is_given], values[is_given])

    def to_pandas(self) -> pd.DataFrame:
        """Return the table as users see it."""
        return self.table.drop(columns=["label_before_review", "check_chance"])

    def _encode_classes(self, answer: Any) -> Any:
        return self.encode_answer(answer)

    def apply_answers(self, answers: Mapping[int, Any], sampling_probabilities: Mapping[int, float]) -> Self:
        """Return a table in which each row in `answers` is verified, or is discarded if its answer is `None`."""
        columns = {name: self.table[name].to_numpy(copy=True) for name in REVIEW_COLUMNS}
        labels, verified, before_review, probabilities = columns.values()
        for row, answer in answers.items():
            lines = self.get_slice(row)
            is_first_check = (before_review[lines] < 0) & (~verified[lines] | (answer is None))
            before_review[lines] = np.where(is_first_check, labels[lines], before_review[lines])
            labels[lines] = UNLABELLED if answer is None else self._encode_classes(answer)
            verified[lines] = answer is not None
            probabilities[lines] = probabilities[lines].max(initial=0) or sampling_probabilities[row]
        return replace(self, table=self.table.assign(**columns))

    def reset_rows(self, rows: Sequence[int]) -> Self:
        """Return a table in which `rows` are unchecked and have their original labels."""
        is_reset, table = self.table["row"].isin(rows), self.table
        table = table.assign(
            label=table["label"].mask(is_reset, self.get_original_labels()),
            verified=table["verified"] & ~is_reset,
            label_before_review=table["label_before_review"].mask(is_reset, UNLABELLED),
        )
        return replace(self, table=table)

    def summary(self) -> dict[str, np.ndarray]:
        """Return the report's columns for whole rows. A row's class is its rarest, so that the queue covers each."""
        table, rows = self.table, self.table["row"].to_numpy()

        def compute_row_max(values: Any, initial: Any) -> np.ndarray:
            result = np.full(self.size, initial, np.asarray(values).dtype)
            np.maximum.at(result, rows, np.asarray(values))
            return result

        classes_by_rarity = np.argsort(-self.count_labels(), kind="stable")
        rarity_ranks = np.argsort(classes_by_rarity)[self.classes.clip(min=0)] * self._is_counted
        rarest_class = classes_by_rarity[compute_row_max(rarity_ranks, 0)]
        label = np.where(compute_row_max(table["label"] >= 0, False), rarest_class, UNLABELLED)
        has_earlier_label = compute_row_max(table["label_before_review"] >= 0, False)
        return {
            "label": label,
            "suggested_label": label,
            "score": compute_row_max(table["score"], 0),
            "flagged": compute_row_max(table["flagged"], False),
            "alternative_label": label,
            "verified": compute_row_max(table["verified"], False),
            "label_before_review": np.where(has_earlier_label, rarest_class, UNLABELLED),
            "check_chance": compute_row_max(table["check_chance"], 0),
        }
