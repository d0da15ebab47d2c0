"""The names of a model's classes or outputs."""

from typing import Any

import datasets

from ..annotations.columns import LABEL_NAMES


def get_class_names(model: Any, dataset: Any, label_names: list[str], class_count: int | None = None) -> list[str]:
    """Return the model's names, or the dataset's if the model has only placeholders, or else the class ids."""
    id2label = getattr(getattr(model, "config", None), "id2label", None) or {}
    features = dataset.features if isinstance(dataset, datasets.Dataset) else {}
    columns = [features.get(name) for name in (*label_names, *LABEL_NAMES)]
    class_labels = [getattr(column, "feature", column) for column in columns]
    dataset_names = [list(feature.names) for feature in class_labels if isinstance(feature, datasets.ClassLabel)]
    class_count = class_count or len(id2label) or len(next(iter(dataset_names), []))
    # A config that was edited by hand may have string keys.
    id2label = {str(class_id): name for class_id, name in id2label.items()}
    placeholders = [f"LABEL_{class_id}" for class_id in range(class_count)]
    names = [str(id2label.get(str(class_id), placeholder)) for class_id, placeholder in enumerate(placeholders)]
    if names != placeholders:
        return names
    return next((names for names in dataset_names if len(names) == class_count), [*map(str, range(class_count))])
