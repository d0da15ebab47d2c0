"""Label sources in a dataset: further label columns, lists of votes, annotations in long format, and gold labels."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ..data.arrow import read_stored_table
from ..detection import UNLABELLED, LabelSet
from ..detection.sources import SourceAnnotations
from ..tasks import LabelTable, get_task
from .annotations_column import (
    DATASET_ORIGIN,
    REVIEWER_ORIGIN,
    SCHEMA,
    build_annotations_column,
    encode_json,
    read_annotations_table,
    replace_columns,
)
from .columns import ANNOTATIONS_COLUMN, VERIFIED_COLUMN
from .decisions import make_names_unique
from .identity import read_row_ids
from .source_columns import get_class_aliases, read_source_column
from .votes import encode_votes

logger = logging.getLogger(f"transformers.{__name__}")


def _find_annotated_rows(dataset: datasets.Dataset, frame: pd.DataFrame) -> np.ndarray:
    """Return the dataset row of each line of `frame`, by its `id` or else by its `row`."""
    ids = read_row_ids(dataset)
    if "id" in frame and ids is not None:
        id_index = pd.Index(ids.astype(str))
        if id_index.has_duplicates:
            duplicate_id = id_index[id_index.duplicated()][0]
            raise ValueError(
                f"Several rows of the dataset have the id {duplicate_id!r}. Give a `row` column, not `id`."
            )
        rows = id_index.get_indexer(frame["id"].convert_dtypes().astype(str))
        key, description = "id", "an id"
    elif "row" in frame:
        rows = pd.RangeIndex(len(dataset)).get_indexer(frame["row"])
        key, description = "row", "a row"
    else:
        raise ValueError(
            f"The frame has the columns {list(frame.columns)}, and the dataset {dataset.column_names}. "
            "Give both an `id` column, or give the frame a `row` column of indices into the dataset."
        )
    is_unknown = rows < 0
    if is_unknown.any():
        message = f"{is_unknown.sum():,} of {len(rows):,} annotations name {description} that the dataset lacks"
        example = frame[key][is_unknown].tolist()[0]
        # Annotations of another split are expected if rows are named by id.
        if key == "row" or is_unknown.all():
            raise ValueError(f"{message}, such as {example!r}.")
        logger.warning(f"{message}, such as {example!r}. They were skipped.")
    return rows


def _encode_frame_labels(labels: pd.Series) -> np.ndarray:
    """Return each label as JSON, or `None` if it is missing."""
    try:
        label_ids, distinct_labels = pd.factorize(labels)
    except TypeError:
        # Lists cannot be hashed.
        label_ids, distinct_labels = np.where(labels.isna(), -1, np.arange(len(labels))), labels
    return np.array([*map(encode_json, distinct_labels.tolist()), None], object)[label_ids]


def add_annotations(dataset: datasets.Dataset, frame: pd.DataFrame) -> datasets.Dataset:
    """Attach labels in the long format of crowd platforms, one line per vote, to a dataset.

    `RobustTrainer` estimates each source's reliability and trains on the consensus. The dataset needs no label column.
    If a source labels a row more than once, its last label counts.

    Args:
        dataset (`datasets.Dataset`): The rows, tokenised or not.
        frame (`pandas.DataFrame`): The columns `id` (matched to the dataset's id column) or `row` (an index into the
            dataset), `source` and `label`. A label is a class name or id, a list for multi-label and tokens, or a
            number for regression. A missing label is an abstention.

    Returns:
        `datasets.Dataset`: A copy with the column `label_annotations`, which follows the rows through `map`, `filter`
        and `shuffle`.

    Example:

    ```python
    >>> frame = pd.DataFrame({"row": [0, 0, 1], "source": ["ann", "bob", "ann"], "label": ["bug", "bug", "question"]})
    >>> dataset = add_annotations(dataset, frame)
    ```
    """
    if not isinstance(dataset, datasets.Dataset):
        raise TypeError(f"add_annotations needs one split as a datasets.Dataset, not a {type(dataset).__name__}.")
    frame = pd.DataFrame(frame).reset_index(drop=True)
    if missing_columns := [name for name in ("source", "label") if name not in frame]:
        raise ValueError(f"The frame lacks the columns {missing_columns}. It has {list(frame.columns)}.")
    sources = frame["source"].convert_dtypes().astype("string").fillna("")
    if (sources == "").any():
        raise ValueError(f"Line {int((sources == '').argmax())} of the frame has no `source`.")
    rows, labels = _find_annotated_rows(dataset, frame), _encode_frame_labels(frame["label"])
    lines = pd.DataFrame({"row": rows, "source": sources, "label": labels, "origin": DATASET_ORIGIN})
    lines = lines[(lines["row"] >= 0) & lines["label"].notna()]
    if lines.empty:
        raise ValueError("The frame has no labels: its column `label` is empty.")
    lines = pd.concat([read_annotations_table(dataset).to_pandas(), lines], ignore_index=True)
    is_replaced = lines.duplicated(["row", "source", "origin"], keep="last")
    if changed_count := int((is_replaced & ~lines.duplicated(keep="last")).sum()):
        logger.warning(f"{changed_count:,} labels were replaced by a later one from the same source for the same row.")
    table = pa.Table.from_pandas(lines[~is_replaced], SCHEMA, preserve_index=False)
    return replace_columns(dataset, {ANNOTATIONS_COLUMN: (build_annotations_column(table, len(dataset)), None)})


def _build_label_table(
    labels: LabelSet, task: str, class_names: list[str], row_count: int, word_indices: Any
) -> LabelTable:
    """Return a table that has only the layout of the label positions."""
    examples = labels.flat.examples
    table = pd.DataFrame({"row": np.arange(row_count) if examples is None else examples.cpu().numpy()})
    if word_indices is not None:
        table["word_index"] = np.asarray(word_indices)
    return get_task(task).label_table_class(table, make_names_unique(class_names), row_count)


def _read_review_state(dataset: datasets.Dataset, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each row is marked as checked, and whether each line of `table` is a vote."""
    is_checked = np.zeros(len(dataset), bool)
    if VERIFIED_COLUMN in dataset.column_names:
        marks = read_stored_table(dataset, [VERIFIED_COLUMN])[VERIFIED_COLUMN]
        is_checked = marks.cast(pa.bool_()).fill_null(False).to_numpy()
    # A reviewer's answer for a verified row is that row's label. As a vote, it would leak the truth to the label model.
    is_reviewer = pc.equal(table["origin"], REVIEWER_ORIGIN).to_numpy(zero_copy_only=False)
    return is_checked, ~(is_reviewer & is_checked[table["row"].to_numpy()])


def read_source_annotations(
    dataset: Any,
    label_source_columns: Sequence[str] | None,
    class_names: list[str],
    task: str,
    labels: LabelSet,
    word_indices: Any = None,
) -> SourceAnnotations | None:
    """Read every label source of a dataset other than its own label column and people's checks.

    Args:
        dataset: The training set, with all its columns.
        label_source_columns (`Sequence[str]`, *optional*): Columns with a label or a list of votes for each row.
        class_names (`list[str]`): The name of each class id or output.
        task (`str`): `single_label`, `multi_label`, `tokens` or `regression`.
        labels (`LabelSet`): The dataset's own labels, which define the label positions.
        word_indices (array, *optional*): For tokens, the index of the user's word at each label position.

    Returns:
        `SourceAnnotations`: The annotations, on the CPU, or `None` if there are none.
    """
    if not isinstance(dataset, datasets.Dataset):
        if label_source_columns:
            raise TypeError(f"label_source_columns needs a datasets.Dataset, not a {type(dataset).__name__}.")
        return None
    table = read_annotations_table(dataset)
    if not label_source_columns and not len(table):
        return None
    label_table = _build_label_table(labels, task, class_names, len(dataset), word_indices)
    is_checked, is_vote = _read_review_state(dataset, table)
    frames = [
        read_source_column(dataset, name, type(label_table), label_table.names)
        for name in dict.fromkeys(label_source_columns or ())
    ]
    frames.append(table.filter(is_vote).select(["row", "source", "label"]).to_pandas())
    votes = pd.concat(frames, ignore_index=True).drop_duplicates(["row", "source"], keep="last")
    annotations = encode_votes(votes, label_table, get_class_aliases(dataset, label_table.names))
    if not annotations.names:
        return None

    rows = label_table.table["row"].to_numpy()
    has_label = np.bincount(rows, (labels.flat.given != UNLABELLED).cpu().numpy(), len(dataset)) > 0
    is_discarded = torch.tensor((is_checked & ~has_label)[rows])
    annotations = annotations.select(~is_discarded[annotations.indices])
    return replace(annotations, discarded_indices=is_discarded.nonzero()[:, 0])
