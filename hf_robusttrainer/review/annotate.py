"""The active learning loop of `LabelReport.annotate`: select rows, request their labels, refit the label model."""

import logging
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from ..annotations.decisions import Decisions
from ..annotations.llm.annotator import LLMAnnotator
from ..annotations.llm.backend import RequestError, Usage
from ..annotations.llm.prompt import Prompt, get_answer_format
from ..annotations.store import AnnotationStore
from ..detection.active_learning import is_source_informative, select_informative_examples
from ..detection.label_model import LabelModel
from ..detection.sources import ORIGINAL_LABEL_SOURCE
from .annotation_summary import AnnotationSummary, StopReason, build_summary
from .decisions_file import DecisionsFile
from .report_data import ReportData

logger = logging.getLogger(f"transformers.{__name__}")

# A function returns, for each text, a class name or id (a list of them for multi-label), or `None` to abstain.
Annotator = LLMAnnotator | Callable[[list[str]], Sequence[Any]]

ROUND_COUNT = 5
MIN_ROUND_SIZE = 50


def get_source_name(annotator: Annotator) -> str:
    if isinstance(annotator, LLMAnnotator):
        return annotator.model
    return getattr(annotator, "__name__", type(annotator).__name__).strip("<>")


def validate_report(report: ReportData) -> None:
    get_answer_format(report.task)
    if "text" not in report.rows:
        raise ValueError(
            "This report has no text to annotate. A model's directory holds the report without text: "
            "use the report's own directory, whose name usually ends in -report."
        )
    if report.detector_outputs is None:
        raise ValueError(
            "This report cannot learn from annotations, because it is of format 1, of the method 'paper', of a stream "
            "or of one class. Run a new audit with the method 'auto'."
        )


class AnnotationRun:
    """One source's annotation of a report. The arguments are those of `LabelReport.annotate`."""

    def __init__(
        self,
        report: ReportData,
        annotator: Annotator,
        max_rows: int,
        source: str | None = None,
        decisions_path: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(annotator, LLMAnnotator) and not callable(annotator):
            raise TypeError(f"annotator must be an LLMAnnotator or a function, not a {type(annotator).__name__}.")
        if max_rows < 1:
            raise ValueError(f"max_rows must be at least 1, not {max_rows}.")
        validate_report(report)
        self.report, self.annotator, self.max_rows = report, annotator, max_rows
        self.source = source or get_source_name(annotator)
        if self.source == ORIGINAL_LABEL_SOURCE:
            raise ValueError(f"The source name {self.source!r} denotes the dataset's own labels. Give another source.")
        self.file = None if decisions_path is None else DecisionsFile(report, Path(decisions_path))
        self.store = self.file.read() if self.file else report.annotations.create_store()
        self.errors: dict[int, RequestError] = {}
        self._has_text = report.rows["text"].str.contains(r"\S", na=False).to_numpy(bool)
        self._update_report()
        self.prompt = self._build_prompt(annotator) if isinstance(annotator, LLMAnnotator) else None

    @property
    def label_model(self) -> LabelModel:
        assert self.updated_report.label_model is not None
        return self.updated_report.label_model

    def get_decisions(self) -> Decisions:
        return self.file.get_decisions() if self.file else self.report.annotations.to_decisions(self.store)

    def get_annotated_rows(self) -> list[int]:
        """The rows that the source has answered or abstained on, in this run or before it."""
        return self.store.get_annotated_indices(self.source, is_human=False)

    def count_remaining_rows(self) -> int:
        return max(0, self.max_rows - len(self.get_annotated_rows()) - len(self.errors))

    def get_texts(self, rows: list[int]) -> list[str]:
        return self.report.rows["text"].iloc[rows].tolist()

    def select_rows(self, count: int) -> list[int]:
        """The most informative rows that no person has decided and that the source has not been asked about."""
        report = self.updated_report
        is_candidate = self._has_text & ~report.rows["verified"].to_numpy() & ~report.is_discarded
        is_candidate[[*self.get_annotated_rows(), *self.errors]] = False
        if not is_candidate.any():
            return []
        candidates = torch.from_numpy(np.flatnonzero(is_candidate))
        return select_informative_examples(self.label_model, candidates, count).tolist()

    def run_rounds(self, early_stopping: bool = True) -> AnnotationSummary:
        """Annotate until `max_rows` is reached, no row is left, or further answers are uninformative."""
        earlier_count = len(self.get_annotated_rows())
        usage_before = self._get_usage()
        with tqdm(total=self.count_remaining_rows(), desc="Annotating", unit="row", disable=None) as progress_bar:
            stop_reason = None
            while stop_reason is None:
                stop_reason = self._run_round(early_stopping, progress_bar)
        return build_summary(
            self.updated_report,
            [annotation for annotation in self.store.get_annotations() if annotation.has_source(self.source, False)],
            source=self.source,
            earlier_count=earlier_count,
            errors=list(self.errors.values()),
            usage=self._get_usage() - usage_before if self.prompt else None,
            stop_reason=stop_reason,
        )

    def _get_usage(self) -> Usage:
        return replace(self.annotator.usage) if isinstance(self.annotator, LLMAnnotator) else Usage()

    def _run_round(self, early_stopping: bool, progress_bar: tqdm) -> StopReason | None:
        remaining_count = self.count_remaining_rows()
        if not remaining_count:
            return StopReason.MAX_ROWS
        if early_stopping and not is_source_informative(self.label_model, self.source):
            return StopReason.UNINFORMATIVE
        round_size = max(MIN_ROUND_SIZE, ceil(self.max_rows / ROUND_COUNT))
        rows = self.select_rows(min(round_size, remaining_count))
        if not rows:
            return StopReason.NO_ROWS_LEFT
        answers = {}
        try:
            with closing(self._iterate_answers(self.get_texts(rows))) as results:
                for index, result in results:
                    if isinstance(result, RequestError):
                        self.errors[rows[index]] = result
                    else:
                        answers[rows[index]] = self.report.annotations.parse_label(rows[index], result)
                    progress_bar.update()
        finally:
            self._record_answers(answers)
        self._update_report()
        return None

    def _iterate_answers(self, texts: list[str]) -> Generator[tuple[int, Any], None, None]:
        if isinstance(self.annotator, LLMAnnotator):
            assert self.prompt is not None
            yield from self.annotator.iterate_answers(texts, self.prompt)
            return
        answers = list(self.annotator(texts))
        if len(answers) != len(texts):
            raise ValueError(f"The annotator must return one answer per text: it gave {len(answers)} for {len(texts)}.")
        yield from enumerate(answers)

    def _record_answers(self, answers: dict[int, Any]) -> None:
        def add_answers(store: AnnotationStore) -> None:
            # Sorted, so that the result does not depend on the order in which replies arrived.
            for row in sorted(answers):
                store.add_annotation(row, answers[row], self.source, is_human=False)

        if self.file is None:
            add_answers(self.store)
        elif answers:
            with self.file.edit() as store:
                add_answers(store)
            self.store = self.file.read()

    def _update_report(self) -> None:
        """Refit the label model on demand, without rescoring every row as `update` would."""
        self.updated_report = self.report.with_annotations(self.get_decisions())

    def _build_prompt(self, annotator: LLMAnnotator) -> Prompt:
        """The examples are verified rows, taken from each class in turn."""
        report = self.updated_report
        labels = report.rows.loc[report.rows["verified"].to_numpy() & self._has_text, "label"]
        rank_in_class = labels.groupby(labels).cumcount()
        rows = rank_in_class.sort_values(kind="stable").index[: annotator.max_examples].tolist()
        examples = list(zip(self.get_texts(rows), report.label_table.get_answers(rows, "label"), strict=True))
        return annotator.build_prompt(report.label_table.names, report.task, examples)


def annotate_report(
    report: ReportData,
    annotator: Annotator,
    max_rows: int,
    source: str | None,
    decisions_path: str | os.PathLike[str] | None,
    early_stopping: bool,
) -> Decisions:
    """The implementation of `LabelReport.annotate`."""
    run = AnnotationRun(report, annotator, max_rows, source, decisions_path)
    summary = run.run_rounds(early_stopping)
    logger.warning(f"{summary}\nTo use the answers, train on apply_decisions(dataset, decisions).")
    return run.get_decisions()
