"""A table's texts for display, with their line breaks. A model gets them with their white space collapsed."""

import re
from typing import Any

import pandas as pd

from .cells import is_list, normalize_text


def _normalize_lines(cell: Any) -> str:
    if isinstance(cell, str):
        text = cell.replace("\r\n", "\n").replace("\r", "\n").replace("\0", " ")
        return re.sub("\n\n\n+", "\n\n", text).strip("\n").rstrip()
    return "\n".join(map(_normalize_lines, cell)) if is_list(cell) else normalize_text(cell)


def format_display_texts(table: pd.DataFrame) -> list[str]:
    """Join each row's cells with line breaks. The first of several columns is a title, which takes one line."""
    first_column, *other_columns = (column for _, column in table.items())
    columns = [map(normalize_text if other_columns else _normalize_lines, first_column)]
    columns += [map(_normalize_lines, column) for column in other_columns]
    return ["\n".join(cells).rstrip() for cells in zip(*columns, strict=True)]
