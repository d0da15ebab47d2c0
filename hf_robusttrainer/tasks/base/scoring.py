"""What a model's outputs mean for one task type: its predictions, its metrics and its baselines."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from .score_tables import Metrics

SINGLE_LABEL_ONLY = "is for one class a row"
CLASSIFICATION_ONLY = "is for classes"


@dataclass(frozen=True)
class EvaluationLabels:
    """The labels that a model is scored against.

    Args:
        values (`numpy.ndarray`): Class ids, multi-hot rows or numbers.
        is_verified (`numpy.ndarray`): Whether a person has checked the label.
        is_seen (`numpy.ndarray`): Whether the model was trained on the example or on a near duplicate.
    """

    values: np.ndarray
    is_verified: np.ndarray
    is_seen: np.ndarray


class Scorer(ABC):
    """Interprets and scores the outputs of one model.

    `outputs` are the result of `compute_outputs`, and `predictions` have the form of `EvaluationLabels.values`.

    Args:
        config (`PreTrainedConfig`): The model's config, with its class names and any thresholds.
    """

    task: ClassVar[str]
    problem_type: ClassVar[str]
    # The metric by which two models are compared.
    main_metric: ClassVar[str]
    greater_is_better: ClassVar[bool] = True
    # The metrics that go to `eval_results.json` and the card, besides the trainer's own.
    saved_metrics: ClassVar[tuple[str, ...]] = ()
    # The command's flags that do not apply to the task, each with the reason.
    unsupported_flags: ClassVar[dict[str, str]] = {}
    has_probabilities: ClassVar[bool] = True
    linear_model_name: ClassVar[str] = "logistic regression"
    # The end of the card's `predict` function, which has `config`, and `scores` by class name.
    usage_code: ClassVar[str]

    def __init__(self, config: Any) -> None:
        self.config = config
        self.class_names: list[str] = [config.id2label[index] for index in range(config.num_labels)]

    @classmethod
    def validate_flags(cls, flags: Mapping[str, Any]) -> None:
        for name, reason in cls.unsupported_flags.items():
            value = flags.get(name)
            if value is not None and value is not False and value != "auto":
                flag = f"--{name} {value}" if isinstance(value, str) else f"--{name}"
                raise ValueError(f"{flag} {reason}, and the task is {cls.task}. Drop it.")

    @staticmethod
    @abstractmethod
    def get_compute_metrics(class_names: Sequence[str]) -> Callable[[Any], dict[str, float]]:
        """Return a trainer's `compute_metrics`, with scores for each of `class_names` if the task has those."""

    @staticmethod
    @abstractmethod
    def compute_scores(predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Metrics:
        """Compute the metrics by which models are compared, `main_metric` among them."""

    @abstractmethod
    def compute_outputs(self, logits: np.ndarray) -> np.ndarray:
        """Convert logits to probabilities, or to the numbers of a regression."""

    @abstractmethod
    def predict(self, outputs: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def convert_predictions(self, predictions: np.ndarray, class_names: list[str]) -> np.ndarray:
        """Express the predictions of a model that has `class_names` in this model's classes."""

    @abstractmethod
    def get_constant_prediction(self, labels: np.ndarray) -> np.ndarray:
        """Return the prediction of a model that ignores its input, fitted to the training `labels`."""

    @abstractmethod
    def to_answers(self, predictions: np.ndarray) -> list[Any]:
        """Return each prediction as a class name, a list of names or a number."""

    @abstractmethod
    def build_prediction_columns(self, outputs: np.ndarray, threshold: float | str | None) -> dict[str, Any]:
        """Return the columns that `predict` writes before the probabilities. The first holds the answers."""

    @abstractmethod
    def describe(self, metrics: Metrics) -> str:
        """Format the result of `evaluate` for the terminal."""

    def create_linear_model(self, inverse_penalty: float) -> BaseEstimator:
        """Create the estimator of the TF-IDF baseline. The dual solver takes a few passes over sparse features."""
        classifier = LogisticRegression(
            C=inverse_penalty, class_weight="balanced", solver="liblinear", dual=True, tol=0.1, random_state=0
        )
        return OneVsRestClassifier(classifier)

    def format_score(self, score: float) -> str:
        return f"{score:.3f}"

    def compute_main_score(self, predictions: np.ndarray, labels: np.ndarray) -> float:
        """Return `main_metric`, negated if lower is better."""
        score = self.compute_scores(predictions, labels)[self.main_metric]
        return score if self.greater_is_better else -score

    def evaluate(self, outputs: np.ndarray, labels: EvaluationLabels, precision: float | None) -> Metrics:
        """Compute all metrics, on all rows and with the prefixes `checked_` and `unseen_` on those subsets."""
        predictions = self.predict(outputs)
        scores = self.compute_scores(predictions, labels.values)
        metrics: Metrics = {"task": self.task, "rows": len(predictions), **scores}
        for prefix, mask in (("checked", labels.is_verified), ("unseen", ~labels.is_seen)):
            subset_scores = self.compute_scores(predictions[mask], labels.values[mask]) if mask.any() else {}
            metrics[f"{prefix}_rows"] = int(mask.sum())
            metrics |= {f"{prefix}_{name}": subset_scores.get(name) for name in scores}
        return metrics

    def get_config_updates(self, metrics: Metrics) -> dict[str, Any]:
        """Return the thresholds that `evaluate` selected, as attributes for the model's config."""
        return {}

    def describe_thresholds(self, metrics: Metrics) -> str:
        """Format the thresholds that `evaluate` selected."""
        return ""
