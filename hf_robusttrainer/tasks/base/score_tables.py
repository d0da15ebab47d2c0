"""The text tables and sentences that the scorers share."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support

MAX_LISTED_CLASSES = 100
METRIC_TITLES = {"macro_f1": "macro-F1", "micro_f1": "micro-F1", "rmse": "RMSE", "mae": "MAE"}

# Values that can be written as JSON.
Metrics = dict[str, Any]


def get_metric_title(name: str, capitalize: bool = False) -> str:
    title = METRIC_TITLES.get(name, name)
    return title[0].upper() + title[1:] if capitalize else title


def format_cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.3f}"
    return value if isinstance(value, str) else f"{value:,}"


def format_table(header: list[str], rows: list[list[Any]]) -> str:
    """Align the first column left and the others right."""
    cells = [[format_cell(value) for value in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]
    return "\n".join(line.rstrip() for line in lines)


def describe_label_quality(metrics: Metrics, metric_name: str) -> str:
    """Say how many labels are verified, and give `metric_name` on those alone."""
    verified_count, row_count = metrics["checked_rows"], metrics["rows"]
    if verified_count == row_count:
        return "These scores rest on checked labels."
    caveat = "A right answer counts as a mistake where the label is wrong, and a learnt error counts as right."
    if not verified_count:
        return f"These scores rest on noisy labels: none has been checked.\n{caveat}"
    return (
        f"These scores rest on {verified_count:,} checked and {row_count - verified_count:,} noisy labels. On the "
        f"checked ones alone, {get_metric_title(metric_name)} is {metrics[f'checked_{metric_name}']:.3f}.\n{caveat}"
    )


def compute_class_metrics(predictions: np.ndarray, labels: np.ndarray, class_names: list[str]) -> list[Metrics]:
    """Compute each class's `rows`, `precision`, `recall` and `f1`, from class ids or multi-hot arrays."""
    class_ids = list(range(len(class_names)))
    if labels.shape[1:] == (1,):
        # scikit-learn reads a single column as the ids of two classes.
        predictions, labels, class_ids = predictions[:, 0], labels[:, 0], [1]
    precision, recall, f1, support = precision_recall_fscore_support(
        labels, predictions, labels=class_ids, zero_division=np.nan
    )
    table = pd.DataFrame({"class": class_names, "rows": support.astype(int), "precision": precision, "recall": recall})
    table["f1"] = np.where(support > 0, f1, np.nan)
    return table.astype(object).where(table.notna(), None).to_dict("records")


def format_class_table(header: list[str], rows: list[list[Any]]) -> str:
    """Format one row for each class, whose second cell is its size. Of many classes, only the largest are listed."""
    if len(rows) <= MAX_LISTED_CLASSES:
        return format_table(header, rows)
    largest = sorted(rows, key=lambda row: -row[1])[:MAX_LISTED_CLASSES]
    return f"{format_table(header, largest)}\nThese are the {MAX_LISTED_CLASSES} largest of {len(rows):,} classes."


def describe_classes(classes: list[Metrics]) -> str:
    """Format the result of `compute_class_metrics`."""
    table = format_class_table(["Class", "Rows", "Precision", "Recall", "F1"], [[*row.values()] for row in classes])
    if absent_count := sum(not row["rows"] for row in classes):
        return f"{table}\nClasses with no rows here, which macro-F1 leaves out: {absent_count:,}."
    return table
