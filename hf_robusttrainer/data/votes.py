"""Labels from several sources in one table: source columns, lists in a cell, or a row for each vote."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from .cells import normalize_name
from .class_names import ClassMatcher
from .column_names import format_row
from .exports import LabelLayout
from .label_format import LabelFormat
from .label_lists import get_list_items

# Snorkel's rules abstain with -1, and Transformers ignores -100.
ABSTENTIONS = ("-1", "-100", "abstain")


@dataclass(frozen=True)
class Votes:
    """Unparsed votes. `cells` is indexed by table row, which may repeat, and `sources` names the source of each."""

    cells: pd.Series
    sources: np.ndarray

    def select(self, mask: Any) -> "Votes":
        mask = np.asarray(mask, bool)
        return replace(self, cells=self.cells[mask], sources=self.sources[mask])


def _build_votes(votes: list[tuple[int, str, Any]], like: pd.Series) -> Votes:
    """Build `Votes` from (row index, source, cell), with the name and `attrs` of the column `like`."""
    index = pd.Index([row_index for row_index, _, _ in votes], dtype=np.int64)
    cells = pd.Series([cell for _, _, cell in votes], index, object, like.name)
    cells.attrs = like.attrs
    return Votes(cells, np.array([source for _, source, _ in votes], object))


def _format_annotator(name: str) -> str:
    return f"annotator {name or 'unknown'}" if name.isdigit() or not name else name


def read_source_column(column: pd.Series, label_format: LabelFormat) -> Votes:
    """Read a column that is one source. In a list of votes, each position is a source of its own."""
    column = column[column.notna() & (column.astype(str) != "")]
    name, votes = str(column.name), []
    for row_index, cell, items in zip(column.index, column.tolist(), label_format.split_votes(column), strict=True):
        if items is None:
            votes.append((row_index, name, cell))
        else:
            votes += [(row_index, f"{name} {number}", item) for number, item in enumerate(items, 1)]
    return _build_votes(votes, like=column)


def read_vote_rows(column: pd.Series, annotators: pd.Series) -> Votes:
    """Read a row for each vote, or for each example if both columns hold lists of equal length."""
    votes = []
    for row_index, cell, annotator in zip(column.index, column.tolist(), annotators.tolist(), strict=True):
        annotator_list = get_list_items(annotator)
        if annotator_list is None:
            votes.append((row_index, _format_annotator(normalize_name(annotator)), cell))
        elif (items := get_list_items(cell)) is not None and len(items) == len(annotator_list):
            names = [_format_annotator(normalize_name(name)) for name in annotator_list]
            votes += [(row_index, name, item) for name, item in zip(names, items, strict=True)]
        else:
            raise ValueError(
                f"In {format_row(column, row_index)}, {annotators.name!r} lists {len(annotator_list)} annotators, and "
                f"{column.name!r} is not a list of that length."
            )
    return _build_votes(votes, like=column)


def read_nested_votes(table: pd.DataFrame, layout: LabelLayout) -> Votes:
    """Read the annotations that an export nests in `layout.column`."""
    assert layout.find_annotations is not None
    columns = [name for name in table.columns if str(name).startswith(layout.column)]
    votes = [
        (row_index, _format_annotator(annotation.annotator), annotation.container[annotation.key])
        for row_index, row in table[columns].to_dict("index").items()
        for annotation in layout.find_annotations(row)
    ]
    return _build_votes(votes, like=table[layout.column].rename(layout.name))


def group_vote_rows(texts: pd.DataFrame, trusts_ids: bool) -> pd.Series:
    """Map each row to the first row of its example, which has the same id and text.

    Unless `trusts_ids` is set, ids that never repeat are taken to number the votes, and only the text is compared.
    """
    keys = list(texts.columns) if trusts_ids or texts.duplicated().any() else ["text"]
    row_indices = pd.Series(texts.index, texts.index)
    return row_indices.groupby([texts[key] for key in keys], sort=False).transform("first")


def drop_abstentions(votes: Votes, label_format: LabelFormat, classes: Sequence[str]) -> tuple[Votes, Counter[str]]:
    """Return the votes without `ABSTENTIONS` that are not among `classes`, and the count of each label in them."""
    abstentions = set(ABSTENTIONS).difference(name.casefold() for name in classes)
    label_lists = label_format.list_labels(votes.cells, classes)
    is_vote = [len(names) != 1 or names[0].casefold() not in abstentions for names in label_lists]
    label_counts = Counter(
        name for names, is_kept in zip(label_lists, is_vote, strict=True) if is_kept for name in names
    )
    return votes.select(is_vote), label_counts


def validate_votes(
    votes: Votes, label_format: LabelFormat, classes: Sequence[str], ignored_labels: Sequence[str]
) -> None:
    """Reject a vote for a class that is in neither `classes` nor `ignored_labels`."""
    matcher = ClassMatcher([*classes, *ignored_labels])
    label_lists = label_format.list_labels(votes.cells, classes)
    unknown_labels = {name for name in {name for names in label_lists for name in names} if matcher.find(name) is None}
    for row_index, source, names in zip(votes.cells.index, votes.sources, label_lists, strict=True):
        if label := next((name for name in names if name in unknown_labels), None):
            close_matches = get_close_matches(label, classes, 1)
            hint = f"Did you mean {close_matches[0]!r}?" if close_matches else f"The classes are {list(classes[:20])}."
            raise ValueError(
                f"In {format_row(votes.cells, row_index)}, the source {source!r} names the unknown class {label!r}. "
                f"{hint} Correct or empty that cell, or list all classes with --classes."
            )
