"""Reads a dataset column that holds a label, or a list of votes, for each row."""

from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..data.arrow import read_stored_table
from ..tasks import LabelTable
from .annotations_column import encode_json
from .class_mapping import match_class_names
from .columns import LABEL_NAMES


def _get_feature_names(feature: Any) -> list[str] | None:
    while hasattr(feature, "feature"):
        feature = feature.feature
    return list(feature.names) if isinstance(feature, datasets.ClassLabel) else None


def get_class_aliases(dataset: datasets.Dataset, class_names: list[str]) -> dict[str, str]:
    """Return the label column's own names for `class_names`, which may be the model's."""
    for column in LABEL_NAMES:
        names = _get_feature_names(dataset.features.get(column))
        if names is not None and len(names) == len(class_names):
            return {name: other for name, other in zip(names, class_names, strict=True) if name not in class_names}
    return {}


def _replace_ids_by_names(value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return [_replace_ids_by_names(item, names) for item in value]
    return names[value] if value is not None and value >= 0 else value


def _factorize_cells(cells: pa.Array) -> tuple[np.ndarray, list[Any]]:
    """Return each cell's index into a list of values, which is -1 for a null."""
    if pa.types.is_nested(cells.type) or pa.types.is_null(cells.type):
        return np.where(cells.is_valid(), np.arange(len(cells)), -1), cells.to_pylist()
    encoded = cells.dictionary_encode()
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()


def read_label_cells(
    dataset: datasets.Dataset, name: str, table_class: type[LabelTable], class_names: list[str]
) -> pd.DataFrame:
    """Return the `row`, `source` and `label` (as JSON) of each vote in a column, without abstentions.

    The votes in a cell's list are the sources `name[0]`, `name[1]` and so on.
    """
    cells = read_stored_table(dataset, [name])[name].combine_chunks()
    rows, sources = np.arange(len(cells)), np.full(len(cells), name, object)
    if table_class.is_vote_list_type(cells.type, class_names):
        rows, cells = pc.list_parent_indices(cells).to_numpy(), cells.flatten()
        vote_indices = np.arange(len(rows)) - np.searchsorted(rows, rows)
        sources = np.array([f"{name}[{index}]" for index in range(vote_indices.max(initial=0) + 1)], object)[
            vote_indices
        ]
    value_ids, values = _factorize_cells(cells)
    # `class_encode_column` numbers each column's classes on its own, so a `ClassLabel` is read by its names.
    feature_names = _get_feature_names(dataset.features[name])
    known_names = [*class_names, *get_class_aliases(dataset, class_names)]
    if feature_names and (match_class_names(feature_names, known_names) or len(feature_names) != len(class_names)):
        values = [_replace_ids_by_names(value, feature_names) for value in values]
    texts = np.array([*(None if table_class.is_abstention(value) else encode_json(value) for value in values), None])
    is_vote = pd.notna(texts)[value_ids]
    return pd.DataFrame({"row": rows[is_vote], "source": sources[is_vote], "label": texts[value_ids[is_vote]]})


def validate_source_columns(dataset: datasets.Dataset, names: list[str]) -> None:
    """Raise a `ValueError` if one of `names` is not a column of `dataset`."""
    if missing_names := [name for name in names if name not in dataset.column_names]:
        raise ValueError(f"The label source column {missing_names[0]!r} is not among {dataset.column_names}.")


def read_source_column(
    dataset: datasets.Dataset, name: str, table_class: type[LabelTable], class_names: list[str]
) -> pd.DataFrame:
    """Return the result of `read_label_cells` for a column that must exist and have votes."""
    validate_source_columns(dataset, [name])
    if name in LABEL_NAMES:
        raise ValueError(f"The column {name!r} is the dataset's own label column, and cannot be a further source.")
    votes = read_label_cells(dataset, name, table_class, class_names)
    if votes.empty:
        raise ValueError(f"The label source column {name!r} is empty: it gives no row a label.")
    return votes
