"""`ReportState`: a report's fields, and the methods that record annotations and apply them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from ..annotations.annotations_column import convert_annotations_to_table
from ..annotations.decisions import SINGLE_LABEL, Decisions, load_decisions, make_names_unique
from ..annotations.entries import Entry, find_sampled_prefix
from ..annotations.store import Annotation, AnnotationStore
from ..annotations.votes import encode_votes, merge_source_annotations, remove_source_annotations
from ..detection import DetectorOutputs
from ..detection.label_model import LabelModel
from ..detection.sources import SourceAnnotations
from ..tasks import LabelTable, get_task
from .data_issues import mark_conflicting_duplicates
from .queue import build_posterior_columns, build_queue, find_uncertain_rows
from .report_annotations import ReportAnnotations
from .thumbnails import ThumbnailLoader


@dataclass(repr=False, eq=False)
class ReportState:
    """The base of `LabelReport`.

    Args:
        rows (`pandas.DataFrame`): One line per row of the dataset. Read it through `to_pandas`.
        class_names (`list[str]`): The name of each class id.
        history (`list[dict]`): For each selection, its `epoch` and the rows `kept` in each class.
        identity_columns (`list[str]`): The dataset columns from which the rows' fingerprints were computed.
        text_columns (`list[str]`): The columns whose text the model read.
        detector_outputs (`DetectorOutputs`, *optional*): The inputs of the label model, from `method="auto"`.
        evaluation_overlap (`list[int]`): The evaluation rows with a duplicate in training and all of them, if known.
        dataset_name (`str`): What the review page calls the data.
        load_thumbnails (`Callable`, *optional*): From row indices to thumbnails, for a dataset of images.
        task (`str`): `single_label`, `multi_label`, `tokens` or `regression`.
        slot_table (`pandas.DataFrame`, *optional*): For the last three tasks, one line per label position.
        unlisted (`list[int]`): The flagged labels and all labels of a stream's rows that `rows` lacks.
        source_annotations (`SourceAnnotations`, *optional*): The labels of all other sources, on the CPU.
        earlier_annotations (`list[dict]`): Decisions entries for what `rows` cannot express about earlier rounds:
            reviewers' names, disagreements, models' answers and removed rows.
        settings (`dict`): The settings with which the command read the input file, by flag name.
    """

    rows: pd.DataFrame
    class_names: list[str]
    history: list[dict[str, Any]] = field(default_factory=list)
    identity_columns: list[str] = field(default_factory=list)
    text_columns: list[str] = field(default_factory=list)
    detector_outputs: DetectorOutputs | None = None
    evaluation_overlap: list[int] = field(default_factory=list)
    dataset_name: str = ""
    load_thumbnails: ThumbnailLoader | None = None
    task: str = SINGLE_LABEL
    position_table: pd.DataFrame | None = None
    unlisted: list[int] = field(default_factory=list)
    source_annotations: SourceAnnotations | None = None
    earlier_annotations: list[Entry] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def label_table(self) -> LabelTable:
        """The labels and scores by label position."""
        table = self.rows if self.position_table is None else self.position_table
        return get_task(self.task).label_table_class(table, make_names_unique(self.class_names), len(self.rows))

    def with_label_table(self, label_table: LabelTable) -> Self:
        """Return a report with the labels and scores of `label_table`."""
        rows = self.rows.assign(**label_table.summary())
        return replace(self, rows=rows, position_table=None if self.position_table is None else label_table.table)

    @cached_property
    def annotations(self) -> ReportAnnotations:
        """The conversions between this report, annotation stores and decisions."""
        header = Decisions(
            class_names=self.label_table.names,
            identity_columns=self.identity_columns,
            entries=[],
            text_columns=self.text_columns,
            task=self.task,
            settings=self.settings,
        )
        return ReportAnnotations(self.rows, self.label_table, self.earlier_annotations, header)

    @property
    def is_discarded(self) -> np.ndarray:
        """Whether a reviewer has discarded each row. Any other row with a negative `label` is unlabelled."""
        return self.annotations.is_discarded

    @cached_property
    def queue(self) -> pd.DataFrame:
        """The rows of `to_check`, each with its rank `place` and its sampling probability `chance`."""
        is_candidate = ~self.annotations.is_checked & (np.diff(self.label_table.bounds) > 0)
        return build_queue(self.rows, is_candidate, find_uncertain_rows(self.label_table, self.source_annotations))

    @cached_property
    def label_model(self) -> LabelModel | None:
        """The label model, fitted to the checks and sources. It is `None` without `detector_outputs`."""
        if self.detector_outputs is None:
            return None
        sources = self.source_annotations
        if sources is not None:
            is_discarded = self.is_discarded[self.label_table.table["row"].to_numpy()]
            sources = sources.select(torch.tensor(~is_discarded)[sources.indices])
            sources = replace(sources, discarded_indices=torch.tensor(np.flatnonzero(is_discarded)))
        return LabelModel(self.detector_outputs, replace(self.label_table.labels, sources=sources))

    def decide(self, labels: Mapping[Any, Any], source: str = "") -> Decisions:
        """Record a person's answers. An answer for a row that this report has as checked or disputed is final.

        Args:
            labels (`Mapping`): From a row's index, or its id as a string, to the name or id of its correct class, or to
                `None`, which discards the row from training. For multi-label and tokens an answer is a list of
                classes, and for regression a number.
            source (`str`, *optional*): The reviewer's name.

        Returns:
            `Decisions`: These answers, and all annotations that the report came with.

        Example:

        ```python
        >>> decisions = report.decide({3: "bug", "T-17": None}, source="ann")
        ```
        """
        labels, answers = dict(labels.items()), dict[int, Any]()
        for row, label in zip(self.annotations.find_rows(labels), labels.values(), strict=True):
            answer = self.annotations.parse_label(row, label)
            if answers.setdefault(row, answer) != answer:
                raise ValueError(f"Row {row} is given two classes, by its id and by its index. Drop one.")
        probabilities = {}
        if answers:
            queued = self.queue[self.queue.index.isin(list(answers))]
            prefix_length = find_sampled_prefix(queued["place"].tolist(), len(self.queue))
            probabilities = queued.loc[queued["place"] < prefix_length, "chance"].to_dict()
        store = self.annotations.create_store()
        for row, answer in answers.items():
            store.add_annotation(row, answer, source or "", probabilities.get(row))
        decisions = self.annotations.to_decisions(store)
        return replace(decisions, entries=sorted(decisions.entries, key=lambda entry: entry["row"]))

    def _encode_votes(self, annotations: list[Annotation]) -> SourceAnnotations:
        return encode_votes(convert_annotations_to_table(annotations).to_pandas(), self.label_table)

    def _update_source_annotations(self, store: AnnotationStore) -> SourceAnnotations | None:
        """Replace the votes of the earlier annotations by those in `store`."""
        votes = self._encode_votes(store.get_votes())
        sources = self.source_annotations
        if sources is None:
            return votes if votes.names else None
        earlier_votes = self._encode_votes(self.annotations.create_store().get_votes())
        return merge_source_annotations(remove_source_annotations(sources, earlier_votes), votes)

    def with_annotations(self, *decisions: Decisions | str | os.PathLike[str]) -> Self:
        """Return a report with the labels and annotations of `decisions`, and with unchanged scores."""
        store, removed_entries = self.annotations.create_store(), list(self.annotations.removed_entries)
        for item in decisions:
            unmatched_entries = self.annotations.merge_decisions(store, load_decisions(item))
            removed_entries += [entry for entry in unmatched_entries if "removed" in entry]
        resolved = store.resolve_labels()
        label_table = self.label_table.reset_rows(list(store.get_disagreements())).apply_answers(
            {row: annotation.label for row, annotation in resolved.items()},
            {row: annotation.sampling_probability for row, annotation in resolved.items()},
        )
        entries = self.annotations.to_decisions(store, removed_entries).entries
        return replace(
            self.with_label_table(label_table),
            source_annotations=self._update_source_annotations(store),
            earlier_annotations=entries,
        )

    def update(self, *decisions: Decisions | str | os.PathLike[str]) -> Self:
        """Correct the checked rows, and score all others anew. No model is run.

        A model's answers, and those of reviewers who disagree, change no label: they become label sources.

        Args:
            decisions (`Decisions` or path): From `decide`, `annotate` or the review page, oldest first.

        Returns:
            `LabelReport`: A new report. This one does not change.

        Example:

        ```python
        >>> report = report.update(report.decide({3: "bug"}))
        ```
        """
        report = self.with_annotations(*decisions)
        model = report.label_model
        if model is None:
            raise ValueError(
                "This report cannot learn from checks: it is of format 1, method='paper', a stream or one class. "
                "It needs a new audit with method='auto', of the data with these decisions applied."
            )
        table = report.label_table.table.assign(**build_posterior_columns(model.labels, model.posterior))
        report = report.with_label_table(replace(report.label_table, table=table))
        report = replace(report, rows=mark_conflicting_duplicates(report.rows, report.label_table))
        report.label_model = model
        return report
