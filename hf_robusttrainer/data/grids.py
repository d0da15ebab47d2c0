"""Conversion of a grid of cells, from delimited text or a workbook, to a table under its header."""

from collections.abc import Collection, Sequence

import pandas as pd

from .column_names import FIRST_ROW_NUMBER, JIRA_KEYS, normalize_column_name

HEADER_SEARCH_ROWS = 50
MAX_NAME_LENGTH = 2000

Grid = list[list[str]]


def score_header(row: Collection[str], known_names: Collection[str]) -> tuple[int, int]:
    """Return the number of known column names in `row`, and its number of non-empty cells."""
    names = {normalize_column_name(cell) for cell in row if len(cell) <= MAX_NAME_LENGTH}
    return len(names.intersection(known_names)), sum(map(bool, row))


def find_header_index(rows: Sequence[Collection[str]], known_names: Collection[str]) -> int:
    """Return the index of the first row with the highest `score_header`."""
    scores = [score_header(row, known_names) for row in rows[:HEADER_SEARCH_ROWS]]
    return scores.index(max(scores)) if scores else 0


def _merge_repeated_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Jira exports a field with several values as several columns of one name. Merge them into a column of lists."""
    is_jira = any(normalize_column_name(name) in JIRA_KEYS for name in table.columns)
    for name in table.columns[table.columns.duplicated()].unique():
        if is_jira or normalize_column_name(name) == "labels":
            lists = [[cell for cell in cells if cell.strip()] for cells in table[name].to_numpy()]
            table = table.drop(columns=name).join(pd.Series(lists, table.index, object, name))
    return table


def build_table(grid: Grid, known_names: Collection[str]) -> pd.DataFrame:
    """Return the rows under the header, without blank rows, repeated headers and unnamed columns."""
    header_index = find_header_index(grid, known_names)
    header = [name.strip() for name in grid[header_index]] if grid else []
    rows = {
        index: row[: len(header)] + [""] * (len(header) - len(row))
        for index, row in enumerate(grid[header_index + 1 :])
        if "".join(row).strip() and row != grid[header_index]
    }
    table = pd.DataFrame(list(rows.values()), list(rows), header, dtype=str)
    table = _merge_repeated_columns(table.drop(columns="", errors="ignore"))
    table.attrs[FIRST_ROW_NUMBER] = header_index + 2
    return table
