"""The file of a report's thumbnails, with one for each row."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ..errors import explain_errors
from ..files import THUMBNAILS_FILE, atomic_path, check_format, create_format_stamp

# From row indices to PNG or JPEG files. An image that cannot be read is `None`.
ThumbnailLoader = Callable[[list[int]], list[bytes | None]]

FORMAT_NAME = "robusttrainer-pictures"
BATCH_SIZE = 256


@dataclass(frozen=True)
class _StoredThumbnails:
    column: pa.ChunkedArray

    def __call__(self, rows: list[int]) -> list[bytes | None]:
        return [self.column[row].as_py() for row in rows]


def read_thumbnails(directory: Path, row_count: int) -> ThumbnailLoader | None:
    """Return the stored thumbnails, if any. The file is memory-mapped, so only those that are shown are read."""
    path = directory / THUMBNAILS_FILE
    if not path.is_file():
        return None
    with explain_errors(f"{path} is damaged. Delete it, or save the report again", pa.ArrowException):
        table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    stamp = table.schema.metadata
    check_format(
        {"format": stamp[b"format"].decode(), "format_version": int(stamp[b"format_version"])}, FORMAT_NAME, path
    )
    if len(table) != row_count:
        raise ValueError(f"{path} has the thumbnails of another report. Delete it, or save the report again.")
    return _StoredThumbnails(table.column(0))


def write_thumbnails(thumbnails: ThumbnailLoader | None, row_count: int, directory: Path) -> None:
    if thumbnails is None:
        # An earlier report's thumbnails would be shown beside the wrong rows.
        (directory / THUMBNAILS_FILE).unlink(missing_ok=True)
        return
    schema = pa.schema(
        {"picture": pa.binary()}, {key: str(value) for key, value in create_format_stamp(FORMAT_NAME).items()}
    )
    with atomic_path(directory / THUMBNAILS_FILE) as partial, pa.ipc.new_file(str(partial), schema) as file:
        for start in range(0, row_count, BATCH_SIZE):
            file.write_batch(pa.record_batch([thumbnails([*range(start, min(row_count, start + BATCH_SIZE))])], schema))
