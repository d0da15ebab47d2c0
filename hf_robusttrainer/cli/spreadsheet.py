"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import json
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype

from ..files import atomic_path

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
SIGNED_NUMBER = re.compile(r" *[+-]\d[\d.,]*([eE][+-]?\d+)?")


def _to_json_value(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def format_cell(cell: Any) -> str:
    """Return a cell as text: a list or an object as JSON, and a missing value as an empty string."""
    if isinstance(cell, list | dict | np.ndarray):
        return json.dumps(cell, ensure_ascii=False, default=_to_json_value)
    if pd.isna(cell):
        return ""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _escape_formula(text: str) -> str:
    is_formula = text.lstrip(" ").startswith(FORMULA_PREFIXES) and not SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def _format_column(column: pd.Series) -> list[str]:
    if is_float_dtype(column):
        return ["" if pd.isna(number) else f"{number:.4f}" for number in column.tolist()]
    texts = list(map(format_cell, column.tolist()))
    return texts if is_numeric_dtype(column) else list(map(_escape_formula, texts))


def format_csv_records(table: pd.DataFrame) -> list[str]:
    """Return the header and then each row as a CSV record without a line end.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. Float columns get four decimals.
    """
    records: list[str] = []
    # Before Python 3.13, the writer quotes a carriage return or a line feed only if `lineterminator` contains it.
    writer = csv.writer(SimpleNamespace(write=records.append), lineterminator="\r\n")
    writer.writerow(_escape_formula(str(name)) for name in table.columns)
    writer.writerows(zip(*(_format_column(column) for _, column in table.items()), strict=True))
    return [record.removesuffix("\r\n") for record in records]


def to_csv(table: pd.DataFrame) -> str:
    return "".join(f"{record}\n" for record in format_csv_records(table))


def write_csv(table: pd.DataFrame, path: Path) -> None:
    with atomic_path(path) as temporary_path:
        # Without the byte order mark, Excel would misread every character outside ASCII.
        temporary_path.write_text(to_csv(table), encoding="utf-8-sig", newline="")
