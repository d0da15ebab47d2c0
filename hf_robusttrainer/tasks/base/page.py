"""The base class of the review page's component for a task type."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from .label_table import LabelTable

# The label table's columns that change as a review proceeds, each with one value per label position.
PositionScores = dict[str, np.ndarray]
SCORE_COLUMNS = ("score", "flagged", "alternative_label", "suggested_label")


class TaskPage:
    """Converts a label table into the page's data. The defaults suit one class per label position.

    Args:
        label_table (`LabelTable`): The report's table from before the review.
    """

    # The files in `review/assets` that display and edit this task's labels, without `.js`.
    scripts: ClassVar[tuple[str, ...]]

    def __init__(self, label_table: LabelTable) -> None:
        self.label_table = label_table
        self.table = label_table.table
        self.example_indices = self.table["row"].to_numpy()
        self.original_labels = label_table.get_original_labels()

    def get_options(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the scripts' `taskOptions`, given the report's `settings`."""
        return {}

    def get_identity_values(self) -> np.ndarray:
        """Return values that differ between reports with different original labels."""
        return self.original_labels.astype("<i8")

    def count_per_example(self, position_mask: np.ndarray) -> np.ndarray:
        return np.bincount(self.example_indices[position_mask], minlength=self.label_table.size)

    def get_reviewable_mask(self) -> np.ndarray:
        """Return whether each example can be given an answer."""
        return np.diff(self.label_table.bounds) > 0

    def get_positions(self, indices: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the label positions of the examples `indices`, and for each the index of its example in `indices`."""
        lengths = np.diff(self.label_table.bounds)[indices]
        ranks = np.repeat(np.arange(len(indices)), lengths)
        offsets = self.label_table.bounds[indices] - (lengths.cumsum() - lengths)
        return np.arange(len(ranks)) + offsets[ranks], ranks

    def get_position_scores(self, table: pd.DataFrame) -> PositionScores:
        """Return the columns of `table`, which may belong to an updated report, that `build_columns` reads."""
        return {name: table[name].to_numpy() for name in SCORE_COLUMNS}

    def build_columns(self, indices: list[int], scores: PositionScores) -> dict[str, list[Any]]:
        """Return each example's original `label` and the `alternative` that Accept records.

        The alternative changes every flagged position, or the one with the highest score if none is flagged.
        """
        positions, ranks = self.get_positions(indices)
        table = self.table.iloc[positions].assign(row=ranks, label=self.original_labels[positions])
        table = table.assign(**{name: values[positions] for name, values in scores.items()})
        by_example = table.groupby("row")
        has_top_score = by_example["score"].rank(method="first", ascending=False) == 1
        is_changed = table["flagged"] | (has_top_score & ~by_example["flagged"].transform("any"))
        table = self._assign_suggestions(table, is_changed)
        subset, subset_indices = replace(self.label_table, table=table, size=len(indices)), np.arange(len(indices))
        return {
            "label": subset.get_answers(subset_indices, "label"),
            "alternative": subset.get_answers(subset_indices, "suggested_label"),
        }

    def _assign_suggestions(self, table: pd.DataFrame, is_changed: pd.Series) -> pd.DataFrame:
        """Set `suggested_label`. An unlabelled position keeps the label model's consensus."""
        suggested = table["alternative_label"].where(is_changed & (table["alternative_label"] >= 0), table["label"])
        return table.assign(suggested_label=suggested.where(table["label"] >= 0, table["suggested_label"]))

    def get_filter_classes(self, scores: PositionScores) -> list[np.ndarray]:
        """Return arrays with a class id, or a negative number, per position. The class filter matches any of them."""
        return [self.original_labels, np.where(scores["flagged"], scores["alternative_label"], -1)]

    def get_disputes(self) -> pd.DataFrame:
        """Return the class id and the suggested label of each flagged position."""
        return self.table.loc[self.table["flagged"], ["label", "alternative_label"]]

    def get_map_classes(self) -> np.ndarray:
        """Return each example's class id on the map, or -1 if it has no single class."""
        return np.full(self.label_table.size, -1)
