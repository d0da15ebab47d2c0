"""Conversion of a table's cells to texts, label names and booleans."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

MISSING_VALUES = ("", "n/a", "#n/a", "nan", "null")
TRUE_VALUES = ("true", "yes", "y", "x", "1")
FALSE_VALUES = ("false", "no", "n", "0", *MISSING_VALUES)
# Word processors substitute these characters for the apostrophe and the hyphen.
ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u2010\u2013\u2014", "''---")
# NFKC would also map m² to m2, so it is applied only to the block of fullwidth and halfwidth forms.
WIDTH_VARIANTS = re.compile("[\uff00-\uffef]+")
SURROGATE = re.compile("[\ud800-\udfff]")


def is_list(cell: Any) -> bool:
    return isinstance(cell, list | np.ndarray)


def is_blank(cell: Any) -> bool:
    """Return whether `cell` is a string with only white space."""
    return isinstance(cell, str) and not cell.strip()


def normalize_text(cell: Any) -> str:
    """Return `cell` as NFC text with its white space collapsed. The items of a list are joined."""
    if isinstance(cell, str):
        return " ".join(unicodedata.normalize("NFC", cell).replace("\0", " ").split())
    if is_list(cell):
        return " ".join(map(normalize_text, cell))
    return "" if pd.isna(cell) else str(cell)


def normalize_name(cell: Any) -> str:
    """Return a label or an id as text. Spreadsheets and missing values turn 12 into 12.0, which is reverted."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", normalize_text(cell))


def normalize_typography(text: str) -> str:
    """Replace typographic punctuation and width variants with their standard forms."""
    text = WIDTH_VARIANTS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return text.translate(ASCII_PUNCTUATION)


def get_name_key(label: dict[str, Any]) -> str:
    """GitHub's labels and Jira's components have a `name`, and the options of Jira's custom fields a `value`."""
    return "name" if "name" in label else "value"


def get_cell_labels(cell: Any) -> list[str]:
    """Return the label names in a label, a label object or a list of them, without missing values."""
    items = cell if is_list(cell) else [cell]
    names = [normalize_name(item.get(get_name_key(item)) if isinstance(item, dict) else item) for item in items]
    for name in names:
        # Only a list that is serialized within a cell can still hold one.
        if SURROGATE.search(name):
            raise ValueError(f"The label {name!r} holds a lone surrogate, which is half of a character. Correct it.")
    return [name for name in names if name.casefold() not in MISSING_VALUES]


def parse_booleans(column: pd.Series) -> list[bool]:
    """Parse a column of true/false or yes/no. An empty cell is false."""
    values = [normalize_name(cell).casefold() for cell in column]
    if invalid_values := [value for value in values if value not in (*TRUE_VALUES, *FALSE_VALUES)]:
        raise ValueError(
            f"The column {column.name!r} must say true or false, or be empty, and it holds {invalid_values[0]!r}."
        )
    return [value in TRUE_VALUES for value in values]
