"""The review page's component for multi-label classification."""

import numpy as np
import pandas as pd

from ..base.page import PositionScores, TaskPage


class MultiLabelPage(TaskPage):
    scripts = ("multi_label",)

    def get_filter_classes(self, scores: PositionScores) -> list[np.ndarray]:
        return [np.where((self.original_labels == 1) | scores["flagged"], self.table["position"], -1)]

    def get_disputes(self) -> pd.DataFrame:
        return self.table.loc[self.table["flagged"], ["position", "alternative_label"]]
