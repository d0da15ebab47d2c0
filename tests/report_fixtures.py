"""Reports that are built from arrays, without a model."""

import numpy as np
import pandas as pd
from datasets import ClassLabel, Dataset

from hf_robusttrainer import LabelReport
from hf_robusttrainer.annotations.identity import describe_rows, get_identity_columns

CLASS_NAMES = ["bug", "feature", "question"]


def create_dataset(row_count=60, class_names=CLASS_NAMES, texts=None):
    texts = [f"text {row}" for row in range(row_count)] if texts is None else texts
    dataset = Dataset.from_dict({"text": texts, "label": np.arange(len(texts)) % len(class_names)})
    return dataset.cast_column("label", ClassLabel(names=class_names))


def create_report(dataset, **fields):
    """Return a single-label report with random scores and no detector outputs."""
    labels = dataset.with_format("numpy")["label"][:]
    class_names = dataset.features["label"].names
    rows = pd.DataFrame(
        {
            "row": np.arange(len(labels)),
            "label": labels,
            "suggested_label": labels,
            "score": np.random.default_rng(0).random(len(labels)).astype(np.float32) / 2,
            "flagged": False,
            "alternative_label": (labels + 1) % len(class_names),
            "verified": False,
            "label_before_review": -100,
            "check_chance": np.float32(0),
            "map_x": np.nan,
            "map_y": np.nan,
        }
    )
    rows = rows.join(describe_rows(dataset))
    return LabelReport(
        rows, class_names, identity_columns=get_identity_columns(dataset), text_columns=["text"], **fields
    )
