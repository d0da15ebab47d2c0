"""The interface through which the readers in this package handle the labels of a task type."""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
import pandas as pd


class LabelFormat(Protocol):
    """Implemented for each task type by a subclass of `tasks.base.file_column.FileColumn`.

    A `column` holds a file's cells. `labels` are the result of `parse`, and their dtype carries the class names.
    """

    task: ClassVar[str]
    default_names: ClassVar[tuple[str, ...]]
    has_classes: ClassVar[bool]
    # Whether a row can have several classes, so that a label outside the classes leaves its row usable.
    is_multi_label: ClassVar[bool]

    def parse(self, column: pd.Series, classes: Sequence[str] | None) -> pd.Series:
        """Return the labels, with a missing value for each row that has no usable label."""

    def parse_sparse(self, column: pd.Series, classes: Sequence[str] | None) -> pd.Series:
        """Like `parse`, for a column in which a blank cell is always a missing label."""

    def list_labels(self, column: pd.Series, classes: Sequence[str] | None) -> list[list[str]]:
        """Return the label names in each cell, as the file spells them. Numbers have no names."""

    def split_votes(self, column: pd.Series) -> list[list[Any] | None]:
        """Return the list of votes in each cell of a source column, or `None` for a cell that is one vote."""

    def holds_votes(self, column: pd.Series) -> bool:
        """Return whether the cells of a label column can only be lists of votes."""

    def aggregate_votes(self, votes: pd.Series) -> pd.Series:
        """Return the majority label for each index value of `votes`. Ties are missing or omitted."""

    def get_class_names(self, labels: pd.Series) -> list[str]:
        """Return the names of the model's outputs."""

    def count_classes(self, labels: pd.Series) -> np.ndarray:
        """Return the number of rows for each of `get_class_names`."""

    def to_array(self, labels: pd.Series) -> np.ndarray:
        """Return the labels as a dataset holds them. A missing class is -100, and a missing number is NaN."""

    def from_array(self, values: np.ndarray, like: pd.Series) -> pd.Series:
        """Invert `to_array`, with the index and the classes of `like`."""

    def to_answers(self, labels: pd.Series) -> list[Any]:
        """Return the labels as decisions hold them, with `None` for a missing one."""

    def validate(self, labels: pd.Series, column_name: str) -> None:
        """Reject labels on which no model can be trained."""

    def describe(self, labels: pd.Series) -> str:
        """Return the end of the sentence "Read 100 labelled rows ..."."""

    def suggest_task(self, column: pd.Series) -> str | None:
        """Return a sentence that names another `--task`, if `column` seems to be for it."""
