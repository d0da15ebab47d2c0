"""Scoring a model that predicts one class for each example."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.special import softmax

from ...data.class_names import ClassMatcher
from ...metrics import compute_metrics
from ...metrics.thresholds import compute_confidence, is_above_threshold, select_class_thresholds, select_threshold
from ...metrics.uncertainty import compute_calibration, compute_proportion_interval
from ...metrics.weighted import single_label_scores
from ..base.score_tables import Metrics, compute_class_metrics, describe_classes, describe_label_quality, format_table
from ..base.scoring import EvaluationLabels, Scorer
from .thresholds import describe_saved_thresholds, describe_selected_thresholds, measure_accepted, measure_thresholds

DEFAULT_PRECISION = 0.95
MAX_MATRIX_CLASSES = 12
MAX_MATRIX_HEADER_WIDTH = 60
MAX_LISTED_MISTAKES = 10
USAGE_CODE = """\
    label = max(scores, key=scores.get)
    confidence = round(scores[label], 4)
    threshold = getattr(config, "confidence_thresholds", {}).get(label)
    meets_threshold = threshold is not None and confidence >= threshold
    return {"predicted_label": label, "confidence": confidence, "meets_threshold": meets_threshold}"""


def _describe_confusion(counts: list[list[int]], class_names: list[str]) -> str:
    if len(class_names) <= MAX_MATRIX_CLASSES:
        column_titles = row_titles = class_names
        if len("  ".join(class_names)) > MAX_MATRIX_HEADER_WIDTH:
            column_titles = [str(number) for number in range(1, len(class_names) + 1)]
            row_titles = [f"{number} {name}" for number, name in enumerate(class_names, 1)]
        rows = [[title, *row] for title, row in zip(row_titles, counts, strict=True)]
        return format_table(["Label \\ predicted", *column_titles], rows)
    mistakes: list[list[Any]] = [
        [f"{class_names[label]} -> {class_names[prediction]}", counts[label][prediction]]
        for label, prediction in np.argwhere(counts).tolist()
        if label != prediction
    ]
    if not mistakes:
        return "No class was mistaken."
    mistakes.sort(key=lambda mistake: -mistake[1])
    return format_table(["Commonest mistakes (label -> predicted)", "Rows"], mistakes[:MAX_LISTED_MISTAKES])


def _describe_calibration(metrics: Metrics) -> str:
    rows = [
        [f"{entry['from']:.1f} to {entry['from'] + 0.1:.1f}", entry["rows"], entry["confidence"], entry["accuracy"]]
        for entry in metrics["calibration"]
    ]
    table = format_table(["Confidence", "Rows", "Mean", "Accuracy"], rows)
    error = metrics["calibration_error"]
    return f"{table}\nCalibration error, the mean gap between confidence and accuracy: {error:.3f}."


class SingleLabelScorer(Scorer):
    task = "single_label"
    problem_type = "single_label_classification"
    main_metric = "macro_f1"
    saved_metrics = ("macro_f1", "calibration_error")
    usage_code = USAGE_CODE
    compute_scores = staticmethod(single_label_scores)

    @staticmethod
    def get_compute_metrics(class_names: Sequence[str]) -> Callable[[Any], dict[str, float]]:
        return partial(compute_metrics, class_names=class_names)

    @property
    def saved_thresholds(self) -> list[float | None] | None:
        by_name = getattr(self.config, "confidence_thresholds", None)
        return [by_name.get(name) for name in self.class_names] if by_name else None

    def compute_outputs(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits, axis=1)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(1)

    def convert_predictions(self, predictions: np.ndarray, class_names: list[str]) -> np.ndarray:
        """A class that this model lacks gets an id that no label has."""
        class_ids = {name: label for label, name in enumerate(self.class_names)}
        matches = map(ClassMatcher(self.class_names).find, class_names)
        return np.array([class_ids.get(name or "", len(self.class_names)) for name in matches])[predictions]

    def get_constant_prediction(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(labels).argmax())

    def to_answers(self, predictions: np.ndarray) -> list[Any]:
        return np.array([*self.class_names, "another class"], object)[predictions].tolist()

    def build_prediction_columns(self, outputs: np.ndarray, threshold: float | str | None) -> dict[str, Any]:
        confidence, saved_thresholds = compute_confidence(outputs), self.saved_thresholds
        answers = np.array(self.to_answers(self.predict(outputs)), object)
        columns: dict[str, Any] = {"predicted_label": answers, "confidence": confidence}
        if saved_thresholds:
            columns["meets_threshold"] = is_above_threshold(outputs, saved_thresholds)
        if isinstance(threshold, float):
            answers[confidence < threshold] = ""
        elif threshold and not saved_thresholds:
            raise ValueError(
                "--threshold saved: the model has no thresholds. Select them on labelled rows with robusttrainer "
                "evaluate --save_thresholds."
            )
        elif threshold:
            answers[~columns["meets_threshold"]] = ""
        return columns

    def _evaluate_thresholds(self, outputs: np.ndarray, labels: np.ndarray, precision: float | None) -> Metrics:
        """Measure the saved thresholds, select one for each class, and select a single one for all classes."""
        metrics: Metrics = {"saved_thresholds": None}
        if saved_thresholds := self.saved_thresholds:
            saved = measure_thresholds(outputs, labels, saved_thresholds, self.class_names)
            metrics["saved_thresholds"] = saved | {"target_precision": self.config.target_precision}
        if precision is None:
            precision = getattr(self.config, "target_precision", DEFAULT_PRECISION)

        thresholds, is_pooled = select_class_thresholds(outputs, labels, precision)
        selected = measure_thresholds(outputs, labels, thresholds, self.class_names)
        for entry, is_class_pooled in zip(selected["classes"], is_pooled.tolist(), strict=True):
            entry["is_pooled"] = is_class_pooled

        confidence, is_correct = compute_confidence(outputs), self.predict(outputs) == labels
        threshold = select_threshold(confidence, is_correct, precision)
        metrics |= {"wanted_precision": precision, "class_thresholds": selected, "threshold": threshold}
        return metrics if threshold is None else metrics | measure_accepted(confidence >= threshold, is_correct)

    def evaluate(self, outputs: np.ndarray, labels: EvaluationLabels, precision: float | None) -> Metrics:
        predictions, class_count = self.predict(outputs), len(self.class_names)
        is_correct = predictions == labels.values
        bins, calibration_error = compute_calibration(compute_confidence(outputs), is_correct)
        confusion = coo_array((np.ones(len(outputs), int), (labels.values, predictions)), (class_count, class_count))
        # A model is overconfident on its training rows, so they say nothing about thresholds.
        is_unseen = ~labels.is_seen
        return {
            **super().evaluate(outputs, labels, precision),
            "accuracy_interval": compute_proportion_interval(int(is_correct.sum()), len(is_correct)),
            "calibration_error": calibration_error,
            **self._evaluate_thresholds(outputs[is_unseen], labels.values[is_unseen], precision),
            "classes": compute_class_metrics(predictions, labels.values, self.class_names),
            "confusion": confusion.toarray().tolist(),
            "calibration": bins.to_dict("records"),
        }

    def get_config_updates(self, metrics: Metrics) -> dict[str, Any]:
        selected = metrics["class_thresholds"]
        if not selected["accepted_rows"]:
            return {}
        thresholds = {entry["class"]: entry["threshold"] for entry in selected["classes"]}
        return {"confidence_thresholds": thresholds, "target_precision": metrics["wanted_precision"]}

    def describe_thresholds(self, metrics: Metrics) -> str:
        return describe_selected_thresholds(metrics["class_thresholds"], metrics["wanted_precision"])

    def describe(self, metrics: Metrics) -> str:
        low, high = metrics["accuracy_interval"]
        sections = [
            f"Accuracy {metrics['accuracy']:.3f} (95% interval {low:.3f} to {high:.3f}) and macro-F1 "
            f"{metrics['macro_f1']:.3f}, on {metrics['rows']:,} rows.\n{describe_label_quality(metrics, 'accuracy')}",
            describe_classes(metrics["classes"]),
            _describe_confusion(metrics["confusion"], self.class_names),
            _describe_calibration(metrics),
        ]
        if metrics["saved_thresholds"]:
            sections.append(describe_saved_thresholds(metrics["saved_thresholds"]))
        return "\n\n".join(sections)
