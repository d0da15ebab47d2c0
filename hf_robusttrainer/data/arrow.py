"""Reading the Arrow columns of a `datasets.Dataset`."""

from collections.abc import Iterator

import datasets
import numpy as np
import pyarrow as pa

LIST_ARRAYS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
# The largest `string`, `binary` or `list` array that 32-bit offsets can address.
MAX_ARRAY_BYTES = 2**31 - 1
MAX_MATERIALIZED_BYTES = 2**30


def _widen_offsets(data_type: pa.DataType) -> pa.DataType:
    """Return the equivalent of `data_type` that has 64-bit offsets at every level."""
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        return pa.large_list(_widen_offsets(data_type.value_type))
    if pa.types.is_struct(data_type):
        return pa.struct([field.with_type(_widen_offsets(field.type)) for field in data_type])
    if pa.types.is_string(data_type):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary(data_type) else data_type


def read_stored_table(dataset: datasets.Dataset, names: list[str]) -> pa.Table:
    """Read columns as they are stored, in the dataset's order, ignoring its format and its transform.

    Args:
        dataset (`datasets.Dataset`): The dataset, which may be shuffled or filtered.
        names (`list[str]`): The columns to read.

    Returns:
        `pyarrow.Table`: The columns. One that could exceed 2 GiB has 64-bit offsets (`large_string`, for example),
        because Arrow concatenates a column's chunks in `take` and `combine_chunks`.
    """
    table = dataset.data.table.select(names)
    # The public `dataset[:]` would slice a shuffled or filtered dataset one row at a time.
    indices = None if dataset._indices is None else dataset._indices.column(0).to_numpy().astype(np.int64)
    max_repetitions = 1 if indices is None else int(np.bincount(indices).max(initial=1))
    for position, column in enumerate(table.columns):
        if column.nbytes * max_repetitions > MAX_ARRAY_BYTES:
            table = table.set_column(position, names[position], column.cast(_widen_offsets(column.type)))
    return table if indices is None else table.take(indices)


def iterate_stored_batches(dataset: datasets.Dataset, names: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `read_stored_table` in batches, without copying more than 1 GiB at once."""
    if dataset.data.table.select(names).nbytes <= MAX_MATERIALIZED_BYTES:
        tables = [read_stored_table(dataset, names)]
    else:
        tables = dataset.select_columns(names).with_format("arrow").iter(batch_size=256)
    for table in tables:
        yield from table.select(names).to_batches(10_000)
