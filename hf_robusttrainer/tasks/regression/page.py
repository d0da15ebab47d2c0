"""The review page's component for regression."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..base.label_table import LabelTable
from ..base.page import PositionScores, TaskPage


class RegressionPage(TaskPage):
    scripts = ("numbers", "regression")

    def __init__(self, label_table: LabelTable) -> None:
        super().__init__(label_table)
        # Accept writes the suggestion into the data, so it is rounded to the third digit of the standard deviation.
        deviations = self.table.groupby("position")["first_value"].transform("std").to_numpy(float)
        self._rounding_scales = 10 ** np.maximum(0, 2 - np.floor(np.log10(np.where(deviations > 0, deviations, 1))))
        self.table = self.table.drop(columns="consensus", errors="ignore")

    def get_position_scores(self, table: pd.DataFrame) -> PositionScores:
        suggestions = table["consensus"].fillna(table["expected"]) if "consensus" in table else table["expected"]
        rounded = (suggestions.to_numpy(float) * self._rounding_scales).round() / self._rounding_scales
        return super().get_position_scores(table) | {"expected": rounded}

    def get_options(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        ranges = self.table.groupby("position")["first_value"].agg(["min", "max"]).fillna(0)
        return {"decimalMark": settings.get("decimal_mark"), "labelRanges": ranges.to_numpy(float).tolist()}

    def get_identity_values(self) -> np.ndarray:
        return self.table["first_value"].to_numpy("<f4")

    def get_reviewable_mask(self) -> np.ndarray:
        """An answer has a number for every output, so an example with only some of its numbers is left out."""
        return np.isin(self.count_per_example(self.original_labels >= 0), [0, len(self.label_table.names)])

    def _assign_suggestions(self, table: pd.DataFrame, is_changed: pd.Series) -> pd.DataFrame:
        """The label table suggests `expected` at a flagged position, and `value` elsewhere."""
        return table.assign(value=table["first_value"], flagged=is_changed | (table["label"] < 0), suggested_label=0)

    def get_filter_classes(self, scores: PositionScores) -> list[np.ndarray]:
        return [np.where(scores["flagged"], self.table["position"], -1)]

    def get_disputes(self) -> pd.DataFrame:
        return super().get_disputes()[:0]
