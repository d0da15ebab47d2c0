"""The name of a dataset."""

from typing import Any

import datasets

# `datasets` names a dataset of local files after the builder that reads them.
FILE_BUILDER_NAMES = ("arrow", "csv", "generator", "imagefolder", "json", "pandas", "parquet", "text", "webdataset")


def get_dataset_name(dataset: Any) -> str:
    """Return the name of `dataset` on the Hub, or of its directory, with its split. It is empty if none is recorded."""
    name = dataset.info.dataset_name if isinstance(dataset, datasets.Dataset) else None
    if not name or name in FILE_BUILDER_NAMES:
        return ""
    return f"{name} ({dataset.split})" if dataset.split else name
