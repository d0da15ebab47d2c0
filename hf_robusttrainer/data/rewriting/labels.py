"""Writing new labels to the file that examples were read from: in its label column, or in an appended one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..column_names import CONSENSUS_LABEL, find_column
from ..example_reader import ExampleReader
from ..examples import Examples
from ..exports import NestedAnnotation
from .edit import CellWriter, Changes, Edit, VerbatimWriter
from .files import write_edited_copy


@dataclass(frozen=True)
class LabelWriter:
    """Writes copies of the file `source`, whose `table` and `examples` come from `reader`.

    `create_relabeler` builds the task type's `CellWriter` from a column's cells and the class names.
    """

    source: Path
    reader: ExampleReader
    table: pd.DataFrame
    examples: Examples
    create_relabeler: Callable[[pd.Series, Sequence[str]], CellWriter]

    @property
    def _classes(self) -> list[str]:
        return self.reader.file_column.get_class_names(self.examples.rows["label"])

    def can_change_in_place(self, changes: Changes) -> bool:
        """Votes are never overwritten, and no annotation is made up for a task of an export that has none."""
        cells, layout = self.examples.label_cells, self.examples.layout
        if cells is None or layout is None:
            return False
        return not layout.find_annotations or bool(cells.loc[list(changes)].notna().all())

    def change_labels(self, changes: Changes, output: Path) -> None:
        """Write a copy in which the label column has `changes`, if `can_change_in_place`."""
        layout, label_cells = self.examples.layout, self.examples.label_cells
        assert layout is not None and label_cells is not None

        def create_writer(cells: list[Any]) -> CellWriter:
            column = label_cells if layout.find_annotations else pd.Series(cells, dtype=object, name=label_cells.name)
            column.attrs = label_cells.attrs
            return self.create_relabeler(column, self._classes)

        def find_annotation(row_index: int, cell: Any) -> NestedAnnotation:
            assert layout.find_annotations is not None
            return layout.find_annotations(self.table.loc[row_index].to_dict() | {layout.column: cell})[0]

        edit = self._create_edit(layout.column, changes, create_writer)
        edits = [replace(edit, find_annotation=find_annotation if layout.find_annotations else None)]
        if layout.discard_cell:
            column, value = layout.discard_cell
            discards = {index: (None, value) for index, (_, new) in changes.items() if new is None}
            corrections = {index: change for index, change in changes.items() if index not in discards}
            edits = [
                replace(edit, changes=corrections),
                self._create_edit(column, discards, lambda _: VerbatimWriter()),
            ]

        reader = replace(self.reader, label_column=layout.name, classes=self._classes, keep_unlabelled=True)

        def get_labels(table: pd.DataFrame) -> dict[int, Any]:
            labels = reader.get_examples(table, is_evaluation=True).rows["label"].dropna()
            return dict(zip(labels.index, reader.file_column.to_answers(labels), strict=True))

        expected = get_labels(self.table) | {index: new for index, (_, new) in changes.items()}
        self._write(edits, get_labels, expected, output)

    def append_labels(self, labels: dict[int, Any], output: Path) -> str:
        """Write a copy with a further column, which has each example's label in all of its rows. Return its name."""
        column = CONSENSUS_LABEL if self.examples.layout or self.examples.has_sources else "label"
        while find_column(self.table, column):
            column = f"new_{column}"
        expected = dict.fromkeys(self.table.index)
        expected |= {row: labels.get(example) for row, example in self.examples.example_indices.items()}
        changes = {index: (None, label) for index, label in expected.items()}
        writer, cells = VerbatimWriter(self.examples.decimal_mark), dict.fromkeys(changes)
        edit = Edit(self.source, self.reader.known_names, column, cells, changes, lambda _: writer, is_new_column=True)

        def get_labels(table: pd.DataFrame) -> dict[int, Any]:
            written_labels = self.reader.file_column.parse_sparse(table[column], self._classes).dropna()
            return dict(zip(written_labels.index, self.reader.file_column.to_answers(written_labels), strict=True))

        self._write([edit], get_labels, expected, output)
        return column

    def _create_edit(self, column: str, changes: Changes, create_writer: Callable[[list[Any]], CellWriter]) -> Edit:
        cells = dict(zip(self.table.index, self.table[column].tolist(), strict=True))
        return Edit(self.source, self.reader.known_names, column, cells, changes, create_writer)

    def _write(
        self,
        edits: list[Edit],
        get_labels: Callable[[pd.DataFrame], dict[int, Any]],
        expected_labels: dict[int, Any],
        output: Path,
    ) -> None:
        def is_correct(path: Path) -> bool:
            table = self.reader.read_table(str(path))
            if edits[0].column not in table or not self.reader.get_texts(table).equals(
                self.reader.get_texts(self.table)
            ):
                return False
            return get_labels(table) == {index: label for index, label in expected_labels.items() if label is not None}

        write_edited_copy(edits, self.reader.encoding, is_correct, output)
