"""The sparse dataset column `label_annotations`, with a list of annotations for each row.

Each annotation has a `source`, a `label` as JSON (so that one column type serves all tasks, class names and ids) and an
`origin`, which says whether `add_annotations` wrote it or `apply_decisions` did for a reviewer or a model.
"""

import json
from collections.abc import Iterable
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.arrow import read_stored_table
from .columns import ANNOTATIONS_COLUMN
from .store import Annotation

DATASET_ORIGIN, REVIEWER_ORIGIN, MODEL_ORIGIN = "dataset", "reviewer", "model"
FIELD_NAMES = ("source", "label", "origin")
SCHEMA = pa.schema({"row": pa.int64()} | dict.fromkeys(FIELD_NAMES, pa.string()))


def encode_json(value: Any) -> str:
    """Return `value` as JSON. NumPy arrays and scalars become lists and numbers."""
    return json.dumps(value, default=lambda item: item.tolist())


def read_annotations_table(dataset: Any) -> pa.Table:
    """Return one line per annotation, with the columns `row`, `source`, `label` and `origin`."""
    if not isinstance(dataset, datasets.Dataset) or ANNOTATIONS_COLUMN not in dataset.column_names:
        return SCHEMA.empty_table()
    lists = read_stored_table(dataset, [ANNOTATIONS_COLUMN])[ANNOTATIONS_COLUMN].combine_chunks()
    if pa.types.is_null(getattr(lists.type, "value_type", lists.type)):
        return SCHEMA.empty_table()
    values = lists.flatten()
    columns = [pc.list_parent_indices(lists), *(values.field(name) for name in FIELD_NAMES)]
    return pa.table(columns, names=SCHEMA.names).cast(SCHEMA)


def build_annotations_column(table: pa.Table, row_count: int) -> pa.Array:
    """Return the column's values, from a table like that of `read_annotations_table`."""
    table = table.sort_by("row")
    offsets = np.searchsorted(table["row"].to_numpy(), np.arange(row_count + 1)).astype(np.int32)
    values = pa.StructArray.from_arrays([table[name].combine_chunks() for name in FIELD_NAMES], FIELD_NAMES)
    return pa.ListArray.from_arrays(offsets, values)


def convert_annotations_to_table(annotations: Iterable[Annotation]) -> pa.Table:
    """Return the lines for annotations that come from decisions."""
    lines = [
        {
            "row": annotation.example_index,
            "source": annotation.source,
            "label": encode_json(annotation.label),
            "origin": REVIEWER_ORIGIN if annotation.is_human else MODEL_ORIGIN,
        }
        for annotation in annotations
    ]
    return pa.Table.from_pylist(lines, SCHEMA)


def convert_table_to_annotations(table: pa.Table) -> list[Annotation]:
    """Return the annotations in `table` that came from decisions."""
    lines = table.filter(pc.field("origin") != DATASET_ORIGIN).to_pylist()
    return [
        Annotation(line["row"], json.loads(line["label"]), line["source"], is_human=line["origin"] == REVIEWER_ORIGIN)
        for line in lines
    ]


def replace_columns(dataset: datasets.Dataset, columns: dict[str, tuple[Any, Any]]) -> datasets.Dataset:
    """Return `dataset` with `columns` replaced or appended, in its own format.

    Args:
        dataset (`datasets.Dataset`): The dataset, which is not changed.
        columns (`dict`): From a name to the column's values and its feature, which is inferred if it is `None`.
    """
    arrays, features = {}, {}
    for name, (values, feature) in columns.items():
        array = values if isinstance(values, pa.Array) else pa.array(values)
        features[name] = feature or datasets.Features.from_arrow_schema(pa.schema({name: array.type}))[name]
        arrays[name] = array
    # A `ClassLabel` holds -100 in Arrow, and refuses it only when it encodes Python values.
    schema = datasets.Features(features).arrow_schema
    new_columns = datasets.Dataset(pa.table([arrays[field.name].cast(field.type) for field in schema], schema=schema))
    kept_columns = dataset.with_format(None).remove_columns([name for name in columns if name in dataset.column_names])
    result = datasets.concatenate_datasets([kept_columns, new_columns], axis=1)
    result = result.select_columns(list(dict.fromkeys([*dataset.column_names, *columns])))
    dataset_format = dataset.format
    has_all_columns = set(dataset_format["columns"]) >= set(dataset.column_names)
    result.set_format(
        dataset_format["type"],
        None if has_all_columns else dataset_format["columns"],
        dataset_format["output_all_columns"],
        **dataset_format["format_kwargs"],
    )
    return result
