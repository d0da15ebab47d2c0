"""A binary target for each class of an example. A single logit under a binary loss is the case of one class."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from ...detection import UNLABELLED, BinaryLabelSet, DetectorOutputs
from ...detection.detectors import FlipNoiseDetector
from ...detection.signals import OutputProbeSignal
from ...metrics import multi_label_scores
from ..base.task import Task, TrialBatch
from ..regression.task import ScoreTask
from .answer_format import MultiLabelAnswerFormat
from .dataset_column import MultiLabelDatasetColumn
from .file_column import MultiLabelFileColumn
from .label_table import MultiLabelTable
from .page import MultiLabelPage
from .relabeler import MultiLabelRelabeler
from .scoring import MultiLabelScorer


class MultiLabelTask(Task):
    name = "multi_label"
    problem_type = "multi_label_classification"
    label_table_class = MultiLabelTable
    dataset_column_class = MultiLabelDatasetColumn
    page_class = MultiLabelPage
    relabeler_class = MultiLabelRelabeler
    file_column = MultiLabelFileColumn()
    scorer_class = MultiLabelScorer
    answer_format_class = MultiLabelAnswerFormat
    label_set_class = BinaryLabelSet
    has_label_per_output = has_values = is_balanced_by_default = True

    @classmethod
    def matches(cls, trial: TrialBatch) -> bool:
        return trial.has_label_per_logit and trial.loss_profile[0] > trial.loss_profile[1] > trial.loss_profile[2]

    def fit(self, values: Tensor) -> Task:
        if (invalid_rows := (values > 1).any(1).nonzero()).numel():
            row = int(invalid_rows[0])
            raise ValueError(
                f"Row {row} has the labels {values[row].tolist()}, and the loss is binary. Give a value from 0 to 1 "
                "for each class. For regression, build the model with problem_type='regression'."
            )
        distinct_values = values[values >= 0].unique()
        if len(distinct_values) <= 2:
            return self
        task = ScoreTask()
        task.ignored_values = (*self.ignored_values, *values[values < 0].unique().tolist())
        return task.fit(task.flatten_labels(values))

    def get_classes(self, values: Tensor) -> Tensor:
        return (values > 0.5).long().where(values >= 0, UNLABELLED)

    def find_sentinel_candidates(self, values: Tensor, output_count: int) -> list[float]:
        """A negative target is never a label, so only a value above 1 needs the test."""
        return values[values > 1].unique()[-1:].tolist()

    def compute_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return softplus(logits) - targets * logits

    def predict(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def compute_metrics(self, logits: Any, labels: Any) -> dict[str, float]:
        return multi_label_scores(np.asarray(logits) > 0, np.asarray(labels))

    def create_signal(self) -> OutputProbeSignal:
        return OutputProbeSignal()

    def create_detector(self) -> FlipNoiseDetector:
        return FlipNoiseDetector()

    def compute_baseline_logits(self, class_prior: Tensor) -> Tensor:
        return class_prior.logit(1e-5)

    def compute_prior_shift(self, class_prior: Tensor, balance: float) -> Tensor:
        """The single-label formula, applied to the two values of each class."""
        positive, negative = (1 - balance + balance / (2 * prior) for prior in (class_prior, 1 - class_prior))
        return (positive / negative).log().nan_to_num(0, 0, 0)

    def shift_out_of_fold(self, outputs: DetectorOutputs, indices: Tensor, shift: Tensor) -> Tensor:
        logits = outputs.out_of_fold.view(-1, len(shift), 2)[indices].float()
        return logits + torch.stack([torch.zeros_like(shift), shift], dim=1)

    def compute_thresholds(self, logits: Tensor, shift: Tensor) -> list[float]:
        """For calibrated probabilities, the best threshold is half the best F1 (Lipton et al., 2014)."""
        true_positives = logits.sigmoid().sort(0, descending=True).values.cumsum(0)
        predicted_positives = torch.arange(1, len(logits) + 1, device=logits.device)[:, None]
        best_f1 = (2 * true_positives / (predicted_positives + true_positives[-1])).amax(0)
        return ((best_f1 / 2).logit(1e-4) + shift).sigmoid().tolist()
