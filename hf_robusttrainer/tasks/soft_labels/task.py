"""A distribution over the classes for each example, such as vote fractions. Its mode counts as the label."""

from typing import Any

import torch
from torch import Tensor

from ...detection import UNLABELLED
from ..base.task import Task, TrialBatch
from ..single_label.task import SingleLabelTask


class SoftLabelTask(SingleLabelTask):
    name = "soft_labels"
    has_values = True
    has_one_class_per_example = False

    @classmethod
    def matches(cls, trial: TrialBatch) -> bool:
        """A softmax loss does not change when all logits move together."""
        if not trial.has_label_per_logit or trial.labels[0].numel() == 1:
            return False
        return max(trial.loss_profile) - min(trial.loss_profile) <= 0.02 * abs(trial.loss_profile[1]) + 1e-6

    def flatten_labels(self, labels: Any) -> Tensor:
        return Task.flatten_labels(self, labels)

    def get_classes(self, values: Tensor) -> Tensor:
        return values.argmax(1).where(values.amax(1) > 0, UNLABELLED)

    def find_sentinel_candidates(self, values: Tensor, output_count: int) -> list[float]:
        return []

    def replace_labels(self, labels: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
        is_target = torch.arange(labels.shape[1], device=labels.device) == targets.to(labels.device)[:, None]
        return (is_target * labels.sum(1, keepdim=True).clamp(min=1)).where(mask.to(labels.device)[:, None], labels)

    def compute_metrics(self, logits: Any, labels: Any) -> dict[str, float]:
        return super().compute_metrics(logits, torch.as_tensor(labels).argmax(1).numpy())
