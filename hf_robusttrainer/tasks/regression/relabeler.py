"""Replacing a row's number in a file, with all of the new number's digits."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import pandas as pd

from ...data.numbers import detect_decimal_mark, format_number, normalize_numbers, parse_candidates
from ..base.relabeler import Relabeler


class RegressionRelabeler(Relabeler):
    """Keeps a cell's type. Text gets the column's decimal mark, and at least its minimum number of decimals."""

    task = "regression"

    def __init__(self, column: pd.Series, classes: Sequence[str]) -> None:
        super().__init__(column, classes)
        texts = normalize_numbers(pd.Series([cell for cell in column.tolist() if isinstance(cell, str)], dtype=object))
        texts = texts[parse_candidates(texts).notna().any(axis=1)]
        self.decimal_mark = detect_decimal_mark(texts) or "."
        fractions = texts.str.extract(rf"[{self.decimal_mark}](\d*)", expand=False).fillna("")
        self.min_decimal_count = min(map(len, fractions), default=0)

    def relabel(self, cell: Any, old: float | None, new: float | None) -> Any:
        if new is None:
            return None
        if isinstance(cell, str):
            integer_part, _, fraction = format_number(new).partition(".")
            fraction = fraction.ljust(self.min_decimal_count, "0")
            return f"{integer_part}{self.decimal_mark}{fraction}" if fraction else integer_part
        if isinstance(cell, Decimal):
            return Decimal(format_number(new))
        return int(new) if isinstance(cell, int) and new.is_integer() else new
