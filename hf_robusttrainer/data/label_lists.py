"""Lists of labels that are serialized in one cell: as JSON, as Python, or with delimiters."""

import ast
import json
import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .cells import get_cell_labels, normalize_text
from .class_names import get_class_key, to_categorical
from .column_names import normalize_column_name

PUNCTUATION_DELIMITER = re.compile("([,;])")
# doccano joins labels with `#`. In `C##java`, only the second one is a delimiter.
HASH_DELIMITER = re.compile(r"(?<=\S)(#)(?=[^\s#])")
# pandas writes an array without commas. Python would concatenate its strings.
NUMPY_LIST = re.compile(r"""\[\s*(?:(?:'[^']*'|"[^"]*"|\d+)\s+)+(?:'[^']*'|"[^"]*"|\d+)\s*\]""")
# A key of `Series.attrs`: whether the column is known to be in Label Studio's notation.
USES_CHOICES = "uses_choices"

Serializer = Callable[[list[Any]], str]


def parse_serialized_list(text: str) -> tuple[list[Any], Serializer] | None:
    """Return the JSON, Python or NumPy list in `text`, and the function that serializes a list in the same way."""
    if not text.startswith("["):
        return None
    if NUMPY_LIST.fullmatch(text):
        items = [int(item) if item.isdecimal() and "'" not in text else item for item in shlex.split(text[1:-1])]
        return items, lambda values: f"[{' '.join(map(repr, values))}]"
    separators = (",", ":") if re.search(r'["\d}],\S', text) else None
    serialize_json = partial(json.dumps, ensure_ascii=False, separators=separators)
    notations: list[tuple[Any, Any]] = [(json.loads, serialize_json), (ast.literal_eval, repr)]
    for parse, serialize in notations:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            if isinstance(items := parse(text), list):
                return items, serialize
    return None


def get_list_items(cell: Any) -> list[Any] | None:
    """Return the list in `cell`, which a CSV file holds as text, or `None` if `cell` is no list."""
    if isinstance(cell, str):
        parsed = parse_serialized_list(cell.strip())
        return parsed[0] if parsed else None
    if isinstance(cell, np.ndarray):
        return list(cell)
    return cell if isinstance(cell, list) else None


def parse_choices(cell: Any) -> list[Any] | None:
    """Return the list in Label Studio's `{"choices": [...]}`, which a CSV export holds as JSON text."""
    if isinstance(cell, str) and cell.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, dict) and cell.keys() == {"choices"} and cell["choices"] is not None:
        return list(cell["choices"])
    return None


def strip_brackets(item: str) -> str:
    """Remove a list's quotes and brackets from one of its items. Those of a name such as "[Type] Bug" stay."""
    name = item.strip("'\" \t\r\n")
    has_inner_brackets = re.fullmatch(r"[^][]*\[[^][]*\][^][]+|[^][]+\[[^][]*\]", name)
    return name if has_inner_brackets else name.strip("[]'\" \t\r\n")


def _count_shared_items(texts: Collection[str], delimiter: re.Pattern[str]) -> dict[str, tuple[int, int]]:
    """For the key of each text, count its items that occur in another text, and all of its items."""
    items_by_key = {
        key: {get_class_key(strip_brackets(item)) for item in delimiter.split(key)[::2]}
        for key in map(get_class_key, texts)
    }
    text_counts = Counter(item for items in items_by_key.values() for item in items)
    return {key: (sum(text_counts[item] > 1 for item in items), len(items)) for key, items in items_by_key.items()}


def _uses_hash_delimiter(texts: set[str], classes: Sequence[str]) -> bool:
    """`#` is a delimiter if all the items of some cell are classes, or occur in other cells."""
    joined_texts = [text for text in texts if HASH_DELIMITER.search(text) and text not in classes]
    if not joined_texts:
        return False
    counts = _count_shared_items({*texts, *classes}, HASH_DELIMITER)
    return any(
        shared_count == item_count > 1
        for shared_count, item_count in (counts[get_class_key(text)] for text in joined_texts)
    )


@dataclass(frozen=True)
class ListNotation:
    """How a column serializes a list of labels in one cell.

    Args:
        delimiter (`re.Pattern`, *optional*): What separates labels. Without it, a string is one label.
        compound_keys (`set[str]`): The keys of the class names that may contain the delimiter.
        uses_choices (`bool`): Whether several labels are written as `{"choices": [...]}`, and one as a string.
    """

    delimiter: re.Pattern[str] | None
    compound_keys: set[str]
    uses_choices: bool = False

    @classmethod
    def detect(cls, column: pd.Series, classes: Sequence[str] | None, is_multi_label: bool = False) -> "ListNotation":
        """Commas and semicolons are delimiters for a multi-label task, and in a column that is called `labels`."""
        cells = column.tolist()
        texts = {normalize_text(cell) for cell in {cell for cell in cells if isinstance(cell, str)}}
        objects = [cell for cell in cells if isinstance(cell, dict)]
        if column.attrs.get(USES_CHOICES) or any(parse_choices(cell) is not None for cell in [*texts, *objects]):
            return cls(None, set(), uses_choices=True)
        class_keys = set(map(get_class_key, classes or []))
        if _uses_hash_delimiter(texts, classes or []):
            return cls(HASH_DELIMITER, class_keys)
        if not is_multi_label and normalize_column_name(column.name) != "labels":
            return cls(None, set())
        if classes or is_multi_label:
            return cls(PUNCTUATION_DELIMITER, class_keys)
        # "Billing, refunds" is one name if neither "Billing" nor "refunds" occurs in another cell.
        counts = _count_shared_items(texts, PUNCTUATION_DELIMITER)
        return cls(PUNCTUATION_DELIMITER, {key for key, (shared_count, _) in counts.items() if not shared_count})

    def parse_list(self, text: str) -> tuple[list[Any], Serializer] | None:
        """Like `parse_serialized_list`. In a column of single labels, a name such as "[0, 10]" is not a list."""
        parsed = parse_serialized_list(text.strip())
        if parsed and not self.delimiter and not all(isinstance(item, str | dict) for item in parsed[0]):
            return None
        return parsed

    def split(self, text: str) -> list[str]:
        """Split `text` into items at the even indices and delimiters at the odd ones, keeping class names whole."""
        if not self.delimiter:
            return [text]
        parts, merged_parts = self.delimiter.split(text), []
        while parts:
            ends = range(len(parts), 1, -2)
            end = next((end for end in ends if self._is_compound("".join(parts[:end]))), 1)
            merged_parts += ["".join(parts[:end]), *parts[end : end + 1]]
            parts = parts[end + 1 :]
        return merged_parts

    def _is_compound(self, text: str) -> bool:
        return get_class_key(normalize_text(text)) in self.compound_keys

    def parse(self, cell: Any) -> Any:
        """Return the list that is serialized in `cell`, or else `cell` itself."""
        if (choices := parse_choices(cell)) is not None:
            return choices
        if not isinstance(cell, str):
            return cell
        text = normalize_text(cell)
        if parsed := self.parse_list(text):
            return parsed[0]
        return [strip_brackets(item) for item in self.split(text)[::2]] if self.delimiter else cell

    def list_labels(self, column: pd.Series) -> list[list[str]]:
        """Return the label names of each row."""
        cells = column.tolist()
        texts = {cell for cell in cells if isinstance(cell, str)}
        labels_by_text = {text: get_cell_labels(self.parse(text)) for text in texts}
        return [labels_by_text[cell] if isinstance(cell, str) else get_cell_labels(self.parse(cell)) for cell in cells]


def parse_single_labels(column: pd.Series, classes: Sequence[str] | None = None) -> pd.Series:
    """Return a categorical of class names, which is missing where a row has no class or several."""
    return to_categorical(ListNotation.detect(column, classes).list_labels(column), column.index, classes)
