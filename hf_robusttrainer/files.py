"""The names of our files, their format stamp, and atomic writes."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FORMAT_VERSION = 3
# These describe individual examples. Trainer's uploads skip top-level names that begin with an underscore.
STATE_FILE = "_robust_state.safetensors"
REPORT_FILE = "_label_report.parquet"
PAGE_FILE = "_review.html"
SUSPECTS_FILE = "_suspects.csv"
THUMBNAILS_FILE = "_pictures.arrow"
REPORT_FILES = (REPORT_FILE, PAGE_FILE, SUSPECTS_FILE, THUMBNAILS_FILE)
DECISIONS_FILE = "decisions.json"
EXAMPLES_DIRECTORY = "_training_examples"
# Format 1 may have them in this subdirectory.
VERSION_1_DIRECTORY = ".cache/huggingface"


class DiskFullError(OSError):
    """A write failed because the disk or the user's quota is full."""


def _is_disk_full(error: BaseException | None) -> bool:
    """safetensors reports the error code only in its message, and `torch.save` reports only a short write."""
    if error is None:
        return False
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    symptoms = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "file write failed", "unexpected pos")
    return any(symptom in str(error) for symptom in symptoms) or _is_disk_full(error.__context__)


@contextmanager
def explain_full_disk(path: Path) -> Iterator[None]:
    """Replace any library's error for a full disk, raised while writing `path`, with an `OSError` that says so."""
    try:
        yield
    except Exception as error:
        if isinstance(error, DiskFullError) or not _is_disk_full(error):
            raise
        message = f"No space left on the disk for {path}. Free some space, or write to another disk."
        raise DiskFullError(message) from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` if the block ends without an error."""
    partial = path.with_name(f"_{path.name}.{os.getpid()}.partial")
    with explain_full_disk(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def check_format(stamp: Mapping[str, Any], format_name: str, path: Path) -> None:
    """Raise `ValueError` unless `stamp`, read from `path`, is of `format_name` in a version that we can read."""
    if stamp.get("format") != format_name:
        raise ValueError(f"{path} is not a {format_name} file.")
    if stamp["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {stamp['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade hf_robusttrainer."
        )


def create_format_stamp(format_name: str) -> dict[str, Any]:
    return {"format": format_name, "format_version": FORMAT_VERSION}


def find_private_file(directory: Path, name: str) -> Path | None:
    """Return the file `name` in `directory`, or where format 1 put it. An unreadable directory has none."""
    return next(filter(os.path.isfile, (directory / name, directory / VERSION_1_DIRECTORY / name)), None)
