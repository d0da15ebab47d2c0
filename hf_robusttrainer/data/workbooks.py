"""Reading Excel workbooks in memory that is proportional to their non-empty cells."""

import re
import zlib
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import openpyxl
import pandas as pd

from ..errors import explain_errors
from .grids import Grid, build_table, find_header_index, score_header
from .text_files import validate_file_size

# ECMA-376 escapes a control character, and an underscore that would start such an escape, as _xHHHH_.
ESCAPE_SEQUENCE = re.compile("_x(00[01][0-9A-Fa-f]|005[Ff])_")
# `SyntaxError` is the base class of the XML parsers' errors.
DAMAGED_WORKBOOK_ERRORS = (BadZipFile, KeyError, IndexError, SyntaxError, EOFError, zlib.error)

# The non-empty cells of a row, by column number.
SparseRow = dict[int, str]


@dataclass(frozen=True)
class Sheet:
    """A worksheet's cells from row 1 on, in the columns that have a name in the header."""

    name: str
    grid: Grid
    column_numbers: list[int]
    # The first column after the header's last in which every cell is empty.
    free_column_number: int


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        return ESCAPE_SEQUENCE.sub(lambda match: chr(int(match[1], 16)), value)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _read_rows(worksheet: Any) -> list[SparseRow]:
    """Cells with an error, such as #DIV/0!, are omitted."""
    # With the stored dimensions, each row would be padded to the last column of the sheet.
    worksheet.reset_dimensions()
    return [
        {
            cell.column: _format_value(cell.value)
            for cell in row
            if cell.value not in (None, "") and cell.data_type != "e"
        }
        for row in worksheet.iter_rows()
    ]


def _read_worksheets(path: Path) -> dict[str, list[SparseRow]]:
    message = f"{path} is not an .xlsx workbook, or is damaged or truncated. Download it again, or save it as CSV"
    with explain_errors(message, *DAMAGED_WORKBOOK_ERRORS), ZipFile(path) as archive:
        byte_count = sum(member.file_size for member in archive.infolist())
    validate_file_size(byte_count, path)
    with (
        explain_errors(message, *DAMAGED_WORKBOOK_ERRORS),
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)) as workbook,
    ):
        return {worksheet.title: _read_rows(worksheet) for worksheet in workbook.worksheets}


def read_sheet(path: Path, known_names: Collection[str]) -> Sheet:
    """Return the worksheet whose header has the most `known_names`."""
    rows_by_sheet = {name: rows for name, rows in _read_worksheets(path).items() if any(rows)}
    if not rows_by_sheet:
        return Sheet("", [], [], 0)
    headers = {
        name: rows[find_header_index([row.values() for row in rows], known_names)]
        for name, rows in rows_by_sheet.items()
    }
    scores = {name: score_header(header.values(), known_names)[0] for name, header in headers.items()}
    best_names = [name for name, score in scores.items() if score == max(scores.values())]
    name = best_names[0]
    if len(best_names) > 1 and scores[name]:
        raise ValueError(f"{path} has several sheets that could be the data: {best_names}. Save one in its own file.")
    rows, column_numbers = rows_by_sheet[name], list(headers[name])
    grid = [[row.get(number, "") for number in column_numbers] if row else [] for row in rows]
    used_numbers = {number for row in rows for number in row}
    free_number = next(number for number in count(max(column_numbers, default=1)) if number not in used_numbers)
    return Sheet(name, grid, column_numbers, free_number)


def read_workbook(path: Path, known_names: Collection[str]) -> pd.DataFrame:
    return build_table(read_sheet(path, known_names).grid, known_names)
