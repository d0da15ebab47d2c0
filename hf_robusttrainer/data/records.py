"""Reading JSON records: JSON Lines, arrays, and the envelopes of APIs such as GitHub's, Jira's and Bugzilla's."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from .cells import SURROGATE
from .column_names import FIELD_PREFIXES, ID_COLUMNS, normalize_column_name

# A key of `DataFrame.attrs`: the number of pull requests that were left out.
PULL_REQUESTS = "pull_requests"
ENVELOPE_KEYS = ("issues", "items", "data", "search", "values", "results", "records", "rows")
CONNECTION_KEYS = {"nodes", "edges", "pageInfo", "totalCount", "issueCount"}
INLINE_NODES = ("text", "mention", "emoji", "inlineCard", "status")
SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
NON_SPACE = re.compile(r"[^\s\ufeff]")

Record = dict[str, Any]


def _get_document_text(node: Record) -> str:
    """Return the text of an Atlassian document. A change of style splits a word, so only blocks are separated."""
    attributes = node.get("attrs") or {}
    text = node.get("text") or next((attributes[key] for key in ("text", "url", "title") if attributes.get(key)), "")
    children = [child for child in node.get("content") or [] if isinstance(child, dict)]
    text = str(text) + "".join(map(_get_document_text, children))
    return text if node.get("type") in INLINE_NODES else f"\n{text}\n"


def simplify_object(value: Record) -> Any:
    """Convert Jira's rich text to a string, and a GraphQL connection to a list."""
    if value.get("type") == "doc" and value.keys() <= {"type", "version", "content"}:
        return _get_document_text(value).strip()
    if value.keys() <= CONNECTION_KEYS and isinstance(items := value.get("nodes", value.get("edges")), list):
        return [item.get("node", item) if isinstance(item, dict) else item for item in items if item]
    return value


def _flatten_record(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each field under its dotted path. Label Studio's `{"choices": [...]}` is one value."""
    for key, value in record.items():
        if isinstance(value, dict) and value.keys() != {"choices"}:
            yield from _flatten_record(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _count_known_fields(record: Record, known_names: Collection[str]) -> int:
    return sum(normalize_column_name(name) in known_names for name, _ in _flatten_record(record))


def _unwrap_envelope(value: Record, known_names: Collection[str], is_only_value: bool) -> list[Any] | None:
    """Return the records in an envelope, or `None` if `value` is itself a record, which may contain lists too."""
    lists = {
        name: items
        for name, items in _flatten_record(value)
        if isinstance(items, list) and all(isinstance(item, dict) for item in items)
    }
    if not lists:
        return None
    outer_count = _count_known_fields(value, known_names)
    if outer_count and not is_only_value:
        return None
    inner_counts = {name: _count_known_fields(items[0], known_names) if items else -1 for name, items in lists.items()}
    best_name = max(lists, key=lambda name: (inner_counts[name], len(lists[name])))
    if inner_counts[best_name] > outer_count:
        return lists[best_name]
    has_envelope_key = best_name.rpartition(".")[2] in ENVELOPE_KEYS
    return lists[best_name] if not outer_count and (is_only_value or has_envelope_key) else None


def _iterate_nested_records(value: Any, known_names: Collection[str], is_only_value: bool = False) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _iterate_nested_records(item, known_names)
    elif isinstance(value, dict) and (records := _unwrap_envelope(value, known_names, is_only_value)) is not None:
        yield from records
    else:
        yield value


def iterate_records(
    text: str, known_names: Collection[str], object_hook: Callable[[Record], Any]
) -> Iterator[tuple[int, Any]]:
    """Yield each record with its index, from any sequence of records, arrays and envelopes."""
    decoder = json.JSONDecoder(object_hook=object_hook)
    content_names = set(known_names).difference(ID_COLUMNS)
    content_names |= {prefix + name for name in content_names for prefix in FIELD_PREFIXES}
    end, index = 0, 0
    while match := NON_SPACE.search(text, end):
        is_first = end == 0
        blank_line_count = max(0, text.count("\n", end, match.start()) - (0 if is_first else 1))
        value, end = decoder.raw_decode(text, match.start())
        is_only_value = is_first and not NON_SPACE.search(text, end)
        for record in _iterate_nested_records(value, content_names, is_only_value):
            if record is value:
                # In JSON Lines, a record's index is that of its line.
                index += blank_line_count
            yield index, record
            index += 1


def _is_pull_request(record: Record) -> bool:
    return isinstance(record.get("pull_request"), dict) or record.get("isPullRequest") is True


def _validate_records(records: dict[int, Any], may_have_surrogates: bool, path: Path) -> None:
    for index, record in records.items():
        if not isinstance(record, dict):
            raise ValueError(f"{path} must hold one JSON object for each row, and row {index + 1} is not one.")
        if may_have_surrogates and (match := SURROGATE.search(json.dumps(record, ensure_ascii=False))):
            raise ValueError(
                f"{path}: row {index + 1} holds the lone surrogate \\u{ord(match[0]):04x}, which is half of a "
                "character, such as an emoji in a truncated text. Delete it from the file."
            )


def read_json(text: str, known_names: Collection[str], path: Path) -> pd.DataFrame:
    """GitHub lists pull requests among the issues. They are left out, and counted in the table's `attrs`."""
    try:
        records = dict(iterate_records(text, known_names, simplify_object))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(
            f"{path} is not valid JSON or JSON Lines: {error}. If it is truncated, download it again."
        ) from error
    _validate_records(records, bool(SURROGATE_ESCAPE.search(text)), path)
    issues = {index: record for index, record in records.items() if not _is_pull_request(record)} or records
    rows = [dict(_flatten_record(record)) for record in issues.values()]
    table = pd.DataFrame(rows, list(issues))
    # A missing value turns a column of integers into floats, which would round long ids.
    for name in [name for name in table.select_dtypes(float) if table[name].abs().max() >= 2**53]:
        table[name] = pd.Series([row.get(name) for row in rows], table.index, object)
    table.attrs[PULL_REQUESTS] = len(records) - len(issues)
    return table
