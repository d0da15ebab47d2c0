"""The precision and coverage that confidence thresholds give, overall and by class."""

import numpy as np

from ...metrics.thresholds import compute_min_prediction_count, is_above_threshold
from ...metrics.uncertainty import compute_proportion_interval
from ..base.score_tables import Metrics, format_class_table


def measure_accepted(is_accepted: np.ndarray, is_correct: np.ndarray) -> Metrics:
    """Compute the fraction of predictions that are accepted, and their precision if there are any."""
    accepted_count, correct_count = int(is_accepted.sum()), int(is_correct[is_accepted].sum())
    if not accepted_count:
        return {"accepted_rows": 0, "coverage": 0.0, "precision": None, "precision_interval": None}
    return {
        "accepted_rows": accepted_count,
        "coverage": accepted_count / len(is_accepted),
        "precision": correct_count / accepted_count,
        "precision_interval": compute_proportion_interval(correct_count, accepted_count),
    }


def measure_thresholds(
    probabilities: np.ndarray, labels: np.ndarray, thresholds: list[float | None], class_names: list[str]
) -> Metrics:
    """Apply `measure_accepted` to all predictions, and under `classes` to those of each class."""
    predictions = probabilities.argmax(1)
    is_accepted, is_correct = is_above_threshold(probabilities, thresholds), predictions == labels
    classes = []
    for label, name in enumerate(class_names):
        mask = predictions == label
        metrics = measure_accepted(is_accepted[mask], is_correct[mask])
        classes.append({"class": name, "threshold": thresholds[label], "predicted_rows": int(mask.sum()), **metrics})
    return {"rows": len(labels), **measure_accepted(is_accepted, is_correct), "classes": classes}


def _describe_coverage(metrics: Metrics) -> str:
    if not metrics["accepted_rows"]:
        return "No row reaches its threshold."
    rows = []
    for entry in metrics["classes"]:
        threshold = "none" if entry["threshold"] is None else f"{entry['threshold']:.4f}"
        if entry.get("is_pooled") and entry["threshold"] is not None:
            threshold = f"*{threshold}"
        coverage = f"{entry['coverage']:.1%}"
        rows.append([entry["class"], entry["predicted_rows"], threshold, coverage, entry["precision"]])
    low, high = metrics["precision_interval"]
    lines = [
        format_class_table(["Predicted class", "Rows", "Threshold", "Coverage", "Precision"], rows),
        f"{metrics['coverage']:.1%} of the rows reach their threshold, with a precision of {metrics['precision']:.3f} "
        f"(95% interval {low:.3f} to {high:.3f}).",
    ]
    covered_classes = [entry["class"] for entry in metrics["classes"] if entry["accepted_rows"]]
    if len(covered_classes) == 1:
        lines.append(f"All of them are predicted as {covered_classes[0]!r}: no other class is covered.")
    elif len(covered_classes) < len(rows):
        lines.append(f"They cover {len(covered_classes):,} of the {len(rows):,} classes.")
    if any(entry.get("is_pooled") and entry["threshold"] is not None for entry in metrics["classes"]):
        lines.append("* Shared by the classes with few rows. The bound holds for them together, and not for each.")
    return "\n".join(lines)


def describe_selected_thresholds(metrics: Metrics, precision: float) -> str:
    if not metrics["rows"]:
        return "No thresholds were selected, since that needs rows that the model was not trained on."
    if metrics["accepted_rows"]:
        return f"Thresholds for a precision of at least {precision:g}:\n{_describe_coverage(metrics)}"
    return (
        f"No threshold can be shown to give a precision of {precision:g} on {metrics['rows']:,} rows: that takes "
        f"{compute_min_prediction_count(precision):,.0f} confident predictions with no error, or more with some. "
        "Lower --precision, or run robusttrainer evaluate with --save_thresholds on more rows."
    )


def describe_saved_thresholds(metrics: Metrics) -> str:
    return f"At the thresholds saved for a precision of {metrics['target_precision']:g}:\n{_describe_coverage(metrics)}"
