"""Scoring a model that predicts one number for each example."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge

from ...data.numbers import format_float32
from ...metrics import regression_metrics
from ...metrics.weighted import regression_scores
from ..base.score_tables import Metrics, describe_label_quality
from ..base.scoring import CLASSIFICATION_ONLY, EvaluationLabels, Scorer


class RegressionScorer(Scorer):
    task = "regression"
    problem_type = "regression"
    main_metric = "rmse"
    greater_is_better = False
    unsupported_flags: ClassVar = dict.fromkeys(
        ("classes", "class_prior", "precision", "save_thresholds", "threshold", "method", "ngram_share"),
        CLASSIFICATION_ONLY,
    )
    has_probabilities = False
    linear_model_name = "ridge regression"
    usage_code = '    return {"predicted_value": scores[config.id2label[0]]}'
    compute_scores = staticmethod(regression_scores)

    def __init__(self, config: Any) -> None:
        if config.num_labels > 1:
            raise ValueError(f"The model predicts {config.num_labels} numbers a row, and the command handles one.")
        super().__init__(config)

    @staticmethod
    def get_compute_metrics(class_names: Sequence[str]) -> Callable[[Any], dict[str, float]]:
        return regression_metrics

    def compute_outputs(self, logits: np.ndarray) -> np.ndarray:
        return logits.ravel()

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def convert_predictions(self, predictions: np.ndarray, class_names: list[str]) -> np.ndarray:
        return predictions

    def get_constant_prediction(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(labels.mean())

    def to_answers(self, predictions: np.ndarray) -> list[Any]:
        return [float(f"{value:.4g}") for value in predictions]

    def build_prediction_columns(self, outputs: np.ndarray, threshold: float | str | None) -> dict[str, Any]:
        return {"predicted_value": [format_float32(value) for value in outputs]}

    def create_linear_model(self, inverse_penalty: float) -> BaseEstimator:
        return Ridge(alpha=1 / inverse_penalty)

    def evaluate(self, outputs: np.ndarray, labels: EvaluationLabels, precision: float | None) -> Metrics:
        return super().evaluate(outputs, labels, precision) | {"rmse_of_mean": float(labels.values.std())}

    def format_score(self, score: float) -> str:
        """Targets may be of any magnitude, so a small error keeps its significant digits."""
        return f"{score:.3f}" if abs(score) >= 0.1 else f"{score:.3g}"

    def describe(self, metrics: Metrics) -> str:
        rmse, mae, rmse_of_mean = (self.format_score(metrics[name]) for name in ("rmse", "mae", "rmse_of_mean"))
        return (
            f"RMSE {rmse}, MAE {mae} and correlation {metrics['correlation']:.3f}, on {metrics['rows']:,} rows. "
            f"Always answering their mean gives an RMSE of {rmse_of_mean}.\n"
            f"{describe_label_quality(metrics, self.main_metric)}"
        )
