"""Editing Parquet through Arrow, so that every column keeps its type and the file its metadata."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ...errors import explain_errors
from .edit import Edit

# From a codec's name in a file's metadata to its name in `write_table`.
CODEC_NAMES = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}


def _replace_column(table: pa.Table, edit: Edit) -> pa.Table:
    field, column = table.field(edit.column), table[edit.column]
    cells = column.to_pylist()
    writer = edit.create_writer(cells)
    for row_index in edit.changes:
        cells[row_index] = edit.change_cell(writer, row_index, cells[row_index])
    if column.null_count == len(column):
        field = field.with_type(pa.array(cells).type)
    elif pa.types.is_integer(field.type) and any(isinstance(cell, float) for cell in cells):
        field = field.with_type(pa.float64())
    # The categories are encoded first, so that they keep their order.
    categories = column.combine_chunks().dictionary.to_pylist() if pa.types.is_dictionary(field.type) else []
    with explain_errors(f"A corrected label does not fit the type of {edit.column!r}, {field.type}", TypeError):
        labels = pa.array([*categories, *cells], field.type)[len(categories) :]
    field = field.with_nullable(field.nullable or labels.null_count > 0)
    return table.set_column(table.column_names.index(edit.column), field, labels)


def write_parquet(edit: Edit, output: Path) -> None:
    table = pq.read_table(edit.source)
    if edit.is_new_column:
        table = table.append_column(edit.column, pa.nulls(len(table)))
    codec = pq.read_metadata(edit.source).row_group(0).column(0).compression
    pq.write_table(_replace_column(table, edit), output, compression=CODEC_NAMES.get(codec, codec))
