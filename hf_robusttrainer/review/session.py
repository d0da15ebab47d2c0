"""A running review: each reviewer's rows, decisions that are written at once, and scores that follow them."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

from ..annotations.store import AnnotationStore
from .annotation_index import AnnotationIndex
from .assignments import BATCH_SIZE, RowAssignments
from .decisions_file import DecisionsFile
from .next_steps import build_next_steps
from .overview import build_overview
from .page import build_page_data, render_document
from .page_rows import PageRows, Ranking, RowQuery
from .report_data import ReportData

logger = logging.getLogger(f"transformers.{__name__}")


class ReviewSession:
    """The state behind the review server. Its public methods are thread-safe.

    Args:
        report (`ReportData`): The report to review.
        decisions_path (`Path`): The decisions file, which need not exist. Other processes may also write to it.
    """

    def __init__(self, report: ReportData, decisions_path: Path) -> None:
        self.report = report
        self.file = DecisionsFile(report, decisions_path)
        self._rows = PageRows(report)
        self._assignments = RowAssignments()
        self._earlier_store = report.annotations.create_store()
        self._annotations = AnnotationIndex(self._earlier_store, self._earlier_store)
        self._initial_ranking = self._ranking = Ranking(report, report, self._rows.task_page)
        # `_revision` counts changes of the decisions file, and `_scored_revision` is the one that `_ranking` includes.
        self._revision = self._scored_revision = 0
        self._rescoring_error = ""
        self._lock = RLock()
        self._executor = ThreadPoolExecutor(max_workers=1)
        self.read_annotations()

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def read_annotations(self) -> AnnotationIndex:
        """Return the current annotations, and start rescoring in the background if they have changed."""
        with self._lock:
            store = self.file.read()
            if store is not self._annotations.store:
                self._annotations = AnnotationIndex(store, self._earlier_store)
                self._revision += 1
                self._executor.submit(self._rescore)
            return self._annotations

    def _rescore(self) -> None:
        with self._lock:
            revision, store = self._revision, self._annotations.store
        if revision == self._scored_revision:
            return
        try:
            if self.report.detector_outputs is None or store.get_annotations() == self._earlier_store.get_annotations():
                self._ranking = self._initial_ranking
            else:
                updated = self.report.update(self.report.annotations.to_decisions(store))
                self._ranking = Ranking(updated, self.report, self._rows.task_page)
            self._rescoring_error = ""
        except Exception as error:
            # The review continues with the previous scores.
            self._rescoring_error = f"The scores could not be updated ({error}). Your decisions are saved."
            logger.exception(self._rescoring_error)
        self._scored_revision = revision

    def _apply_change(self, store: AnnotationStore, reviewer: str, change: Any) -> None:
        index = self._rows.validate_index(change.get("row") if isinstance(change, dict) else None)
        probability, seen_labels = change.get("chance"), change.get("settles")
        if probability is not None and not (isinstance(probability, int | float) and 0 <= probability <= 1):
            raise ValueError(f"Row {index} has chance={probability!r}, which is not a probability.")
        if "label" not in change or seen_labels is None:
            # A reviewer has at most a settlement and an answer beneath it. The change replaces both.
            store.remove_annotation(index, reviewer)
            store.remove_annotation(index, reviewer)
        if "label" not in change:
            return
        label = self.report.annotations.parse_label(index, change["label"])
        others = [item for item in store.get_annotations(index) if item.is_human and item.source != reviewer]
        # An answer that arrived after the page had shown the row is not overruled unseen.
        if isinstance(seen_labels, list) and all(other.label in seen_labels for other in others):
            store.settle_disagreement(index, label, reviewer)
        else:
            store.add_annotation(index, label, reviewer, probability)

    def save_decisions(self, reviewer: str, changes: list[Any]) -> dict[str, Any]:
        """Write a reviewer's changes, all or none, and return the new state.

        Args:
            reviewer (`str`): The reviewer's name.
            changes (`list[dict]`): Each has a `row` and its `label`, which is `None` for a discard. A change without
                `label` retracts the reviewer's decision. `chance` is the sampling probability of a row from the queue,
                and `settles` lists the other reviewers' labels that were on screen.
        """
        with self._lock:
            self._assignments.renew_reservation(reviewer)
            with self.file.edit() as store:
                for change in changes:
                    self._apply_change(store, reviewer, change)
            return self.get_state(reviewer)

    def rename_reviewer(self, reviewer: str, new_name: str) -> None:
        """Move the decisions and rounds of `reviewer` to `new_name`. A row that both have decided keeps both."""
        with self._lock:
            if self.read_annotations().get_decisions(reviewer):
                with self.file.edit() as store:
                    store.rename_source(reviewer, new_name)
            self._assignments.rename_reviewer(reviewer, new_name)

    def get_state_if_changed(self, reviewer: str, known_revisions: tuple[int, ...]) -> dict[str, Any] | None:
        """Return `None` if `known_revisions` are the current `revision` and `scoredRevision`."""
        self.read_annotations()
        return None if known_revisions == (self._revision, self._scored_revision) else self.get_state(reviewer)

    def get_state(self, reviewer: str) -> dict[str, Any]:
        """Return a reviewer's decisions and the review's progress."""
        with self._lock:
            annotations = self.read_annotations()
            # Read before `_ranking`, so that it never claims more than the summary includes.
            scored_revision = self._scored_revision
            team = annotations.describe_team()
            active_reviewers = set(self._assignments.get_active_reviewers()) - {""}
            team["reviewers"] = sorted(active_reviewers.union(team["reviewers"]))
            team["hasFile"] = self.file.path.exists()
            team["isShared"] = any(
                name in active_reviewers or annotations.get_decisions(name)
                for name in team["reviewers"]
                if name != reviewer
            )
            return {
                "reviewer": reviewer,
                "revision": self._revision,
                "scoredRevision": scored_revision,
                "decisions": self.report.annotations.to_entries(list(annotations.get_decisions(reviewer).values())),
                "team": team,
                "summary": self._ranking.summary,
                "notice": f"{self.file.notice} {self._rescoring_error}".strip(),
            }

    def render_page(self) -> str:
        data = build_page_data(self._rows, self.report.annotations.to_decisions(self._earlier_store).to_dict())
        path = str(self.file.path)
        data |= {"decisionsPath": path, "nextSteps": build_next_steps(self.report, path)}
        return render_document(self._rows, data, is_served=True)

    def get_rows(self, reviewer: str, query: RowQuery, indices: list[int]) -> dict[str, list[Any]]:
        """Return the columns of the rows `indices`, as the view of `query` shows them to `reviewer`."""
        indices = [self._rows.validate_index(index) for index in indices]
        annotations, ranking = self.read_annotations(), self._ranking
        columns = self._rows.build_columns(indices, ranking)
        columns |= self._rows.build_source_answers(indices, ranking, annotations)
        if query.view == "queue":
            columns["chance"] = [self._assignments.sampling_probabilities.get(index) for index in indices]
        if not query.is_blind:
            columns["review"] = [annotations.describe_review(index, reviewer) for index in indices]
        return columns

    def _select_round(self, reviewer: str, query: RowQuery) -> tuple[list[int], int, int]:
        queue = self._ranking.report.queue["chance"]
        queue = queue[self._rows.is_reviewable[queue.index]]
        round_index = None if query.offset is None else query.offset // BATCH_SIZE
        with self._lock:
            annotations = self.read_annotations()
            round_index, indices, later_count = self._assignments.get_round(reviewer, round_index, queue, annotations)
        offset = round_index * BATCH_SIZE
        return indices, offset, offset + len(indices) + later_count

    def _select_matches(self, reviewer: str, query: RowQuery) -> tuple[list[int], int, int]:
        ranking = self._ranking
        # A search of a million rows takes seconds, and must not hold the lock.
        is_match = self._rows.match_filters(query, ranking)
        with self._lock:
            annotations = self.read_annotations()
            if query.is_blind:
                is_match[[*annotations.by_example, *self._assignments.get_reserved_rows(reviewer)]] = False
            orders = {
                "suspects": ranking.suspect_order,
                "checked": np.array(list(reversed(annotations.by_example)), int),
                "disagreements": np.array(list(annotations.disagreements), int),
            }
            matches = orders[query.view][is_match[orders[query.view]]]
            offset = query.offset if query.offset and query.offset < len(matches) else 0
            indices = matches[offset : offset + BATCH_SIZE].tolist()
            self._assignments.renew_reservation(reviewer).suspects = indices if query.is_blind else []
        return indices, offset, len(matches)

    def get_batch(self, reviewer: str, query: RowQuery) -> dict[str, Any]:
        """Return the `columns` of the rows that `query` lists for `reviewer`, their `offset` and the view's `total`."""
        select = self._select_round if query.view == "queue" else self._select_matches
        indices, offset, total = select(reviewer, query)
        return {"columns": self.get_rows(reviewer, query, indices), "offset": offset, "total": total}

    def get_overview(self) -> dict[str, Any]:
        return build_overview(self._ranking.report, self.read_annotations())

    def get_thumbnail(self, index: int) -> bytes | None:
        return (
            self.report.load_thumbnails([self._rows.validate_index(index)])[0] if self.report.load_thumbnails else None
        )
