"""One class for each labelled token."""

from typing import Any

import torch
from torch import Tensor

from ...detection import UNLABELLED, LabelSet
from ..base.task import TrialBatch
from ..single_label.task import SingleLabelTask
from .dataset_column import TokenDatasetColumn
from .label_table import TokenTable
from .page import TokenPage
from .relabeler import TokenRelabeler


class TokenTask(SingleLabelTask):
    name = "tokens"
    problem_type = None
    label_table_class = TokenTable
    dataset_column_class = TokenDatasetColumn
    page_class = TokenPage
    relabeler_class = TokenRelabeler
    file_column = None
    scorer_class = None
    answer_format_class = None
    # Tags are scored by whole entities, which balancing breaks up.
    is_balanced_by_default = False
    has_one_class_per_example = False

    @classmethod
    def matches(cls, trial: TrialBatch) -> bool:
        has_id_per_token = not trial.labels.is_floating_point() and trial.labels.shape == trial.logits.shape[:2]
        return has_id_per_token and trial.logits.ndim == 3

    def get_position_mask(self, labels: Any, attention_mask: Tensor | None) -> Tensor:
        labels = torch.as_tensor(labels)
        is_labelled = self.flatten_labels(labels).view_as(labels) != UNLABELLED
        if attention_mask is None or attention_mask.shape != is_labelled.shape:
            return is_labelled
        return is_labelled & (attention_mask != 0)

    def decode_labels(self, labels: LabelSet) -> list[Any]:
        assert labels.examples is not None
        return [tags.tolist() for tags in labels.given.split(labels.examples.bincount().tolist())]

    def flatten_logits(self, logits: Tensor) -> Tensor:
        return logits.flatten(0, -2)

    def select_rows(self, values: Tensor, head_output: Tensor, logits: Tensor, attention_mask: Tensor | None) -> Tensor:
        return values.flatten(0, -2)

    def broadcast_to_head(self, weights: Tensor, head_output: Tensor) -> Tensor:
        return weights.to(head_output.device).view(*head_output.shape[:-1], -1)

    def compute_metrics(self, logits: Any, labels: Any) -> dict[str, float]:
        logits, labels = self.flatten_logits(torch.as_tensor(logits)), self.flatten_labels(labels)
        return super().compute_metrics(logits[labels >= 0].numpy(), labels[labels >= 0].numpy())
