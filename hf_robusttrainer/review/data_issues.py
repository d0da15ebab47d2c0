"""A report's columns and sentences on data issues other than wrong labels."""

import numpy as np
import pandas as pd

from ..detection.outliers import OUTLIER_SCORE
from ..tasks import LabelTable


def build_data_issue_columns(duplicate_groups: np.ndarray, outlier_scores: np.ndarray) -> pd.DataFrame:
    """Return the columns `duplicate_of`, `outlier_score` and `outlier`."""
    has_duplicates = np.bincount(duplicate_groups)[duplicate_groups] > 1
    return pd.DataFrame(
        {
            "duplicate_of": pd.arrays.IntegerArray(duplicate_groups.astype(np.int64), ~has_duplicates),
            "outlier_score": outlier_scores,
            "outlier": outlier_scores > OUTLIER_SCORE,
        }
    )


def mark_conflicting_duplicates(rows: pd.DataFrame, label_table: LabelTable) -> pd.DataFrame:
    """Return `rows` with `conflicting` for the current labels. Reports of format 1 have no duplicate groups."""
    if "duplicate_of" not in rows:
        return rows
    # A stored integer column with missing values is read as floats.
    groups = rows["duplicate_of"].astype("Int64")
    labels = rows.loc[groups.notna() & (rows["label"] >= 0), "label"]
    if not label_table.has_row_classes:
        labels = pd.Series(map(str, label_table.get_answers(labels.index, "label")), labels.index, dtype=object)
    is_conflicting = labels.groupby(groups[labels.index]).transform("nunique") > 1
    return rows.assign(duplicate_of=groups, conflicting=rows.index.isin(labels.index[is_conflicting]))


def describe_overlap(overlap_count: int, row_count: int, description: str = "evaluation rows") -> str:
    """Return the sentence on rows that have a duplicate in the training set."""
    consequence = ", which flatters the model" if overlap_count else ""
    return f"{overlap_count:,} of {row_count:,} {description} have a copy or a near copy in training{consequence}."


def describe_data_issues(rows: pd.DataFrame, evaluation_overlap: list[int]) -> str:
    """Return the sentences on duplicates, outliers and overlap with the training set."""
    sentences = []
    if "duplicate_of" in rows:
        groups, conflict_count = rows["duplicate_of"], rows["conflicting"].sum()
        details = f" (groups: {groups.nunique():,}; rows whose copies have other labels: {conflict_count:,})"
        sentences.append(f"Rows with a copy or a near copy: {groups.count():,}{details if groups.count() else ''}.")
        if rows["outlier_score"].notna().any():
            sentences.append(f"Outliers: {rows['outlier'].sum():,}.")
    if "in_training" in rows:
        sentences.append(describe_overlap(rows["in_training"].sum(), len(rows), "rows"))
    if evaluation_overlap:
        sentences.append(describe_overlap(evaluation_overlap[0], evaluation_overlap[1]))
    return " ".join(sentences)
