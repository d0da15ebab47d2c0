"""`ReportAnnotations`: converts between a report's rows, an `AnnotationStore` and `Decisions`."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ..annotations.decisions import Decisions, get_example_key
from ..annotations.entries import Entry, convert_annotation_to_entry, convert_entry_to_annotation
from ..annotations.matching import RowMatcher, group_rows_by_hash
from ..annotations.store import Annotation, AnnotationStore
from ..tasks import LabelTable

EXAMPLES_PER_CLASS = 5


class _ReportMatcher(RowMatcher):
    def __init__(self, decisions: Decisions, report: "ReportAnnotations") -> None:
        super().__init__(decisions)
        self._report = report
        self._original_labels: dict[int, Any] = {}

    def find_rows(self, fingerprints: Collection[int]) -> dict[int, list[int]]:
        groups = group_rows_by_hash(self._report.rows["fingerprint"].to_numpy(np.uint64), fingerprints)
        rows = [row for group in groups.values() for row in group]
        self._original_labels = dict(zip(rows, self._report.label_table.get_original_answers(rows), strict=True))
        return groups

    def are_identical(self, rows: list[int]) -> bool:
        """Rows with one fingerprint have the same text, but other inputs are known to match only for duplicates."""
        groups = self._report.rows.get("duplicate_of")
        return groups is not None and groups.iloc[rows].notna().all() and groups.iloc[rows].nunique() == 1

    def get_original_label(self, row: int) -> Any:
        return self._original_labels[row]

    def is_checked(self, row: int) -> bool:
        return bool(self._report.is_checked[row])

    def encode_label(self, entry: Entry, row: int, label: Any) -> Any:
        table = self._report.label_table
        if not table.is_valid_answer(label, table.names):
            return None
        return table.adapt_answer(row, table.parse_label(label, table.names), entry)


@dataclass(frozen=True, eq=False)
class ReportAnnotations:
    """The annotations that a report came with, and the conversions of new ones. Get it from `report.annotations`.

    Args:
        rows (`pandas.DataFrame`): The report's rows.
        label_table (`LabelTable`): Their labels.
        earlier_entries (`list[dict]`): What the rows' columns cannot express about earlier rounds.
        header (`Decisions`): Decisions without entries, which hold the report's settings.
    """

    rows: pd.DataFrame
    label_table: LabelTable
    earlier_entries: list[Entry]
    header: Decisions

    @cached_property
    def _recorded_annotations(self) -> list[Annotation]:
        return [
            convert_entry_to_annotation(entry, entry["row"]) for entry in self.earlier_entries if "removed" not in entry
        ]

    @cached_property
    def removed_entries(self) -> list[Entry]:
        """The discards of earlier rounds whose rows the report no longer contains."""
        return [entry for entry in self.earlier_entries if "removed" in entry]

    @cached_property
    def is_discarded(self) -> np.ndarray:
        """Whether a reviewer has discarded each row. Other rows without a label are unlabelled."""
        is_discarded = (self.rows["label_before_review"] >= 0).to_numpy(copy=True)
        is_discarded[list(AnnotationStore(self._recorded_annotations).resolve_labels())] = True
        return is_discarded & (self.rows["label"] < 0).to_numpy()

    @cached_property
    def is_checked(self) -> np.ndarray:
        """Whether each row is verified or discarded."""
        return self.rows["verified"].to_numpy(bool) | self.is_discarded

    @cached_property
    def _earlier_store(self) -> AnnotationStore:
        recorded_rows = {item.example_index for item in self._recorded_annotations if item.is_human}
        rows = [row for row in np.flatnonzero(self.is_checked).tolist() if row not in recorded_rows]
        annotations = [
            Annotation(row, label) for row, label in zip(rows, self.label_table.get_answers(rows, "label"), strict=True)
        ]
        probabilities = self.rows["check_chance"].to_numpy()
        return AnnotationStore(
            replace(item, sampling_probability=float(probabilities[item.example_index])) if item.is_human else item
            for item in annotations + self._recorded_annotations
        )

    @cached_property
    def _class_examples(self) -> dict[str, list[str]]:
        """The fingerprints of the least doubted unchecked rows of each class."""
        if not self.label_table.has_row_classes:
            return {}
        rows = self.rows
        is_usable = ~rows["verified"] & (rows["label"] >= 0) & ~rows["fingerprint"].duplicated(keep=False)
        examples = rows.loc[is_usable, ["label", "score", "fingerprint"]].sort_values("score", kind="stable")
        groups = examples.groupby("label").head(EXAMPLES_PER_CLASS).groupby("label")["fingerprint"]
        return {self.label_table.names[label]: [f"{value:016x}" for value in values] for label, values in groups}

    def find_rows(self, keys: Iterable[Any]) -> list[int]:
        """Return the row of each key, which is a row index or an id as a string."""
        ids = pd.Index(self.rows["id"].astype(str) if "id" in self.rows else [], dtype=str)
        rows = []
        for key in keys:
            if isinstance(key, str):
                matches = ids.get_indexer_for([key])
                if matches[0] < 0:
                    raise ValueError(f"The report has no id {key!r}. Name a row by its `id`, or by its index, `row`.")
                if len(matches) > 1:
                    raise ValueError(f"The rows {matches.tolist()} share the id {key!r}. Name one by its index.")
                rows.append(int(matches[0]))
            elif isinstance(key, Integral) and 0 <= int(key) < len(self.rows):
                rows.append(int(key))
            else:
                hint = f" Give an id as a string: {str(key)!r}." if str(key) in ids else ""
                raise ValueError(f"The report has no row {key}: its rows run from 0 to {len(self.rows) - 1}.{hint}")
        return rows

    def parse_label(self, row: int, label: Any) -> Any:
        """Return `label`, given by names or ids, in the one form that annotations have. `None` stays `None`."""
        return None if label is None else self.label_table.parse_answer(row, label)

    def describe_examples(self, rows: Iterable[int]) -> list[Entry]:
        """Return the keys of a decisions entry that describe each row: `row`, `id`, `fingerprint`, `was` and so on."""
        rows, table = [int(row) for row in rows], self.label_table
        fingerprints = self.rows["fingerprint"].to_numpy()[rows].tolist()
        ids = self.rows["id"].iloc[rows].tolist() if "id" in self.rows else None
        labels, labels_before_review = table.get_answers(rows, "label"), table.get_answers(rows, "label_before_review")
        examples = []
        for index, (row, word_indices) in enumerate(zip(rows, table.get_word_indices(rows), strict=True)):
            example: Entry = {"row": row} if ids is None else {"row": row, "id": str(ids[index])}
            example["fingerprint"] = f"{fingerprints[index]:016x}"
            example["was"] = labels_before_review[index] if self.is_checked[row] else labels[index]
            if word_indices is not None:
                example["word_indices"] = word_indices
            examples.append(example)
        return examples

    def get_overruling_keys(self, row: int) -> Entry:
        """Return the keys by which a named reviewer's new entry for `row` overrules the report's annotations."""
        annotation = self._earlier_store.overrule_earlier_rounds(Annotation(row, None, source="reviewer"))
        entry = convert_annotation_to_entry(annotation, {})
        return {key: entry[key] for key in ("replaces", "settles", "revision") if key in entry}

    def merge_decisions(self, store: AnnotationStore, decisions: Decisions) -> list[Entry]:
        """Add `decisions` to `store`, and return the entries whose rows the report lacks."""
        table = self.label_table
        if decisions.task != table.task:
            raise decisions.create_mismatch_error(f"their task is {decisions.task}, and the report's is {table.task}")
        if unknown_names := sorted(decisions.get_class_names("label") - set(table.names)):
            raise decisions.create_mismatch_error(
                f"they give rows the classes {unknown_names}, and the report's are {table.names}"
            )
        matches, unmatched_entries = _ReportMatcher(decisions, self).match_entries()
        store.merge_annotations([annotation for _, annotation in matches], decisions.source)
        return unmatched_entries

    def create_store(self, *decisions: Decisions) -> AnnotationStore:
        """Return a store with the report's earlier annotations and those of `decisions`, oldest first."""
        store = self._earlier_store.copy()
        for item in decisions:
            self.merge_decisions(store, item)
        return store

    def to_entries(self, annotations: list[Annotation]) -> list[Entry]:
        """Return the decisions entry of each annotation."""
        examples = self.describe_examples(annotation.example_index for annotation in annotations)
        return [convert_annotation_to_entry(*pair) for pair in zip(annotations, examples, strict=True)]

    def to_decisions(self, store: AnnotationStore, unmatched_entries: Iterable[Entry] = ()) -> Decisions:
        """Return all annotations in `store`, after those of rows that the report lacks."""
        other_entries = {
            (get_example_key(entry), entry.get("source")): entry
            for entry in (*self.removed_entries, *unmatched_entries)
        }
        entries = [*other_entries.values(), *self.to_entries(store.get_annotations())]
        return replace(self.header, entries=entries, class_examples=self._class_examples)
