"""`RowMatcher`: finds the rows of decisions in a report or dataset that may have changed since the review."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Hashable
from functools import partial
from typing import Any

import numpy as np

from .decisions import Decisions, get_example_key
from .entries import Entry, convert_entry_to_annotation
from .store import Annotation

EDITED, RELABELLED = "edited or deleted since the review", "relabelled since the review"


def group_rows_by_hash(hashes: np.ndarray, selected_hashes: Collection[int]) -> dict[int, list[int]]:
    """Return the rows, in ascending order, that have each of the 64-bit `selected_hashes`."""
    rows = np.flatnonzero(np.isin(hashes, np.fromiter(selected_hashes, np.uint64, len(selected_hashes))))
    groups = defaultdict(list)
    for row, row_hash in zip(rows.tolist(), hashes[rows].tolist(), strict=True):
        groups[row_hash].append(row)
    return dict(groups)


class RowMatcher(ABC):
    """Matches each entry of `decisions` to a row by its fingerprint, in time linear in the rows and entries.

    Among rows with one fingerprint, an entry gets the row at its recorded index. If that has moved, it gets another
    row with its original label, provided that those rows are identical inputs. No two examples get the same row.
    """

    def __init__(self, decisions: Decisions) -> None:
        self.decisions = decisions

    @abstractmethod
    def find_rows(self, fingerprints: Collection[int]) -> dict[int, list[int]]:
        """Return the rows that have each of `fingerprints`."""

    @abstractmethod
    def are_identical(self, rows: list[int]) -> bool:
        """Return whether the model's inputs are known to be the same for all `rows`."""

    @abstractmethod
    def get_original_label(self, row: int) -> Any:
        """Return the label of `row` before any review, or `None` if it had none."""

    @abstractmethod
    def is_checked(self, row: int) -> bool:
        """Return whether an earlier round has verified or discarded `row`."""

    @abstractmethod
    def encode_label(self, entry: Entry, row: int, label: Any) -> Any:
        """Convert a label of `entry` to the form of `get_original_label`, or to `None` if its class is unknown."""

    def is_already_removed(self, entry: Entry) -> bool:
        """Return whether `entry` belongs to a discarded row that an earlier round has removed."""
        return bool(entry.get("removed"))

    def _has_original_label(self, entry: Entry, row: int) -> bool:
        return entry["was"] is None or self.encode_label(entry, row, entry["was"]) == self.get_original_label(row)

    def _match_duplicates(self, entries: list[Entry], rows: list[int]) -> list[int | None]:
        """Match examples that share a fingerprint to `rows`, which have that fingerprint."""
        free_rows = dict.fromkeys(rows)
        matches: list[int | None] = [None] * len(entries)

        def assign_row(index: int, row: int) -> None:
            matches[index] = row
            del free_rows[row]

        is_interchangeable = len(rows) == 1 or self.are_identical(rows)
        for index, entry in enumerate(entries):
            if entry["row"] in free_rows and (not is_interchangeable or self._has_original_label(entry, entry["row"])):
                assign_row(index, entry["row"])
        if not is_interchangeable or None not in matches:
            return matches

        rows_by_label: dict[Hashable, list[int]] = defaultdict(list)
        for row in reversed(free_rows):
            rows_by_label[repr(self.get_original_label(row))].append(row)
        for index, entry in enumerate(entries):
            if matches[index] is None and entry["was"] is not None:
                candidates = rows_by_label[repr(self.encode_label(entry, rows[0], entry["was"]))]
                if candidates:
                    assign_row(index, candidates.pop())
        for index, entry in enumerate(entries):
            if matches[index] is None and entry["row"] in free_rows:
                assign_row(index, entry["row"])
        remaining_rows = iter(free_rows)
        return [next(remaining_rows, None) if row is None else row for row in matches]

    def _match_examples(self, entries: list[Entry]) -> dict[Hashable, int | None]:
        examples_by_fingerprint: dict[int, dict[Hashable, Entry]] = defaultdict(dict)
        for entry in entries:
            examples_by_fingerprint[int(entry["fingerprint"], 16)].setdefault(get_example_key(entry), entry)
        matches: dict[Hashable, int | None] = {}
        for fingerprint, rows in self.find_rows(examples_by_fingerprint.keys()).items():
            examples = examples_by_fingerprint[fingerprint]
            matches.update(zip(examples, self._match_duplicates(list(examples.values()), rows), strict=True))
        return matches

    def _is_relabelled(self, annotation: Annotation) -> bool:
        row = annotation.example_index
        if not annotation.is_human or annotation.original_label is None or self.is_checked(row):
            return False
        return self.get_original_label(row) not in (annotation.original_label, annotation.label)

    def match_entries(self) -> tuple[list[tuple[Entry, Annotation]], list[Entry]]:
        """Match all entries, and log or refuse those without a row.

        Returns:
            `tuple`: Each matched entry with its annotation, and the unmatched entries.
        """
        removed_entries: list[Entry] = []
        entries: list[Entry] = []
        for entry in self.decisions.entries:
            (removed_entries if self.is_already_removed(entry) else entries).append(entry)
        matches = self._match_examples(entries)
        matched = []
        unmatched_by_reason: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            row = matches.get(get_example_key(entry))
            if row is None:
                (removed_entries if entry.get("removed") else unmatched_by_reason[EDITED]).append(entry)
                continue
            annotation = convert_entry_to_annotation(entry, row, partial(self.encode_label, entry, row))
            if self._is_relabelled(annotation):
                unmatched_by_reason[RELABELLED].append(entry)
            else:
                matched.append((entry, annotation))
        self.decisions.report_unmatched(unmatched_by_reason)
        return matched, removed_entries + [entry for group in unmatched_by_reason.values() for entry in group]
