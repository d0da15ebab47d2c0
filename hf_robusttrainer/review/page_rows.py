"""A report's rows as the page lists them: the columns that it shows, and searching and filtering."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..tasks import get_task
from ..tasks.base.page import TaskPage
from .annotation_index import AnnotationIndex
from .report_data import ReportData

VIEWS = ("queue", "suspects", "checked", "disagreements")
DATA_ISSUE_COLUMNS = ("conflicting", "outlier", "truncated", "in_training")
CANNOT_RESCORE = (
    "This report cannot learn from checks, so its scores stay as they are and it gives no estimate of the noise. "
    "A new audit with the default method does both."
)


@dataclass(frozen=True)
class RowQuery:
    """The rows that the page asks for.

    Args:
        view (`str`): One of `VIEWS`.
        search (`str`): Terms that must all occur in a row's text or id.
        class_id (`int`, *optional*): A class that the row has, or that is suggested for it.
        data_issue (`str`): `flagged`, or a key of `PageRows.data_issues`.
        duplicate_of (`int`, *optional*): The first row of a group of duplicates.
        offset (`int`, *optional*): The number of rows to skip. By default 0, or the reviewer's current round.
    """

    view: str = "queue"
    search: str = ""
    class_id: int | None = None
    data_issue: str = ""
    duplicate_of: int | None = None
    offset: int | None = None

    def __post_init__(self) -> None:
        if self.view not in VIEWS:
            raise ValueError(f"view={self.view!r} is not one of {VIEWS}.")
        if self.offset is not None and self.offset < 0:
            raise ValueError(f"offset={self.offset} is negative.")

    @property
    def is_blind(self) -> bool:
        """Whether the view lists only unchecked rows, and hides other reviewers' answers."""
        return self.view in ("queue", "suspects") and not self.search.strip() and self.duplicate_of is None


def has_sources(report: ReportData) -> bool:
    """Whether the report can estimate the reliability of further label sources."""
    return report.source_annotations is not None and report.detector_outputs is not None


class Ranking:
    """The scores of an updated report. A checked row keeps the scores that it had before the review.

    Args:
        report (`ReportData`): The report with the decisions so far.
        initial_report (`ReportData`): The report before the review.
        task_page (`TaskPage`): The component for `initial_report`.
    """

    def __init__(self, report: ReportData, initial_report: ReportData, task_page: TaskPage) -> None:
        self.report = report
        is_checked = report.annotations.is_checked
        self.scores = np.where(is_checked, initial_report.rows["score"], report.rows["score"])
        self.flagged = np.where(is_checked, initial_report.rows["flagged"], report.rows["flagged"])
        is_position_checked = is_checked[task_page.example_indices]
        initial_scores = task_page.get_position_scores(initial_report.label_table.table)
        self.position_scores = {
            name: np.where(is_position_checked, initial_scores[name], values)
            for name, values in task_page.get_position_scores(report.label_table.table).items()
        }
        self.suspect_order = np.argsort(-self.scores, kind="stable")
        self.summary = {
            "headline": report.headline(),
            "advice": CANNOT_RESCORE if report.detector_outputs is None else str(report.progress()),
            "hasSources": has_sources(report),
        }


def _mask_values(values: np.ndarray, is_known: np.ndarray) -> list[Any]:
    return np.where(is_known, values.astype(object), np.array(None)).tolist()


class PageRows:
    """The properties of a report's rows that stay the same throughout a review."""

    def __init__(self, report: ReportData) -> None:
        self.report = report
        self.task_page = get_task(report.task).page_class(report.label_table)
        self.is_reviewable = self.task_page.get_reviewable_mask()
        self.was_checked = report.annotations.is_checked
        self.is_unlabelled = self.task_page.count_per_example(self.task_page.original_labels >= 0) == 0
        table = report.rows
        self.duplicate_of = table.get("duplicate_of", pd.Series(-1, table.index)).fillna(-1).to_numpy(int)
        masks = {"unlabelled": self.is_unlabelled & self.is_reviewable, "duplicate": self.duplicate_of >= 0}
        masks |= {name: table[name].fillna(False).to_numpy(bool) for name in DATA_ISSUE_COLUMNS if name in table}
        self.data_issues = {name: mask for name, mask in masks.items() if mask.any()}

    def validate_index(self, index: Any) -> int:
        """Return `index`, or raise `ValueError` if it is not that of a row that can be reviewed."""
        if type(index) is not int or not 0 <= index < len(self.is_reviewable) or not self.is_reviewable[index]:
            raise ValueError(f"The report has no row {index!r} to review.")
        return index

    def _get_strings(self, name: str, indices: Any = slice(None)) -> pd.Series:
        return self.report.rows[name].iloc[indices].astype("string").fillna("")

    def build_columns(self, indices: list[int], ranking: Ranking) -> dict[str, list[Any]]:
        """Return what the page shows of the rows `indices`, with one list per field."""
        table = self.report.rows
        columns = self.task_page.build_columns(indices, ranking.position_scores)
        is_scored = ~self.was_checked[indices]
        answers = zip(columns["label"], columns["alternative"], is_scored, strict=True)
        scores = np.nan_to_num(ranking.scores[indices].astype(float)).round(2)
        columns |= {
            "row": indices,
            "fingerprint": [f"{value:016x}" for value in table["fingerprint"].to_numpy()[indices].tolist()],
            "alternative": [other if scored and other != label else None for label, other, scored in answers],
            "score": _mask_values(scores, is_scored & ~self.is_unlabelled[indices]),
            "flagged": ranking.flagged[indices].astype(int).tolist(),
        }
        columns |= {name: mask[indices].astype(int).tolist() for name, mask in self.data_issues.items()}
        if "duplicate" in self.data_issues:
            columns["duplicate_of"] = _mask_values(self.duplicate_of[indices], self.duplicate_of[indices] >= 0)
        if "outlier" in self.data_issues:
            columns["outlier_score"] = np.nan_to_num(table["outlier_score"].to_numpy(float)[indices]).round(2).tolist()
        if "text" in table:
            columns["text"] = self._get_strings("text", indices).tolist()
        if "id" in table:
            # Decisions files hold ids as strings.
            columns["id"] = [str(value) for value in table["id"].iloc[indices]]
        return columns

    def build_source_answers(
        self, indices: list[int], ranking: Ranking, annotations: AnnotationIndex
    ) -> dict[str, list[Any]]:
        """Return the column `source_answers`: what each label source other than a reviewer said about each row."""
        if ranking.report.source_annotations is None:
            return {}
        column = [
            [
                {"source": name, "label": label, "is_model": name in annotations.model_names}
                for name, label in answers.items()
                if not annotations.is_reviewer(name)
            ]
            for answers in ranking.report.get_source_answers(indices)
        ]
        return {"source_answers": column}

    @cached_property
    def _search_columns(self) -> list[pa.Array]:
        names = ["id" if "id" in self.report.rows else "row"]
        if "text" in self.report.rows:
            names.append("text")
        return [pa.array(self._get_strings(name), pa.large_string()) for name in names]

    def _match_term(self, term: str) -> np.ndarray:
        matches = [np.asarray(pc.match_substring(column, term, ignore_case=True)) for column in self._search_columns]
        return np.any(matches, axis=0)

    def match_filters(self, query: RowQuery, ranking: Ranking) -> np.ndarray:
        """Return whether each row can be reviewed and passes the search and the filters of `query`."""
        is_match = self.is_reviewable.copy()
        if query.class_id is not None:
            class_arrays = self.task_page.get_filter_classes(ranking.position_scores)
            has_class = np.any([class_ids == query.class_id for class_ids in class_arrays], axis=0)
            is_match &= self.task_page.count_per_example(has_class) > 0
        if query.data_issue:
            masks = self.data_issues | {"flagged": ranking.flagged}
            if query.data_issue not in masks:
                raise ValueError(f"data_issue={query.data_issue!r} is not one of {list(masks)}.")
            is_match &= masks[query.data_issue]
        if query.duplicate_of is not None:
            is_match &= self.duplicate_of == query.duplicate_of
        for term in query.search.split():
            is_match &= self._match_term(term)
        return is_match
