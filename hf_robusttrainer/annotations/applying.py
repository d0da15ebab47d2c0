"""`apply_decisions`: writes the annotations of a review into a dataset."""

import logging
import os
from collections import defaultdict
from typing import Any

import datasets

from .dataset_labels import DatasetLabels
from .dataset_matcher import DatasetMatcher
from .decisions import MAX_LOGGED_ENTRIES, SINGLE_LABEL, Decisions, load_decisions
from .entries import Entry, describe_entry
from .matching import group_rows_by_hash
from .store import Annotation, AnnotationStore

logger = logging.getLogger(f"transformers.{__name__}")


class _DatasetReview:
    """Collects decisions for a dataset in an `AnnotationStore`, and writes the result to its `labels`."""

    def __init__(self, labels: DatasetLabels) -> None:
        self.labels = labels
        self.store = AnnotationStore(labels.get_earlier_annotations(), origin="the dataset")
        # The entries of the rows that reviewers have checked, each with the annotation that it was converted to.
        self._entries: dict[int, list[tuple[Entry, Annotation, str]]] = defaultdict(list)
        self._matcher: DatasetMatcher | None = None

    def add_decisions(self, decisions: Decisions) -> None:
        self._matcher = DatasetMatcher(decisions, self.labels)
        matches, _ = self._matcher.match_entries()
        self.store.merge_annotations([annotation for _, annotation in matches], decisions.source)
        for entry, annotation in matches:
            if annotation.is_human:
                self._entries[annotation.example_index].append((entry, annotation, decisions.source))
                self.labels.set_sampling_probability(annotation.example_index, annotation.sampling_probability)

    def _get_label_before_review(self, row: int, new_label: Any) -> Any:
        entry, annotation, _ = self._entries[row][0]
        label = annotation.original_label
        if label is None and entry["was"] is not None:
            # The original class has another name now.
            label = self.labels.original_labels[row]
        label = self.labels.get_label_before_review(row, default=label)
        # A report recognizes a discarded row by its label before the review.
        return self.labels.original_labels[row] if label is None and new_label is None else label

    def _describe_disagreement(self, row: int, annotations: list[Annotation]) -> str:
        answers = []
        for annotation in annotations:
            matches = [match for match in self._entries[row] if match[1].label == annotation.label]
            if not matches:
                answers.append("the dataset's check")
                continue
            entry, _, file_name = matches[-1]
            answer = "a discard" if entry["label"] is None else repr(entry["label"])
            reviewer = f" from {entry['source']}" if "source" in entry else ""
            answers.append(f"{answer}{reviewer} in {file_name}")
        return f"{describe_entry(self._entries[row][0][0])} ({' against '.join(dict.fromkeys(answers))})"

    def write_labels(self) -> None:
        """Verify the rows on which the reviewers agree, and reset the others to their original label."""
        resolved, disagreements = self.store.resolve_labels(), self.store.get_disagreements()
        for row in self._entries:
            if row in resolved:
                label = resolved[row].label
                self.labels.set_label(row, label, True, self._get_label_before_review(row, label))
            else:
                self.labels.set_label(row, self.labels.original_labels[row], False)
        if disputed_rows := [row for row in self._entries if row in disagreements]:
            details = [self._describe_disagreement(row, disagreements[row]) for row in disputed_rows]
            logger.warning(
                f"Reviewers disagree on {len(details):,} rows. These stay unchecked, and each answer counts as a vote: "
                f"{', '.join(details[:MAX_LOGGED_ENTRIES])}"
            )
        self._correct_duplicates(resolved, disagreements)
        self._write_annotations(resolved, disagreements)

    def _correct_duplicates(self, resolved: dict[int, Annotation], disagreements: dict[int, Any]) -> None:
        """Correct the duplicates that share a corrected row's wrong label, if all checks of the group agree."""
        wrong_labels = {
            row: wrong_label
            for row in self._entries
            # A row may be discarded for being a duplicate, so a discard does not extend to the others.
            if row in resolved and resolved[row].label is not None
            if (wrong_label := self._get_label_before_review(row, resolved[row].label))
            not in (None, resolved[row].label)
        }
        if not wrong_labels or self._matcher is None:
            return
        input_hashes = self._matcher.input_hashes
        corrected_count = 0
        for rows in group_rows_by_hash(input_hashes, set(input_hashes[list(wrong_labels)].tolist())).values():
            new_labels = {resolved[row].label for row in rows if row in resolved and row in self._entries} - {None}
            if len(new_labels) > 1 or any(row in disagreements for row in rows):
                continue
            (new_label,) = new_labels
            group_wrong_labels = {wrong_labels[row] for row in rows if row in wrong_labels}
            for row in rows:
                if not self.labels.is_verified[row] and self.labels.labels[row] in group_wrong_labels:
                    self.labels.set_label(row, new_label, True, self.labels.labels[row])
                    corrected_count += 1
        if corrected_count:
            logger.warning(f"Identical copies of corrected rows were corrected too: {corrected_count:,}.")

    def _write_annotations(self, resolved: dict[int, Annotation], disagreements: dict[int, list[Annotation]]) -> None:
        """Record what the other review columns cannot express: sources, disagreements and some discards."""
        annotations = [annotation for group in disagreements.values() for annotation in group]
        for annotation in self.store.get_annotations():
            row = annotation.example_index
            if not annotation.is_human:
                annotations.append(annotation)
            elif row in resolved and annotation.label == resolved[row].label:
                is_recognizable = self.labels.column.holds_class_ids and self.labels.original_labels[row] is not None
                if annotation.source or (annotation.label is None and not is_recognizable):
                    annotations.append(annotation)
        self.labels.set_review_annotations(annotations)

    def get_removed_entries(self) -> dict[int, Entry]:
        """Return the entry of each discarded row that has to be removed, since no label makes Trainer ignore it."""
        if self.labels.column.can_ignore_rows:
            return {}
        return {
            row: next(entry for entry, _, _ in reversed(matches) if entry["label"] is None)
            for row, matches in sorted(self._entries.items())
            if self.labels.is_verified[row] and self.labels.labels[row] is None
        }


def apply_decisions(
    dataset: datasets.Dataset, *decisions: Decisions | str | os.PathLike[str], label_column: str | None = None
) -> datasets.Dataset:
    """Return a copy of `dataset` with the checked labels corrected and marked, ready for `RobustTrainer`.

    Identical copies of a corrected row are corrected with it. A discarded row gets the label -100, which training
    ignores, or is removed if its labels are floats. Rows that have changed since the review stay unchecked and are
    logged. A model's answers, and those of reviewers who disagree, change no label: they become label sources.

    Args:
        dataset (`datasets.Dataset`): The rows that the report was made from, tokenised or not.
        decisions (`Decisions` or path): From the review page, `LabelReport.decide` or `LabelReport.annotate`, oldest
            first.
        label_column (`str`, *optional*): The column of labels, if it is not `label` or `labels` (or `ner_tags` or
            `tags` for tokens).

    Returns:
        `datasets.Dataset`: The dataset with `label_verified`, `label_before_review` and `label_check_chance`. Where
        needed, it also has `label_annotations` and `label_discarded_rows`. Keep all of them when you tokenise.

    Example:

    ```python
    >>> reviewed = apply_decisions(dataset, "ann.json", "bob.json")
    >>> RobustTrainer(model, args, train_dataset=reviewed).train()
    ```
    """
    loaded = [load_decisions(item) for item in decisions]
    task, class_names = (loaded[0].task, loaded[0].class_names) if loaded else (SINGLE_LABEL, [])
    for item in loaded:
        if item.task != task:
            raise item.create_mismatch_error(f"their task is {item.task}, and that of {loaded[0].source} is {task}")
    labels = DatasetLabels(dataset, task, class_names, label_column)
    had_labels = not loaded or any(entry["was"] is not None for item in loaded for entry in item.entries)
    if had_labels and labels.column_name not in dataset.column_names:
        raise ValueError(f"The dataset has no column 'label'. Pass label_column, one of {dataset.column_names}.")
    review = _DatasetReview(labels)
    for item in loaded:
        review.add_decisions(item)
    review.write_labels()
    return labels.to_dataset(review.get_removed_entries())
