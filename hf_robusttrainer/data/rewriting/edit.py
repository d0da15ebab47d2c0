"""A set of changes to one column of a file, independent of the file's format."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ..exports import NestedAnnotation
from ..grids import Grid, find_header_index
from ..label_lists import parse_serialized_list
from ..numbers import format_number

# From a row's index to its old label and its new one, as decisions hold them. `None` is a missing label.
Changes = Mapping[int, tuple[Any, Any]]


class CellWriter(Protocol):
    """Converts a label to a cell. Implemented for each task type by a subclass of `tasks.base.relabeler.Relabeler`."""

    def relabel(self, cell: Any, old: Any, new: Any) -> Any:
        """Return `cell` with the label `old` replaced by `new`."""

    def relabel_repeated(self, cells: list[str], old: Any, new: Any) -> list[Any]:
        """Like `relabel`, for a row's cells in a repeated column. The result may be longer than `cells`."""


@dataclass(frozen=True)
class VerbatimWriter:
    """Writes each label as it is, whatever the cell held. In a text cell, a number has `decimal_mark`."""

    decimal_mark: str = "."

    def relabel(self, cell: Any, old: Any, new: Any) -> Any:
        if isinstance(cell, str) and isinstance(new, float):
            return format_number(new).replace(".", self.decimal_mark)
        return new

    def relabel_repeated(self, cells: list[str], old: Any, new: Any) -> list[Any]:
        return [new] * len(cells)


@dataclass(frozen=True)
class Edit:
    """The `changes` to make in `column` of the file `source`.

    Args:
        source (`Path`): The file.
        known_names (`Collection[str]`): The names by which its header is recognized.
        column (`str`): The column to change.
        cells (`Mapping[int, Any]`): The column's cells as the table has them, by row index.
        changes (`Changes`): The labels to change.
        create_writer (`Callable`): From the column's cells, as the file's format has them, to a `CellWriter`.
        is_new_column (`bool`): Whether the column is to be appended.
        find_annotation (`Callable`, *optional*): From a row index and its cell to the label that is nested in it.
    """

    source: Path
    known_names: Collection[str]
    column: str
    cells: Mapping[int, Any]
    changes: Changes
    create_writer: Callable[[list[Any]], CellWriter]
    is_new_column: bool = False
    find_annotation: Callable[[int, Any], NestedAnnotation] | None = None

    def change_cell(self, writer: CellWriter, row_index: int, cell: Any) -> Any:
        """Return the new value of `cell`, which may be modified in place."""
        old, new = self.changes[row_index]
        if self.find_annotation is None:
            return writer.relabel(cell, old, new)
        if isinstance(cell, str) and (parsed := parse_serialized_list(cell.strip())):
            items, serialize = parsed
            return serialize(self.change_cell(writer, row_index, items))
        annotation = self.find_annotation(row_index, cell)
        annotation.container[annotation.key] = writer.relabel(annotation.container[annotation.key], old, new)
        return cell


def find_column_indices(grid: Grid, edit: Edit) -> tuple[int, list[int]]:
    """Return the index of the header in `grid`, and the indices of the header's cells that name `edit.column`."""
    header_index = find_header_index(grid, edit.known_names)
    return header_index, [index for index, name in enumerate(grid[header_index]) if name.strip() == edit.column]


def _format_cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def _iterate_changed_rows(grid: Grid, edit: Edit) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yield the index in `grid` of each row that changes, with its old and new cells in the column."""
    header_index, column_indices = find_column_indices(grid, edit)
    writer = edit.create_writer(list(edit.cells.values()))
    for row_index, (old, new) in edit.changes.items():
        grid_index = header_index + 1 + row_index
        row = grid[grid_index]
        old_cells = [row[index] if index < len(row) else "" for index in column_indices]
        if len(old_cells) > 1:
            new_cells = writer.relabel_repeated(old_cells, old, new)
        else:
            new_cells = [edit.change_cell(writer, row_index, old_cells[0])]
        yield grid_index, old_cells, list(map(_format_cell, new_cells))


def count_missing_columns(grid: Grid, edit: Edit) -> int:
    """Return how many more times a repeated column must occur to hold each row's new labels."""
    return max((len(new) - len(old) for _, old, new in _iterate_changed_rows(grid, edit)), default=0)


def iterate_changed_cells(grid: Grid, edit: Edit) -> Iterator[tuple[int, int, str]]:
    """Yield the row index, the column index and the new text of each cell of `grid` that changes."""
    _, column_indices = find_column_indices(grid, edit)
    for grid_index, old_cells, new_cells in _iterate_changed_rows(grid, edit):
        if len(new_cells) > len(old_cells):
            raise ValueError(
                f"Row {grid_index + 1} of {edit.source} now has {len(new_cells)} labels, and there are "
                f"{len(old_cells)} columns called {edit.column!r}. Add more of them."
            )
        for column_index, old_cell, new_cell in zip(column_indices, old_cells, new_cells, strict=True):
            if new_cell != old_cell:
                yield grid_index, column_index, new_cell


def replace_spans(text: str, replacements: Mapping[tuple[int, int], str]) -> str:
    """Return `text` with each (start, end) span replaced."""
    parts, position = [], 0
    for (start, end), content in sorted(replacements.items()):
        parts += [text[position:start], content]
        position = end
    return "".join([*parts, text[position:]])
