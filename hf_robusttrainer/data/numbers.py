"""Parsing and formatting of numbers with a decimal point or a decimal comma."""

import re
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd

from .cells import normalize_typography

# By decimal mark. The other mark, a space or an apostrophe may separate thousands.
NUMBER_PATTERNS = {
    mark: rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other_mark} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    for mark, other_mark in (".,", ",.")
}


def _convert_to_ascii(text: str) -> str:
    text = re.sub(r"\s", " ", normalize_typography(text)).replace("\N{MINUS SIGN}", "-")
    return re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), text)


def normalize_numbers(column: pd.Series) -> pd.Series:
    """Return each cell as stripped text with ASCII digits and signs. A missing value becomes an empty string."""
    texts = column.astype(str).mask(column.isna(), "")
    needs_conversion = texts.str.contains(r"[^ -~]")
    if needs_conversion.any():
        texts = texts.mask(needs_conversion, texts.map(_convert_to_ascii))
    # A spreadsheet prefixes an apostrophe to a number that it stores as text.
    return texts.str.strip().str.replace(r"^'?([+-]?) *", r"\1", regex=True)


def parse_candidates(texts: pd.Series) -> pd.DataFrame:
    """Return the value of each normalized text under each decimal mark, or NaN where it is not a number."""
    candidates = {}
    for mark, pattern in NUMBER_PATTERNS.items():
        is_number = texts.str.fullmatch(pattern).to_numpy(bool)
        digits = texts[is_number].str.replace(rf"[^\deE+{mark}-]", "", regex=True).str.replace(mark, ".")
        candidates[mark] = np.full(len(texts), np.nan)
        candidates[mark][is_number] = digits.to_numpy(object).astype(float)
    return pd.DataFrame(candidates, texts.index)


def detect_decimal_mark(texts: pd.Series) -> str | None:
    """Return the decimal mark of the normalized `texts`, or `None` if they are ambiguous or inconsistent."""
    texts = texts.drop_duplicates()
    is_point_number, is_comma_number = (texts.str.fullmatch(NUMBER_PATTERNS[mark]) for mark in ".,")
    needs_point, needs_comma = (is_point_number & ~is_comma_number).any(), (is_comma_number & ~is_point_number).any()
    if needs_point != needs_comma:
        return "." if needs_point else ","
    # 1.234 is a fraction, unless a value such as 950 suggests that the point separates thousands.
    return None if texts.str.fullmatch(r".*,.*|\d{3}").any() else "."


def parse_numbers(texts: pd.Series, decimal_mark: str | None) -> pd.Series:
    """Return the normalized `texts` as float64, with NaN for a text that is not exactly one number."""
    candidates = parse_candidates(texts)
    unambiguous = candidates.min(axis=1).where(candidates.min(axis=1) == candidates.max(axis=1))
    return (
        candidates[decimal_mark].where(candidates[decimal_mark].notna(), unambiguous) if decimal_mark else unambiguous
    )


def format_number(number: float) -> str:
    """Return the shortest text without an exponent that parses to the same float64."""
    return format(Decimal(repr(float(number))), "f").removesuffix(".0")


def format_float32(number: float) -> str:
    """Return the shortest text that parses to the same float32. It is for a model's outputs, never a user's values."""
    return np.format_float_positional(np.float32(number), trim="-")
