"""The data of the page's tables and charts."""

import json
from typing import Any

import numpy as np
import pandas as pd

from ..tasks import get_task
from .annotation_index import AnnotationIndex
from .page_rows import has_sources
from .report_data import ReportData

MAX_POINTS = 5000
MAX_DISPUTES = 12


def _build_map_points(report: ReportData, class_ids: np.ndarray) -> list[list[float]]:
    """Return `[x, y, class id, flagged]` for a sample of rows, with coordinates in [0, 1] and flagged rows last."""
    points = report.rows[["map_x", "map_y", "label", "flagged"]].assign(label=class_ids)
    is_shown = np.isfinite(points["map_x"]) & np.isfinite(points["map_y"]) & (report.rows["label"] >= 0)
    points = points[is_shown].astype(float)
    points = points.sample(min(len(points), MAX_POINTS), random_state=0).sort_values("flagged", kind="stable")
    for axis in ("map_x", "map_y"):
        low, high = points[axis].min(), points[axis].max()
        if not high > low:
            return []
        points[axis] = ((points[axis] - low) / (high - low)).round(3)
    return points.to_numpy().tolist()


def _convert_to_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Unlike `DataFrame.to_dict`, this turns NaN into `None`."""
    return json.loads(frame.to_json(orient="records"))


def _build_source_records(report: ReportData, annotations: AnnotationIndex) -> list[dict[str, Any]]:
    if not has_sources(report):
        return []
    sources = report.sources()
    return _convert_to_records(sources.assign(is_model=sources["source"].isin(annotations.model_names)))


def build_overview(report: ReportData, annotations: AnnotationIndex) -> dict[str, Any]:
    """Return the data of the views Overview and Sources. A chart that would be uninformative has no data."""
    task_page = get_task(report.task).page_class(report.label_table)
    dispute_counts = task_page.get_disputes().value_counts()
    epochs = {entry["epoch"] for entry in report.history}
    return {
        "dataIssues": report.faults(),
        "classes": _convert_to_records(report.classes()),
        "disputes": dispute_counts[:MAX_DISPUTES].reset_index().to_numpy().tolist(),
        "disputeCount": len(dispute_counts),
        "history": report.history if len(epochs) > 1 else [],
        "points": _build_map_points(report, task_page.get_map_classes()),
        "sources": _build_source_records(report, annotations),
    }
