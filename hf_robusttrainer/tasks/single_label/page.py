"""The review page's component for single-label classification."""

from typing import Any

import numpy as np

from ..base.page import PositionScores, TaskPage


class SingleLabelPage(TaskPage):
    scripts = ("single_label",)

    def build_columns(self, indices: list[int], scores: PositionScores) -> dict[str, list[Any]]:
        """Return class ids, which are shorter than names in an offline file of many rows."""
        labels = self.original_labels[indices]
        alternatives = np.where(labels >= 0, scores["alternative_label"][indices], scores["suggested_label"][indices])
        return {"label": labels.tolist(), "alternative": alternatives.tolist()}

    def get_filter_classes(self, scores: PositionScores) -> list[np.ndarray]:
        return [np.where(self.original_labels >= 0, self.original_labels, scores["suggested_label"])]

    def get_map_classes(self) -> np.ndarray:
        return self.table["label"].to_numpy()
