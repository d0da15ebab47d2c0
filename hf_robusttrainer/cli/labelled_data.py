"""A file's examples with their labels from every source: its own columns, other sources and decisions files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from datasets import ClassLabel, Dataset, concatenate_datasets

from ..annotations.annotations_column import MODEL_ORIGIN, read_annotations_table
from ..annotations.applying import apply_decisions
from ..annotations.columns import BEFORE_REVIEW_COLUMN, GOLD_LABEL_COLUMN, VERIFIED_COLUMN
from ..annotations.decisions import Decisions
from ..annotations.preparation import prepare_labels
from ..annotations.sources import add_annotations
from ..data.cells import parse_booleans
from ..data.class_names import ClassMatcher
from ..data.column_names import VERIFIED_LABEL, find_column, require_column
from ..data.examples import Examples
from ..recipe.encoding import add_label_column, build_identity_dataset
from ..tasks import find_file_column, get_class_names
from ..tasks.base.scoring import EvaluationLabels

# A column with "label" in its name is no part of an example's identity.
POSITION_COLUMN = "label_position"


@dataclass(frozen=True)
class LabelledData:
    """The same examples as a frame and as a dataset.

    Args:
        rows (`pandas.DataFrame`): Under the table's index: any `id`, the `text`, the best known `label`, whether it
            `is_verified` by a person, and whether a decisions file `has_model_answer` for it. `label` is the verified
            label, or else the majority of the file's sources, or else a model's answer, or else missing.
        dataset (`datasets.Dataset`): What the trainer reads, before tokenization.
    """

    rows: pd.DataFrame
    dataset: Dataset

    def select(self, mask: np.ndarray) -> "LabelledData":
        return LabelledData(self.rows[mask], Dataset(self.dataset.with_format("arrow")[:].filter(mask)))

    def count_labelled_rows(self) -> int:
        """Count the rows that have a label from any source, including those whose votes are tied."""
        annotated_positions = read_annotations_table(self.dataset)["row"].to_numpy()
        return len(np.union1d(np.flatnonzero(self.rows["label"].notna()), annotated_positions))

    def count_discarded_rows(self) -> int:
        return int((self.rows["is_verified"] & self.rows["label"].isna()).sum())

    def add_labels(self, encoded: Dataset) -> Dataset:
        """Join the tokenized rows to the dataset's label columns."""
        shared_columns = [name for name in self.dataset.column_names if name in encoded.column_names]
        return concatenate_datasets([self.dataset, encoded.remove_columns(shared_columns)], axis=1)


def get_label_array(rows: pd.DataFrame) -> np.ndarray:
    return find_file_column(rows["label"]).to_array(rows["label"])


def get_evaluation_labels(rows: pd.DataFrame) -> EvaluationLabels:
    return EvaluationLabels(get_label_array(rows), rows["is_verified"].to_numpy(bool), rows["is_seen"].to_numpy(bool))


def _fill_missing(labels: pd.Series, fallback: pd.Series) -> pd.Series:
    """As `fillna`, which does not support the struct dtype of multi-label columns."""
    combined = pd.concat([labels.dropna(), fallback])
    return combined[~combined.index.duplicated()].reindex(labels.index)


def _read_verified_labels(
    examples: Examples, table: pd.DataFrame, verified_column: str | None
) -> tuple[pd.Series, pd.Series, pd.Series]:
    """Read the gold labels that the file holds in any of its forms.

    Returns:
        Each example's label before any check, its gold label, and whether its label is marked as verified with no
        record of an earlier one.
    """
    rows, file_column = examples.rows, examples.label_format
    labels, class_names = rows["label"], get_class_names(rows)
    gold_labels = rows.get(VERIFIED_LABEL, labels[:0].reindex(rows.index))
    is_marked = pd.Series(False, rows.index)
    name = require_column(table, "--verified_column", verified_column) if verified_column else None
    if name := name or find_column(table, VERIFIED_COLUMN):
        cells = table.loc[rows.index, name]
        try:
            is_marked = pd.Series(parse_booleans(cells), rows.index) & labels.notna()
        except ValueError as error:
            column_labels = file_column.parse_sparse(cells, class_names)
            if column_labels.isna().all():
                raise ValueError(f"{error} It may also hold the checked labels.") from error
            gold_labels = _fill_missing(gold_labels, column_labels)
    if name := find_column(table, BEFORE_REVIEW_COLUMN):
        earlier_labels = file_column.parse_sparse(table.loc[rows.index[is_marked], name], class_names).dropna()
        gold_labels = _fill_missing(gold_labels, labels[earlier_labels.index])
        labels = _fill_missing(earlier_labels.reindex(rows.index), labels)
    return labels, gold_labels, is_marked & gold_labels.isna()


def _align_decisions(decisions: Decisions, labels: pd.Series) -> Decisions:
    """Check the task. A multi-hot vector has no class names, so the decisions must order them as `labels` do."""
    file_column = find_file_column(labels)
    if decisions.task != file_column.task:
        raise ValueError(
            f"The task of {decisions.source} is {decisions.task}, and here it is {file_column.task}. Drop --task."
        )
    if not file_column.is_multi_label:
        return decisions
    class_names = file_column.get_class_names(labels)
    matcher = ClassMatcher(class_names)
    if not any(map(matcher.find, decisions.class_names)):
        raise decisions.create_mismatch_error(f"their classes are {decisions.class_names}, and here {class_names}")

    def rename_classes(answer: Any) -> Any:
        return [name for name in map(matcher.find, answer) if name] if isinstance(answer, list) else answer

    entries = []
    for entry in decisions.entries:
        renamed: dict[str, Any] = {
            key: rename_classes(entry[key]) for key in ("was", "label", "replaces") if key in entry
        }
        if "settles" in entry:
            renamed["settles"] = [rename_classes(answer) for answer in entry["settles"]]
        entries.append(entry | renamed)
    return replace(decisions, class_names=class_names, entries=entries)


def _convert_to_labels(values: list[Any], rows: pd.DataFrame) -> pd.Series:
    """Convert the `values` of a dataset's label column, one for each of `rows`, to the dtype of the rows' labels."""
    template = get_label_array(rows)
    array = np.array(values, template.dtype).reshape(template.shape)
    return find_file_column(rows["label"]).from_array(array, rows["label"])


def _read_model_answers(dataset: Dataset, rows: pd.DataFrame) -> pd.Series:
    """Return the latest answer of a model for each of `rows` that has one."""
    annotations = read_annotations_table(dataset).filter(pc.field("origin") == MODEL_ORIGIN).to_pandas()
    # An abstention is stored as null.
    annotations = annotations[annotations["label"] != "null"].drop_duplicates("row", keep="last")
    return _convert_to_labels([json.loads(label) for label in annotations["label"]], rows.iloc[annotations["row"]])


def build_labelled_data(
    examples: Examples, table: pd.DataFrame, verified_column: str | None, decisions: Sequence[Decisions]
) -> LabelledData:
    """Apply the file's gold labels and then `decisions` to the `examples` of `table`.

    A discarded example is removed if its labels are floats. Otherwise it stays, verified and with a missing label.
    """
    rows, file_column, class_names = examples.rows, examples.label_format, get_class_names(examples.rows)
    labels, gold_labels, is_marked = _read_verified_labels(examples, table, verified_column)
    inputs = build_identity_dataset(rows) if "text" in rows else Dataset.from_dict({"row": rows.index.to_numpy()})
    dataset = add_label_column(inputs, labels).add_column(VERIFIED_COLUMN, is_marked.to_numpy())
    if isinstance(labels.dtype, pd.CategoricalDtype):
        dataset = dataset.cast_column("label", ClassLabel(names=class_names))
    if examples.has_sources:
        dataset = add_annotations(dataset, examples.get_annotations())
    if gold_labels.notna().any():
        dataset = dataset.add_column(GOLD_LABEL_COLUMN, file_column.to_answers(gold_labels))
        dataset = prepare_labels(dataset, None, class_names, file_column.task).remove_columns(GOLD_LABEL_COLUMN)
    if decisions:
        dataset = dataset.add_column(POSITION_COLUMN, np.arange(len(rows)))
        reviewed = apply_decisions(dataset, *(_align_decisions(item, labels) for item in decisions))
        reviewed_table = reviewed.with_format("arrow")[:]
        rows = rows.iloc[reviewed_table[POSITION_COLUMN].to_numpy()]
        dataset = Dataset(reviewed_table).remove_columns(POSITION_COLUMN)

    columns = dataset.with_format("arrow", ["label", VERIFIED_COLUMN])[:]
    is_verified, model_answers = columns[VERIFIED_COLUMN].to_numpy(), _read_model_answers(dataset, rows)
    verified_labels = _convert_to_labels(columns["label"].filter(is_verified).to_pylist(), rows[is_verified])
    unverified_labels = _fill_missing(examples.get_majority_labels()[rows.index[~is_verified]], model_answers)
    rows = rows.filter(["id", "text"]).assign(
        label=pd.concat([verified_labels, unverified_labels]),
        is_verified=is_verified,
        has_model_answer=rows.index.isin(model_answers.index),
    )
    return LabelledData(rows, dataset)
