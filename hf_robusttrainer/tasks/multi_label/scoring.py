"""Scoring a model that predicts any number of classes for each example."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from ...data.class_names import ClassMatcher
from ...metrics import multi_label_metrics
from ...metrics.thresholds import PROBABILITY_DECIMALS
from ...metrics.weighted import multi_label_scores
from ..base.score_tables import Metrics, compute_class_metrics, describe_classes, describe_label_quality
from ..base.scoring import SINGLE_LABEL_ONLY, EvaluationLabels, Scorer

USAGE_CODE = """\
    thresholds = getattr(config, "decision_thresholds", None) or [0.5] * config.num_labels
    labels = [config.id2label[index] for index in range(config.num_labels)]
    return {"predicted_labels": [label for label, limit in zip(labels, thresholds) if scores[label] > limit]}"""


class MultiLabelScorer(Scorer):
    task = "multi_label"
    problem_type = "multi_label_classification"
    main_metric = "macro_f1"
    # The trainer's own are at a probability of 0.5, and these are at the model's thresholds.
    saved_metrics = ("macro_f1", "micro_f1")
    unsupported_flags: ClassVar = dict.fromkeys(
        ("precision", "save_thresholds", "method", "ngram_share"), SINGLE_LABEL_ONLY
    )
    usage_code = USAGE_CODE
    compute_scores = staticmethod(multi_label_scores)

    @staticmethod
    def get_compute_metrics(class_names: Sequence[str]) -> Callable[[Any], dict[str, float]]:
        return multi_label_metrics

    def compute_outputs(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return outputs > np.asarray(getattr(self.config, "decision_thresholds", None) or 0.5)

    def convert_predictions(self, predictions: np.ndarray, class_names: list[str]) -> np.ndarray:
        """A class that the other model lacks is never predicted."""
        columns = dict(zip(map(ClassMatcher(self.class_names).find, class_names), predictions.T, strict=True))
        absent = np.zeros(len(predictions), bool)
        return np.stack([columns.get(name, absent) for name in self.class_names], axis=1)

    def get_constant_prediction(self, labels: np.ndarray) -> np.ndarray:
        return labels.mean(0) > 0.5

    def to_answers(self, predictions: np.ndarray) -> list[Any]:
        class_names = np.array(self.class_names, object)
        return [class_names[mask].tolist() for mask in predictions.astype(bool)]

    def build_prediction_columns(self, outputs: np.ndarray, threshold: float | str | None) -> dict[str, Any]:
        if isinstance(threshold, float):
            return {"predicted_labels": self.to_answers(outputs.round(PROBABILITY_DECIMALS) >= threshold)}
        return {"predicted_labels": self.to_answers(self.predict(outputs))}

    def evaluate(self, outputs: np.ndarray, labels: EvaluationLabels, precision: float | None) -> Metrics:
        predictions = self.predict(outputs).astype(int)
        classes = compute_class_metrics(predictions, labels.values.astype(int), self.class_names)
        return super().evaluate(outputs, labels, precision) | {"classes": classes}

    def describe(self, metrics: Metrics) -> str:
        return (
            f"Macro-F1 {metrics['macro_f1']:.3f} and micro-F1 {metrics['micro_f1']:.3f}, on {metrics['rows']:,} rows.\n"
            f"{describe_label_quality(metrics, self.main_metric)}\n\n{describe_classes(metrics['classes'])}"
        )
