"""A number for each output of the head."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from ...detection import UNLABELLED, LabelSet, NumericLabelSet
from ...detection.detectors import OutlierNoiseDetector
from ...detection.signals import OutputProbeSignal
from ...metrics import regression_scores
from ..base.task import LabelColumn, Task, TrialBatch
from .dataset_column import RegressionDatasetColumn
from .file_column import RegressionFileColumn
from .label_table import RegressionTable
from .page import RegressionPage
from .relabeler import RegressionRelabeler
from .scoring import RegressionScorer


class RegressionTask(Task):
    name = "regression"
    problem_type = "regression"
    label_table_class = RegressionTable
    dataset_column_class = RegressionDatasetColumn
    page_class = RegressionPage
    relabeler_class = RegressionRelabeler
    file_column = RegressionFileColumn()
    scorer_class = RegressionScorer
    label_set_class = NumericLabelSet
    has_label_per_output = has_values = True

    label_mean, label_std = 0.0, 1.0

    @classmethod
    def matches(cls, trial: TrialBatch) -> bool:
        if not trial.has_label_per_logit:
            return False
        below, at, above = trial.loss_profile
        return at < min(below, above)

    def fit(self, values: Tensor) -> Task:
        if len(known := values[values.isfinite()]):
            self.label_mean, self.label_std = float(known.mean()), float(known.std(correction=0)) or 1.0
        self.logit_scale, self.loss_scale = self.label_std, 2 * self.label_std**2
        return self

    def get_classes(self, values: Tensor) -> Tensor:
        return torch.where(values.isfinite(), 0, UNLABELLED)

    def encode_labels(self, column: LabelColumn) -> LabelSet:
        labels = super().encode_labels(column)
        is_changed = (labels.given == 0) & (labels.before_review == 0) & (column.values_before_review != column.values)
        return replace(labels, given=labels.given.masked_fill(is_changed, 1))

    def compute_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits - targets).square()

    def predict(self, logits: Tensor) -> Tensor:
        return logits

    def compute_label_probability(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (-self.compute_squared_errors(logits, targets) / (2 * self.label_std**2)).exp()

    def compute_metrics(self, logits: Any, labels: Any) -> dict[str, float]:
        return regression_scores(self.predict(torch.as_tensor(logits)).numpy().ravel(), np.ravel(labels))

    def create_signal(self) -> OutputProbeSignal:
        return OutputProbeSignal()

    def create_detector(self) -> OutlierNoiseDetector:
        return OutlierNoiseDetector()

    def score_logits(self, logits: Tensor, classes: Tensor, candidates: Tensor | None) -> Tensor:
        # The factor keeps enough precision when scores are quantized.
        return 16 * ((self.predict(logits) - self.label_mean) / self.label_std).clamp(-5, 5)

    def compute_baseline_logits(self, class_prior: Tensor) -> Tensor:
        return class_prior

    def get_active_outputs(self, class_prior: Tensor) -> Tensor:
        return torch.ones_like(class_prior, dtype=torch.bool)


class ScoreTask(RegressionTask):
    """Scores from 0 to 1 under a binary loss. `MultiLabelTask.fit` selects it, and it is reported as regression."""

    def fit(self, values: Tensor) -> Task:
        super().fit(values)
        self.logit_scale = self.loss_scale = 1.0
        return self

    def compute_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return softplus(logits) - targets * logits

    def predict(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def compute_baseline_logits(self, class_prior: Tensor) -> Tensor:
        return class_prior.logit(1e-5)
