"""The page as one offline file, which holds the rows that a reviewer is likeliest to reach."""

import base64
from typing import Any

import numpy as np

from .annotation_index import AnnotationIndex
from .assignments import BATCH_SIZE, OVERLAP_INTERVAL
from .next_steps import build_next_steps
from .overview import build_overview
from .page import build_page_data, get_media_type, render_document
from .page_rows import PageRows, Ranking
from .report_data import ReportData
from .thumbnails import ThumbnailLoader

MAX_ROWS = 100_000
MAX_LABEL_POSITIONS = 1_500_000
MAX_THUMBNAILS = 5000
# The limit for whole texts, and separately for encoded thumbnails. Later rows get an excerpt and no thumbnail.
MAX_CHARACTERS = 20_000_000
EXCERPT_LENGTH = 200
# The page replaces this with the name of the reviewer's download.
DOWNLOAD_PLACEHOLDER = "@DOWNLOAD@"
MERGE_STEP = {
    "purpose": "The rest is for whoever has the data. Each command takes several reviewers' files after --decisions. "
    "So does robusttrainer review, which merges them and lists their disagreements.",
    "command": "",
}


def _select_rows(rows: PageRows, ranking: Ranking, annotations: AnnotationIndex) -> np.ndarray:
    """Return the rows that fit into the file: the checked ones, then the heads of all lists, interleaved."""
    report, row_count = rows.report, len(rows.is_reviewable)
    orders = [report.queue.index.to_numpy(), ranking.suspect_order]
    orders += [ranking.suspect_order[mask[ranking.suspect_order]] for mask in rows.data_issues.values()]
    priority = np.full(row_count, row_count)
    for order in orders:
        priority[order] = np.minimum(priority[order], np.arange(len(order)))
    priority[list(annotations.by_example)] = -1
    indices = np.argsort(priority, kind="stable")
    indices = indices[rows.is_reviewable[indices]][:MAX_ROWS]
    return indices[np.diff(report.label_table.bounds)[indices].cumsum() <= MAX_LABEL_POSITIONS]


def _list_filter_classes(rows: PageRows, ranking: Ranking, indices: np.ndarray) -> list[list[int]]:
    """Return the class ids under which the class filter finds each row."""
    class_ids = np.stack(rows.task_page.get_filter_classes(ranking.position_scores), axis=1)
    return [
        sorted({class_id for class_id in row_class_ids.ravel().tolist() if class_id >= 0})
        for row_class_ids in rows.report.label_table.split_by_row(class_ids, indices)
    ]


def _limit_texts(texts: list[str]) -> dict[str, list[Any]]:
    lengths = np.array([len(text) for text in texts], int)
    is_excerpt = (lengths.cumsum() > MAX_CHARACTERS) & (lengths > EXCERPT_LENGTH)
    if not is_excerpt.any():
        return {}
    excerpts = [text[:EXCERPT_LENGTH] if is_cut else text for text, is_cut in zip(texts, is_excerpt, strict=True)]
    return {"text": excerpts, "is_excerpt": is_excerpt.astype(int).tolist()}


def _encode_thumbnails(load_thumbnails: ThumbnailLoader, indices: list[int]) -> list[str | None]:
    """Return a data URL for each leading row, or `None` for an unreadable image."""
    urls: list[str | None] = []
    character_count = 0
    for start in range(0, min(len(indices), MAX_THUMBNAILS), BATCH_SIZE):
        if character_count >= MAX_CHARACTERS:
            break
        for image in load_thumbnails(indices[start : start + BATCH_SIZE]):
            url = f"data:{get_media_type(image)};base64,{base64.b64encode(image).decode()}" if image else None
            urls.append(url)
            character_count += len(url or "")
    return urls


def _describe_review(report: ReportData, annotations: AnnotationIndex, index: int) -> dict[str, Any] | None:
    """An offline decision reaches no store until it is downloaded, so its overruling keys are computed in advance."""
    review = annotations.describe_review(index, reviewer="")
    return review and review | {"overrule": report.annotations.get_overruling_keys(index)}


def _build_columns(
    rows: PageRows, ranking: Ranking, annotations: AnnotationIndex, indices: np.ndarray
) -> dict[str, list[Any]]:
    index_list = indices.tolist()
    columns = rows.build_columns(index_list, ranking) | rows.build_source_answers(index_list, ranking, annotations)
    columns["class_ids"] = _list_filter_classes(rows, ranking, indices)
    if annotations.by_example:
        columns["review"] = [_describe_review(rows.report, annotations, index) for index in index_list]
    if "text" in columns:
        columns |= _limit_texts(columns["text"])
    if rows.report.load_thumbnails:
        columns["thumbnail"] = _encode_thumbnails(rows.report.load_thumbnails, index_list)
    return columns


def _build_orders(
    rows: PageRows, ranking: Ranking, annotations: AnnotationIndex, indices: np.ndarray
) -> dict[str, list[int]]:
    """Return the rows of each view, as indices into `indices`."""
    ranks = np.full(len(rows.is_reviewable), -1)
    ranks[indices] = np.arange(len(indices))
    queue = rows.report.queue.index
    queue_ranks = ranks[queue[rows.is_reviewable[queue] & ~queue.isin(list(annotations.by_example))]]
    orders = {
        # The queue ends at the first row that the file lacks, so that it stays a random sample.
        "queue": np.where(np.minimum.accumulate(queue_ranks) >= 0, queue_ranks, -1),
        "suspects": ranks[ranking.suspect_order],
        "checked": ranks[list(reversed(annotations.by_example))],
        "disagreements": ranks[list(annotations.disagreements)],
    }
    return {view: order[order >= 0].tolist() for view, order in orders.items()}


def render_page(report: ReportData, earlier: dict[str, Any]) -> str:
    """Return the offline file's HTML.

    Args:
        report (`ReportData`): The report to review.
        earlier (`dict`): The content of a decisions file with the report's annotations, to which the page appends.
    """
    rows = PageRows(report)
    ranking = Ranking(report, report, rows.task_page)
    store = report.annotations.create_store()
    annotations = AnnotationIndex(store, store)
    indices = _select_rows(rows, ranking, annotations)
    data = build_page_data(rows, earlier) | {
        "columns": _build_columns(rows, ranking, annotations, indices),
        "orders": _build_orders(rows, ranking, annotations, indices),
        "samplingProbabilities": report.queue["chance"].reindex(indices, fill_value=0).tolist(),
        "overlapInterval": OVERLAP_INTERVAL,
        "summary": ranking.summary,
        "team": annotations.describe_team(),
        "overview": build_overview(report, annotations),
        "nextSteps": [MERGE_STEP, *build_next_steps(report, DOWNLOAD_PLACEHOLDER)],
        "downloadPlaceholder": DOWNLOAD_PLACEHOLDER,
    }
    return render_document(rows, data, is_served=False)
