"""Reading delimited text, and rejecting files in which a missing quote has moved cells or rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from .column_names import VERIFIED_LABEL, format_row
from .grids import HEADER_SEARCH_ROWS, Grid, build_table, find_header_index, score_header
from .numbers import normalize_numbers, parse_candidates
from .text_files import MAX_FILE_BYTES

# The tab is first so that it wins a tie, which leaves the commas in a one-column file unsplit.
DELIMITERS = "\t,;|"
QUOTING_ADVICE = "Put quotes around the whole cell, and double those inside it."
# A key of `DataFrame.attrs`, which only tables from delimited text have.
ENDS_WITH_NEWLINE = "ends_with_newline"


@dataclass(frozen=True)
class DelimitedText:
    grid: Grid
    delimiter: str
    has_quoting: bool


def _create_reader(text: str, delimiter: str, **dialect: Any) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, **dialect)


def _detect_delimiter(text: str, known_names: Collection[str]) -> str:
    def score_delimiter(delimiter: str) -> tuple[int, int]:
        rows = islice(_create_reader(text[: 2**20], delimiter), HEADER_SEARCH_ROWS)
        return max((score_header(row, known_names) for row in rows), default=(0, 0))

    return max(DELIMITERS, key=score_delimiter)


def _parse_unquoted_tsv(text: str, known_names: Collection[str], has_valid_quotes: bool) -> Grid | None:
    """TSV is often written without quoting. Every line that contains a quote is then a complete row."""
    grid = list(_create_reader(text, "\t", quoting=csv.QUOTE_NONE))
    header, *rows = grid[find_header_index(grid, known_names) :]
    are_complete = all(len(row) == len(header) for row in rows if '"' in "".join(row))
    # With one column every line is a complete row, so that is no evidence.
    return grid if are_complete and (len(header) > 1 or not has_valid_quotes) else None


def _validate_multiline_cells(grid: Grid, delimiter: str, path: Path) -> None:
    """An unmatched quote and a later inch mark are valid CSV, with the rows between them inside one cell."""
    values_by_column: dict[int, set[str]] = {}
    for row_number, row in enumerate(grid, 1):
        if not any("\n" in cell and delimiter in cell for cell in row):
            continue
        lines = [line.split(delimiter) for line in delimiter.join(row).splitlines() if line]
        if len(lines) < 2 or any(len(line) != len(row) for line in lines):
            continue
        for index, cells in enumerate(zip(*lines, strict=True)):
            if index not in values_by_column:
                values_by_column[index] = {other[index] for other in grid if index < len(other)} - {""}
            if values_by_column[index].issuperset(cells):
                raise ValueError(
                    f"{path}: a quote in row {row_number} runs over {len(lines)} lines that look like separate rows. "
                    + QUOTING_ADVICE
                )


def _validate_row_lengths(grid: Grid, known_names: Collection[str], path: Path) -> None:
    """Reject a row with more cells than the header, unless most rows end with the same empty cells."""
    header_index = find_header_index(grid, known_names)
    rows = {
        number: row for number, row in enumerate(grid[header_index + 1 :], header_index + 2) if "".join(row).strip()
    }
    if not rows:
        return
    header_length = len(grid[header_index])
    usual_length, usual_count = Counter(map(len, rows.values())).most_common(1)[0]
    max_length = max(header_length, usual_length) if usual_count > max(1, len(rows) / 2) else header_length
    for row_number, row in rows.items():
        if len(row) > max_length or "".join(row[header_length:]).strip():
            raise ValueError(
                f"{path}: row {row_number} has {len(row)} cells and the header has {header_length}. "
                "Put quotes around any text that contains the delimiter."
            )


def parse_delimited(text: str, known_names: Collection[str], path: Path) -> DelimitedText:
    csv.field_size_limit(MAX_FILE_BYTES - 1)
    delimiter = _detect_delimiter(text, known_names)
    reader, grid, error_message = _create_reader(text, delimiter, strict=True), [], None
    try:
        grid.extend(reader)
    except csv.Error as error:
        error_message = f"{path}: a quote in row {len(grid) + 1} is not closed properly ({error}). {QUOTING_ADVICE}"
    has_multiline_cells = reader.line_num > len(grid)
    if delimiter == "\t" and has_multiline_cells:
        unquoted_grid = _parse_unquoted_tsv(text, known_names, has_valid_quotes=not error_message)
        if unquoted_grid:
            return DelimitedText(unquoted_grid, delimiter, has_quoting=False)
    if error_message:
        raise ValueError(error_message)
    if has_multiline_cells:
        _validate_multiline_cells(grid, delimiter, path)
    return DelimitedText(grid, delimiter, has_quoting=True)


def read_delimited(text: str, known_names: Collection[str], path: Path) -> pd.DataFrame:
    grid = parse_delimited(text, known_names, path).grid
    _validate_row_lengths(grid, known_names, path)
    table = build_table(grid, known_names)
    table.attrs[ENDS_WITH_NEWLINE] = text.endswith(("\n", "\r"))
    return table


def validate_label_cells(table: pd.DataFrame, label_column: str, source_columns: Collection[str]) -> None:
    """Reject a label that occurs once only because an unquoted delimiter shifted its row, or the file is truncated.

    The length of such a row is valid if the file omits trailing empty cells, so only the labels reveal it.
    """
    if ENDS_WITH_NEWLINE not in table.attrs or not isinstance(table[label_column].iloc[0], str):
        return
    labels = table[label_column].str.strip().str.casefold()
    counts = labels[labels != ""].value_counts()
    frequent_labels, unique_labels = counts.index[counts > 1], counts.index[counts == 1].to_series()
    # Amounts are mostly unique, and a shifted text among them is rejected when they are parsed.
    is_number = parse_candidates(normalize_numbers(unique_labels)).notna().any(axis=1)
    is_unique = labels.isin(unique_labels[~is_number])
    next_position = list(table.columns).index(label_column) + 1
    if next_position < table.shape[1] and table.columns[next_position] not in (*source_columns, VERIFIED_LABEL):
        holds_label = table.iloc[:, next_position].astype(str).str.strip().str.casefold().isin(frequent_labels)
        # A column that holds labels in other rows too is another source of labels.
        if holds_label.any() and is_unique[holds_label].all():
            index = holds_label.idxmax()
            raise ValueError(
                f"In {format_row(table, index)}, {label_column!r} holds {table[label_column][index]!r} and the next "
                "cell holds a class. Put quotes around any text that contains the delimiter."
            )
    last_label = labels.iloc[-1]
    may_be_truncated = not table.attrs[ENDS_WITH_NEWLINE] and is_unique.iloc[-1]
    if may_be_truncated and any(re.match(rf"{re.escape(last_label)}\w", label) for label in frequent_labels):
        raise ValueError(
            f"The file ends in the label {table[label_column].iloc[-1]!r}, which is the start of another, so it seems "
            "truncated. Download it again, or end it with a line break if it is complete."
        )
