"""The Parquet file of a report: one line per row, and a JSON header in the schema's metadata."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from ..detection import DetectorOutputs
from ..detection.sources import SourceAnnotations
from ..files import atomic_path, check_format, create_format_stamp
from .report_data import ReportData

FORMAT_NAME = "robusttrainer-report"
HEADER_KEY = b"robusttrainer"
HEADER_FIELDS = (
    "class_names",
    "history",
    "identity_columns",
    "text_columns",
    "evaluation_overlap",
    "unlisted",
    "dataset_name",
    "task",
    "settings",
    "earlier_annotations",
)
# The column prefixes of the detector outputs, the label positions and the source annotations.
DETECTOR_PREFIX, POSITION_PREFIX, SOURCE_PREFIX = "basis_", "slot_", "source_"
STORED_NAMES = {"error_probability": "doubt", "alternative_fraction": "share"}
SOURCE_FIELDS = ("indices", "source_ids", "labels")


def _flatten(column: pa.ChunkedArray) -> pa.Array:
    values = column.combine_chunks()
    return values.flatten() if pa.types.is_large_list(values.type) else values


def _append_detector_outputs(table: pa.Table, outputs: DetectorOutputs, bounds: np.ndarray) -> pa.Table:
    """Store each tensor as fixed-size binary values, which are written much faster than lists."""
    for output in fields(outputs):
        values = getattr(outputs, output.name).contiguous().numpy()
        cell_type = pa.binary(values[0].nbytes)
        cells = pa.FixedSizeBinaryArray.from_buffers(cell_type, len(values), [None, pa.py_buffer(values)])
        if len(cells) != len(table):
            cells = pa.LargeListArray.from_arrays(bounds, cells)
        metadata = {"dtype": values.dtype.str, "is_table": "1" if values.ndim > 1 else ""}
        name = DETECTOR_PREFIX + STORED_NAMES.get(output.name, output.name)
        table = table.append_column(pa.field(name, cells.type, metadata=metadata), cells)
    return table


def _read_detector_outputs(table: pa.Table) -> DetectorOutputs:
    tensors = {}
    for output in fields(DetectorOutputs):
        name = DETECTOR_PREFIX + STORED_NAMES.get(output.name, output.name)
        cells, metadata = _flatten(table[name]), table.field(name).metadata
        values = np.frombuffer(cells.buffers()[1], np.uint8, len(cells) * cells.type.byte_width)
        values = values.view(metadata[b"dtype"].decode())
        tensors[output.name] = torch.tensor(values.reshape(len(cells), -1) if metadata[b"is_table"] else values)
    return DetectorOutputs(**tensors)


def _append_source_annotations(table: pa.Table, sources: SourceAnnotations, bounds: np.ndarray) -> pa.Table:
    order = sources.indices.argsort(stable=True)
    offsets = np.searchsorted(sources.indices[order].numpy(), bounds)
    for name in SOURCE_FIELDS:
        values = pa.array(getattr(sources, name)[order].numpy())
        table = table.append_column(SOURCE_PREFIX + name, pa.LargeListArray.from_arrays(offsets, values))
    return table


def write_report_file(report: ReportData, path: Path) -> None:
    """Write `report` to `path` atomically."""
    header = create_format_stamp(FORMAT_NAME) | {name: getattr(report, name) for name in HEADER_FIELDS}
    table, bounds = pa.Table.from_pandas(report.rows, preserve_index=False), report.label_table.bounds
    if report.position_table is not None:
        positions = pa.Table.from_pandas(report.position_table, preserve_index=False)
        for name in positions.column_names:
            lists = pa.LargeListArray.from_arrays(bounds, positions[name].combine_chunks())
            table = table.append_column(POSITION_PREFIX + name, lists)
    if report.detector_outputs is not None:
        table = _append_detector_outputs(table, report.detector_outputs, bounds)
    if report.source_annotations is not None:
        header["source_names"] = report.source_annotations.names
        table = _append_source_annotations(table, report.source_annotations, bounds)
    with atomic_path(path) as partial:
        pq.write_table(
            table.replace_schema_metadata({HEADER_KEY: json.dumps(header)}), partial, write_page_checksum=True
        )


def _read_fields(table: pa.Table, header: dict[str, Any]) -> dict[str, Any]:
    def get_column_names(prefix: str | tuple[str, ...]) -> list[str]:
        return [name for name in table.column_names if name.startswith(prefix)]

    values = {name: header[name] for name in HEADER_FIELDS if name in header}
    rows = table.drop_columns(get_column_names((DETECTOR_PREFIX, POSITION_PREFIX, SOURCE_PREFIX))).to_pandas()
    # Format 1 has no sampling probabilities.
    values["rows"] = rows.assign(check_chance=rows.get("check_chance", np.float32(0)))
    if names := get_column_names(POSITION_PREFIX):
        columns = {name.removeprefix(POSITION_PREFIX): _flatten(table[name]) for name in names}
        values["position_table"] = pa.table(columns).to_pandas()
    if get_column_names(DETECTOR_PREFIX):
        values["detector_outputs"] = _read_detector_outputs(table)
    if "source_names" in header:
        tensors = {name: torch.tensor(_flatten(table[SOURCE_PREFIX + name]).to_numpy()) for name in SOURCE_FIELDS}
        values["source_annotations"] = SourceAnnotations(tuple(header["source_names"]), **tensors)
    return values


def read_report_file(path: Path) -> dict[str, Any]:
    """Return the constructor arguments of the report in `path`. A damaged file raises a `ValueError`."""
    message = f"{path} is damaged and cannot be read. Copy it again, or make a new report"
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read()
        header = json.loads((table.schema.metadata or {}).get(HEADER_KEY, "{}"))
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise ValueError(f"{message} ({error}).") from error
    check_format(header, FORMAT_NAME, path)
    try:
        return _read_fields(table, header)
    except (pa.ArrowException, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{message} ({error!r}).") from error
