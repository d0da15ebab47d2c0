"""Collecting a table's unparsed labels: its own label column, the verified labels and the votes of other sources."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from .cells import is_blank, normalize_name
from .column_names import VERIFIED_LABEL, find_column, require_column
from .delimited import validate_label_cells
from .exports import LabelLayout
from .label_format import LabelFormat
from .label_lists import USES_CHOICES, get_list_items
from .votes import Votes, group_vote_rows, read_nested_votes, read_source_column, read_vote_rows


@dataclass(frozen=True)
class LabelCells:
    """`example_indices` maps each table row to the first row of its example. All cells are indexed by table row."""

    example_indices: pd.Series
    own_cells: pd.Series | None
    verified_cells: pd.Series | None
    votes: list[Votes]


def _get_label_cells(table: pd.DataFrame, layout: LabelLayout) -> pd.Series:
    cells = table[layout.column]
    if layout.is_unannotated is not None:
        is_empty = layout.is_unannotated[table.index] & cells.map(is_blank)
        cells = cells.astype(object).mask(is_empty, None)
    elif all(map(is_blank, cells.tolist())):
        # A column that nobody has filled in does not say that every row has no class.
        cells = pd.Series(None, cells.index, object, cells.name)
    cells.attrs = table.attrs | {USES_CHOICES: layout.uses_choices}
    return cells


def _group_annotator_rows(
    table: pd.DataFrame, texts: pd.DataFrame, layout: LabelLayout, annotator_column: str | None
) -> tuple[pd.Series, pd.Series | None]:
    """Return the example of each row, and the annotators if the rows are votes."""
    row_indices = pd.Series(table.index, table.index)
    if annotator_column:
        annotators = table[require_column(table, "--annotator_column", annotator_column)]
        if not any(map(normalize_name, annotators.tolist())):
            raise ValueError(f"No row names an annotator in the column {annotators.name!r}. Check --annotator_column.")
        if "text" not in texts or any(map(get_list_items, annotators.tolist())):
            return row_indices, annotators
        return group_vote_rows(texts, trusts_ids=False), annotators
    if layout.annotator_column and "text" in texts:
        annotators, example_indices = table[layout.annotator_column], group_vote_rows(texts, trusts_ids=True)
        # An export in which no example has two annotators is an ordinary table.
        if annotators.astype(str).groupby(example_indices).nunique().max() > 1:
            return example_indices, annotators
    return row_indices, None


def collect_label_cells(
    table: pd.DataFrame,
    texts: pd.DataFrame,
    layout: LabelLayout | None,
    label_format: LabelFormat,
    source_columns: Sequence[str],
    annotator_column: str | None,
) -> LabelCells:
    """Collect the labels of `table`, whose `texts` identify the example of a vote. See `ExampleReader`."""
    source_columns = list(dict.fromkeys(require_column(table, "--source_columns", name) for name in source_columns))
    example_indices, own_cells, votes = pd.Series(table.index, table.index), None, []
    if layout and layout.find_annotations:
        nested_votes = read_nested_votes(table, layout)
        if nested_votes.cells.index.has_duplicates:
            votes.append(nested_votes)
        else:
            own_cells = nested_votes.cells.reindex(table.index)
    elif layout:
        validate_label_cells(table, layout.column, source_columns)
        cells = _get_label_cells(table, layout)
        example_indices, annotators = _group_annotator_rows(table, texts, layout, annotator_column)
        is_named_source = layout.column in source_columns
        if annotators is not None:
            votes.append(read_vote_rows(cells, annotators))
        elif label_format.holds_votes(cells) or (is_named_source and any(label_format.split_votes(cells))):
            votes.append(read_source_column(cells, label_format))
        else:
            own_cells = cells
    # A label column that is also named as a source must not count twice.
    other_columns = [name for name in source_columns if not layout or name != layout.column]
    votes += [read_source_column(table[name], label_format) for name in other_columns]
    verified_column = find_column(table, VERIFIED_LABEL)
    return LabelCells(example_indices, own_cells, table[verified_column] if verified_column else None, votes)
