"""Editing delimited text. Cells are replaced in place, since writing rows again would change quotes and line ends."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ..delimited import DelimitedText, parse_delimited
from ..tables import get_format_suffixes
from .edit import Edit, count_missing_columns, find_column_indices, iterate_changed_cells, replace_spans

QUOTED_CELL = r'"(?:[^"]++|"")*+"'


def _iterate_cells(text: str, parsed: DelimitedText) -> Iterator[tuple[int, int, re.Match[str]]]:
    """Yield the row index, the column index and the match of each cell, with the groups `cell` and `end`."""
    unquoted_cell = rf"[^{parsed.delimiter}\r\n]*"
    cell_pattern = f"{QUOTED_CELL}|{unquoted_cell}" if parsed.has_quoting else unquoted_cell
    row_index, column_index = 0, 0
    for match in re.finditer(rf" *(?P<cell>{cell_pattern})(?P<end>[{parsed.delimiter}]|\r\n|\r|\n|\Z)", text):
        if row_index == len(parsed.grid):
            return
        yield row_index, column_index, match
        if match["end"] == parsed.delimiter:
            column_index += 1
        else:
            row_index, column_index = row_index + 1, 0


def _repeat_column(text: str, edit: Edit) -> str:
    """Repeat the column as often as the longest list of labels needs, as Jira would export it."""
    parsed = parse_delimited(text, edit.known_names, edit.source)
    count = count_missing_columns(parsed.grid, edit)
    header_index, column_indices = find_column_indices(parsed.grid, edit)
    insertions = {}
    for row_index, column_index, match in _iterate_cells(text, parsed):
        if row_index >= header_index and column_index == column_indices[-1]:
            cell = match["cell"] if parsed.grid[row_index] == parsed.grid[header_index] else ""
            insertions[match.end("cell"), match.end("cell")] = (parsed.delimiter + cell) * count
    return replace_spans(text, insertions)


def _append_column(text: str, edit: Edit) -> str:
    """Append `edit.column` to the header, and an empty cell to each row."""
    parsed = parse_delimited(text, edit.known_names, edit.source)
    header_index, _ = find_column_indices(parsed.grid, edit)
    header, replacements = parsed.grid[header_index], {}
    # A file with one column shows no delimiter, so its suffix decides.
    is_new_csv = len(header) == 1 and get_format_suffixes(edit.source)[0] == ".csv"
    target = replace(parsed, delimiter=",", has_quoting=True) if is_new_csv else parsed
    for row_index, _, match in _iterate_cells(text, parsed):
        row, cell = parsed.grid[row_index], match["cell"]
        if row_index >= header_index and row and match["end"] != parsed.delimiter:
            if is_new_csv:
                cell = _quote_cell(row[-1], target, was_quoted=cell.startswith('"'))
            delimiters = target.delimiter * max(1, len(header) + 1 - len(row))
            replacements[match.span("cell")] = cell + delimiters + (edit.column if row == header else "")
    return replace_spans(text, replacements)


def _quote_cell(cell: str, parsed: DelimitedText, was_quoted: bool = False) -> str:
    if parsed.has_quoting and (was_quoted or re.search(f'[{parsed.delimiter}"\r\n]', cell)):
        return '"' + cell.replace('"', '""') + '"'
    return cell


def edit_delimited(text: str, edit: Edit) -> str:
    if edit.is_new_column:
        text = _append_column(text, edit)
    elif any(isinstance(cell, list) for cell in edit.cells.values()):
        text = _repeat_column(text, edit)
    parsed = parse_delimited(text, edit.known_names, edit.source)
    cells_by_row = defaultdict[int, dict[int, str]](dict)
    for row_index, column_index, cell in iterate_changed_cells(parsed.grid, edit):
        cells_by_row[row_index][column_index] = cell

    replacements = {}
    for row_index, column_index, match in _iterate_cells(text, parsed):
        if not (new_cells := cells_by_row.get(row_index)):
            continue
        parts = [match["cell"]]
        if column_index in new_cells:
            parts = [_quote_cell(new_cells[column_index], parsed, was_quoted=match["cell"].startswith('"'))]
        if match["end"] != parsed.delimiter:
            # The row may omit its trailing empty cells.
            omitted_indices = range(column_index + 1, max(new_cells) + 1)
            parts += [_quote_cell(new_cells.get(index, ""), parsed) for index in omitted_indices]
        replacements[match.span("cell")] = parsed.delimiter.join(parts)
    return replace_spans(text, replacements)
