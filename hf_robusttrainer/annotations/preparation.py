"""Prepares a training set's label column, and passes the record of earlier reviews from the dataset to its report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import datasets
import pyarrow as pa

from ..data.arrow import read_stored_table
from ..tasks import LabelTable, get_task
from .annotations_column import convert_table_to_annotations, read_annotations_table, replace_columns
from .columns import ANNOTATIONS_COLUMN, GOLD_LABEL_COLUMN, LABEL_NAMES
from .dataset_labels import DatasetLabels, read_removed_entries
from .decisions import SINGLE_LABEL, make_names_unique
from .entries import Entry, convert_annotation_to_entry
from .source_columns import get_class_aliases, read_label_cells, validate_source_columns
from .votes import parse_votes


def _holds_flags(dataset: datasets.Dataset, name: str) -> bool:
    column = read_stored_table(dataset, [name])[name]
    return not pa.types.is_nested(column.type) and set(column.unique().to_pylist()) <= {True, False, None}


def _apply_gold_labels(labels: DatasetLabels, column: str, task: str, class_names: list[str]) -> None:
    """Verify each row that has a gold label in `column`, unless a review has already checked it."""
    votes = read_label_cells(labels.dataset, column, get_task(task).label_table_class, class_names)
    if not (votes["source"] == column).all():
        raise ValueError(f"The column {column!r} must hold one {task} label for each verified row, and it holds lists.")
    aliases = get_class_aliases(labels.dataset, class_names)
    answer_ids, answers = parse_votes(votes, get_task(task).label_table_class, class_names, aliases)
    class_ids = {name: class_id for class_id, name in enumerate(class_names)}
    for row, answer_id in zip(votes["row"].tolist(), answer_ids.tolist(), strict=True):
        if labels.has_review(row):
            continue
        original_label = labels.original_labels[row]
        label = labels.column.encode_answer(answers[answer_id], class_ids, {"was": None}, original_label)
        labels.set_label(row, label, is_verified=True, label_before_review=original_label)


def prepare_labels(
    dataset: Any,
    label_source_columns: Sequence[str] | None,
    class_names: list[str],
    task: str = SINGLE_LABEL,
    verified_column: str | None = None,
) -> Any:
    """Give a dataset that has only label sources a label column, and apply its gold labels.

    Args:
        dataset: The training set. One that is not a `datasets.Dataset` is returned as it is.
        label_source_columns (`Sequence[str]`, *optional*): The columns of further label sources.
        class_names (`list[str]`): The name of each class id or output.
        task (`str`): `single_label`, `multi_label`, `tokens` or `regression`.
        verified_column (`str`, *optional*): A column of flags, or of gold labels like `verified_label`. In the result,
            it is a column of flags.

    Returns:
        The dataset, or a copy in which the rows with a gold label are corrected and verified as by `apply_decisions`.
    """
    if not isinstance(dataset, datasets.Dataset):
        return dataset
    validate_source_columns(dataset, list(label_source_columns or ()))
    gold_columns = [GOLD_LABEL_COLUMN] if GOLD_LABEL_COLUMN in dataset.column_names else []
    if verified_column in dataset.column_names and verified_column and not _holds_flags(dataset, verified_column):
        gold_columns.append(verified_column)
    gold_columns = [name for name in dict.fromkeys(gold_columns) if name not in (label_source_columns or ())]
    has_sources = bool(label_source_columns) or ANNOTATIONS_COLUMN in dataset.column_names
    has_labels = any(name in dataset.column_names for name in LABEL_NAMES)
    if not gold_columns and (has_labels or not has_sources):
        return dataset

    class_names = make_names_unique(class_names)
    labels = DatasetLabels(dataset, task, class_names)
    if not gold_columns:
        return replace_columns(dataset, {labels.column_name: labels.column.build_label_column(labels.column.values)})
    for name in gold_columns:
        _apply_gold_labels(labels, name, task, class_names)
    dataset = labels.to_dataset()
    if verified_column in gold_columns and verified_column:
        dataset = replace_columns(dataset, {verified_column: (labels.is_verified, datasets.Value("bool"))})
    return dataset


def read_earlier_annotations(dataset: Any, label_table: LabelTable) -> list[Entry]:
    """Return `LabelReport.earlier_annotations` for a dataset that `apply_decisions` has made.

    Args:
        dataset: The report's dataset, with all its columns.
        label_table (`LabelTable`): The report's labels.
    """
    if not isinstance(dataset, datasets.Dataset):
        return []
    annotations = convert_table_to_annotations(read_annotations_table(dataset))
    rows = [annotation.example_index for annotation in annotations]
    verified_rows = set(label_table.table.loc[label_table.table["verified"], "row"].tolist())
    entries = read_removed_entries(dataset)
    for annotation, row, answer in zip(annotations, rows, label_table.get_answers(rows, "label"), strict=True):
        if annotation.label is None:
            answer = None
        elif not (annotation.is_human and row in verified_rows):
            answer = label_table.parse_label(annotation.label, label_table.names)
            answer = label_table.adapt_answer(row, answer, {"was": None})
            if answer is None:
                continue
        entries.append(convert_annotation_to_entry(replace(annotation, label=answer), {"row": row}))
    return entries
