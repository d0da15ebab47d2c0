"""`robusttrainer apply` for a table with a text and a label in each row."""

from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from datasets import ClassLabel, Dataset, List, Value

from ..annotations.applying import apply_decisions
from ..annotations.columns import VERIFIED_COLUMN
from ..annotations.decisions import Decisions
from ..annotations.identity import compute_fingerprints
from ..data.column_names import find_field
from ..data.example_reader import ExampleReader
from ..data.examples import Examples
from ..data.rewriting.edit import Changes
from ..data.rewriting.labels import LabelWriter
from ..review.report import LabelReport
from ..tasks import get_class_names, get_file_column, get_task

# A column with "label" in its name is no part of a row's identity.
INDEX_COLUMN = "label_row_index"


@dataclass(frozen=True)
class ApplyResult:
    changes: Changes
    row_count: int
    note: str | None = None


def _build_identity_dataset(rows: pd.DataFrame) -> Dataset:
    return Dataset.from_pandas(rows.filter(["id", "text"]), preserve_index=False)


def _compute_fingerprints(rows: pd.DataFrame) -> list[int]:
    dataset = _build_identity_dataset(rows)
    return compute_fingerprints(dataset, dataset.column_names).tolist()


def _count_matches(examples: Examples, decisions: list[Decisions]) -> tuple[int, int]:
    """Count the decided rows that are among `examples`, and those that are at their position in the report."""
    fingerprints = _compute_fingerprints(examples.rows)
    decided = {(entry["row"], int(entry["fingerprint"], 16)) for file in decisions for entry in file.entries}
    found_fingerprints = {fingerprint for _, fingerprint in decided}.intersection(fingerprints)
    return len(found_fingerprints), len(decided.intersection(enumerate(fingerprints)))


def _read_reviewed_examples(table: pd.DataFrame, reader: ExampleReader, decisions: list[Decisions]) -> Examples:
    """Read the examples as the audit did, since only their positions tell identical rows apart.

    Decisions without settings do not say whether `--classes` selected the rows, or unlabelled rows were kept.
    """
    classes = list(dict.fromkeys(name for file in decisions for name in file.class_names))
    examples = replace(reader, classes=classes).get_examples(table, is_evaluation=True)
    has_old_labels = any(entry["was"] is not None for file in decisions for entry in file.entries)
    if has_old_labels:
        reader.validate_has_labels(examples.get_all_labels(), examples)
    candidates = [examples]
    if pd.Series(_compute_fingerprints(examples.rows)).duplicated().any():
        for options in ({"keep_unlabelled": False, "classes": classes}, {"keep_unlabelled": False}, {}):
            with suppress(ValueError):
                candidates.append(replace(reader, **options).get_examples(table, is_evaluation=True))
    candidates = [other for other in candidates if get_class_names(other.rows) == get_class_names(examples.rows)]
    return max(reversed(candidates), key=lambda candidate: _count_matches(candidate, decisions))


def _build_labelled_dataset(examples: Examples) -> Dataset:
    """The label column carries the class names, so that decisions may list the classes in any order."""
    rows, file_column = examples.rows, examples.label_format
    values, feature = file_column.to_array(rows["label"]), Value("float64")
    if file_column.has_classes:
        values, feature = values.astype(int), ClassLabel(names=get_class_names(rows))
    if file_column.is_multi_label:
        feature = List(feature)
    dataset = _build_identity_dataset(rows).add_column("label", values.tolist(), feature=feature)
    return dataset.add_column(INDEX_COLUMN, rows.index.tolist())


def _get_decided_labels(examples: Examples, decisions: list[Decisions]) -> dict[int, Any]:
    """Return the label of each example that a person checked, which is `None` for a discarded one."""
    rows, file_column = examples.rows, examples.label_format
    reviewed = apply_decisions(_build_labelled_dataset(examples), *decisions).with_format("arrow")[:]
    like = rows["label"].loc[reviewed[INDEX_COLUMN].to_pylist()]
    labels = file_column.from_array(np.array(reviewed["label"].to_pylist()), like)
    checked_labels = labels[reviewed[VERIFIED_COLUMN].to_numpy()]
    discards = dict.fromkeys(rows.index.difference(labels.index))
    return discards | dict(zip(checked_labels.index, file_column.to_answers(checked_labels), strict=True))


def _get_consensus_labels(examples: Examples, report: LabelReport, source: str) -> dict[int, Any]:
    """Return the report's suggested label for each example that it has."""
    suggestions = report.label_table.get_answers(report.rows.index, "suggested_label")
    report_fingerprints, fingerprints = report.rows["fingerprint"].tolist(), _compute_fingerprints(examples.rows)
    if report_fingerprints != fingerprints:
        suggestion_by_fingerprint = dict(zip(report_fingerprints, suggestions, strict=True))
        if suggestion_by_fingerprint.keys().isdisjoint(fingerprints):
            raise ValueError(f"The report has none of the rows of {source}. Check --consensus and --text_columns.")
        suggestions = [suggestion_by_fingerprint.get(fingerprint) for fingerprint in fingerprints]
    return {index: label for index, label in zip(examples.rows.index, suggestions, strict=True) if label is not None}


def _create_reader(flags: Namespace, decisions: list[Decisions]) -> tuple[ExampleReader, pd.DataFrame]:
    """Return the reader and the table. The default text columns are those that were reviewed."""
    stored_text_columns = decisions[-1].text_columns
    reader = ExampleReader(
        file_column=get_file_column(flags.task),
        text_columns=flags.text_columns,
        label_column=flags.label_column,
        classes=flags.classes,
        extra_columns=stored_text_columns,
        encoding=flags.encoding,
        source_columns=flags.source_columns,
        annotator_column=flags.annotator_column,
        keep_unlabelled=True,
    )
    table = reader.read_table(flags.rows)
    if not flags.text_columns and all(find_field(table, name) for name in stored_text_columns):
        reader = replace(reader, text_columns=stored_text_columns)
    return reader, table


def apply_to_examples(
    flags: Namespace, decisions: list[Decisions], report: LabelReport | None, output: Path
) -> ApplyResult:
    """Correct the file's label column. Append a column instead for a `report`'s consensus, or if there is none."""
    reader, table = _create_reader(flags, decisions)
    examples = _read_reviewed_examples(table, reader, decisions)
    writer = LabelWriter(Path(flags.rows), reader, table, examples, get_task(flags.task).relabeler_class)
    given_labels = examples.get_majority_labels() if examples.label_cells is None else examples.rows["label"]
    old_labels = dict(zip(given_labels.index, reader.file_column.to_answers(given_labels), strict=True))
    new_labels = old_labels | (_get_consensus_labels(examples, report, flags.rows) if report else {})
    new_labels |= _get_decided_labels(examples, decisions)
    changes = {index: (old, new_labels[index]) for index, old in old_labels.items() if old != new_labels[index]}
    if report is None and writer.can_change_in_place(changes):
        writer.change_labels(changes, output)
        return ApplyResult(changes, len(old_labels))
    note = f"The labels are in the new column {writer.append_labels(new_labels, output)!r}."
    if report is None and examples.has_sources:
        note += " Unchecked rows have the majority vote. For the label model's consensus, pass --consensus REPORT_DIR."
    return ApplyResult(changes, len(old_labels), note)
