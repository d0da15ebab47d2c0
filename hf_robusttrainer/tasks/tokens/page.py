"""The review page's component for token classification."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..base.page import PositionScores, TaskPage


class TokenPage(TaskPage):
    scripts = ("tags", "tokens")

    def get_options(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {"isIob1": self._is_iob1()}

    def _is_iob1(self) -> bool:
        """Whether most entities that follow a word of another type begin with `I-`, as in the IOB1 scheme."""
        names = self.label_table.names
        is_labelled = self.original_labels >= 0
        labels = self.original_labels[is_labelled]
        prefixes = np.array([name[:2] for name in names])[labels]
        type_ids = np.unique([name[2:] for name in names], return_inverse=True)[1][labels]
        begins_example = np.diff(self.example_indices[is_labelled], prepend=-1) != 0
        first_prefixes = prefixes[begins_example | (np.diff(type_ids, prepend=-1) != 0)]
        return bool((first_prefixes == "I-").sum() > (first_prefixes == "B-").sum())

    def get_reviewable_mask(self) -> np.ndarray:
        """The editor starts from the original tags, so an example needs them."""
        return self.count_per_example(self.original_labels >= 0) > 0

    def build_columns(self, indices: list[int], scores: PositionScores) -> dict[str, list[Any]]:
        columns = super().build_columns(indices, scores)
        if "text" in self.table:
            word_arrays = self.label_table.split_by_row(self.table["text"].fillna(""), indices)
            columns["words"] = [words.tolist() for words in word_arrays]
        word_indices = self.label_table.get_word_indices(indices)
        return columns | {"word_indices": word_indices} if any(word_indices) else columns
