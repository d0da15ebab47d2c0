"""Editing JSON. Values are replaced in place, so envelopes, white space and the spelling of numbers stay."""

import json
import re
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

from ..cells import get_name_key
from ..records import Record, iterate_records, simplify_object
from .edit import Edit, replace_spans

STRING = r'"(?:[^"\\]++|\\.)*+"'
MEMBER_START = re.compile(rf"\s*[{{,](?P<indent>\s*)(?P<key>{STRING})(?P<colon>\s*:\s*)")

Span = tuple[int, int]


def _iterate_object_starts(text: str) -> Iterator[int]:
    """Yield each object's offset in the order in which the objects end, as a decoder calls its hook."""
    open_offsets = []
    for match in re.finditer(STRING + "|[{}]", text):
        if match[0] == "{":
            open_offsets.append(match.start())
        elif match[0] == "}":
            yield open_offsets.pop()


def _locate_records(text: str, edit: Edit) -> tuple[dict[int, Record], dict[int, int]]:
    """Return the table's records and their offsets in `text`, by row index."""
    objects = []

    def record_object(value: Record) -> Any:
        objects.append(value)
        return simplify_object(value)

    records = dict(iterate_records(text, edit.known_names, record_object))
    offsets = dict(zip(map(id, objects), _iterate_object_starts(text), strict=True))
    return {index: records[index] for index in edit.cells}, {index: offsets[id(records[index])] for index in edit.cells}


def _find_key_path(record: Record, column: str) -> list[str]:
    """Return the keys of a column such as `fields.issuetype.name`, if the record has it. A key may contain dots."""
    if column in record:
        return [column]
    for key, value in record.items():
        is_parent = isinstance(value, dict) and column.startswith(f"{key}.")
        if is_parent and (child_path := _find_key_path(value, column[len(key) + 1 :])):
            return [key, *child_path]
    return []


def _find_label_path(record: Record, column: str) -> list[str]:
    """A label's name stands for its whole object, whose id and icon belong to the class too."""
    path = _find_key_path(record, column)
    if len(path) < 2:
        return path
    parent = reduce(getitem, path[:-1], record)
    return path[:-1] if isinstance(parent[path[-1]], str) and path[-1] == get_name_key(parent) else path


def _iterate_members(text: str, start: int) -> Iterator[tuple[re.Match[str], int]]:
    """Yield the match of `MEMBER_START`, and the end of the value, for each member of the object at `start`."""
    decoder = json.JSONDecoder()
    while match := MEMBER_START.match(text, start):
        start = decoder.raw_decode(text, match.end())[1]
        yield match, start


def _find_span(text: str, start: int, path: list[str]) -> Span | None:
    """Return the span of the value at `path` in the object at `start`, if there is one."""
    span: Span | None = (start, start)
    for key in path:
        if span is None or text[span[0]] != "{":
            return None
        spans = {json.loads(match["key"]): (match.end(), end) for match, end in _iterate_members(text, span[0])}
        span = spans.get(key)
    return span


def _serialize_like(value: Any, template: str, is_ascii: bool, is_compact: bool) -> str:
    """Serialize `value` with the white space of `template`, or by `is_compact` where that shows none."""
    line_breaks = re.findall(r"(\r?\n)([ \t]*)", template)
    if len(line_breaks) < 2:
        is_compact = bool(re.search(r'":\S|",\S', template)) or (is_compact and "," not in template)
        return json.dumps(value, ensure_ascii=is_ascii, separators=(",", ":") if is_compact else None)
    (line_end, margin), inner_margin = line_breaks[-1], line_breaks[0][1]
    indent = inner_margin[len(margin) :]
    return json.dumps(value, ensure_ascii=is_ascii, indent=indent).replace("\n", line_end + margin)


def _append_member(text: str, start: int, key: str, value: Any, is_ascii: bool) -> tuple[Span, str]:
    """Return the insertion that appends a member to the object at `start`, in the layout of its last one."""
    members = list(_iterate_members(text, start))
    serialized_key, serialized_value = json.dumps(key, ensure_ascii=is_ascii), json.dumps(value, ensure_ascii=is_ascii)
    if not members:
        return (start + 1, start + 1), f"{serialized_key}: {serialized_value}"
    match, end = members[-1]
    indent = match["indent"] or match["colon"].partition(":")[2]
    return (end, end), f",{indent}{serialized_key}{match['colon']}{serialized_value}"


def edit_json(text: str, edit: Edit) -> str:
    (records, offsets), is_ascii = _locate_records(text, edit), text.isascii()
    paths = {index: path for index, record in records.items() if (path := _find_label_path(record, edit.column))}
    cells = {index: reduce(getitem, path, records[index]) for index, path in paths.items()}
    default_path = next(iter(paths.values()), [edit.column])
    # An empty list does not show how the file lays out a list with items.
    list_indices = (index for index, cell in cells.items() if isinstance(cell, list) and cell)
    list_span = next((_find_span(text, offsets[index], paths[index]) for index in list_indices), None)
    list_template = text[slice(*list_span)] if list_span else ""

    writer, replacements = edit.create_writer(list(cells.values())), {}
    for index in edit.changes:
        path = paths.get(index, default_path)
        if span := _find_span(text, offsets[index], path):
            old_text = text[slice(*span)]
            cell = edit.change_cell(writer, index, json.loads(old_text))
            template = list_template if old_text == "[]" else old_text
            replacements[span] = _serialize_like(cell, template, is_ascii, is_compact=text[span[0] - 1] == ":")
            continue
        parent_span = _find_span(text, offsets[index], path[:-1])
        if parent_span is None or text[parent_span[0]] != "{":
            raise ValueError(f"Row {index + 1} of {edit.source} has no object {'.'.join(path[:-1])!r} to hold a label.")
        span, member = _append_member(text, parent_span[0], path[-1], edit.change_cell(writer, index, None), is_ascii)
        replacements[span] = member
    return replace_spans(text, replacements)
