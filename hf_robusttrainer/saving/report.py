"""Writing to a report directory without endangering the model or a reviewer's work."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..files import DECISIONS_FILE, REPORT_FILE, REPORT_FILES, atomic_path
from .directories import glob_files

logger = logging.getLogger(f"transformers.{__name__}")

ARCHIVE_DIRECTORY = "previous"


@contextmanager
def log_report_errors() -> Iterator[None]:
    """Log any error in the block and continue, so that a failure of the report never prevents saving the model."""
    try:
        yield
    except Exception as error:
        logger.error(f"The label report failed ({type(error).__name__}: {error}). The model is not affected.")
        logger.info("The traceback of the report's failure:", exc_info=True)


def get_archive_directory(report_directory: Path, files: list[Path]) -> Path:
    """Return the subdirectory of `report_directory` that keeps `files`, named after their last modification."""
    nanoseconds = max(path.stat().st_mtime_ns for path in files)
    seconds, fraction = divmod(nanoseconds, 10**9)
    timestamp = time.strftime("%Y-%m-%d-%H%M%S", time.gmtime(seconds))
    return report_directory / ARCHIVE_DIRECTORY / f"{timestamp}-{fraction:09d}"


def copy_files(files: list[Path], directory: Path) -> None:
    """Copy each of `files` atomically into `directory`, unless it has a file of that name."""
    for path in files:
        if not (directory / path.name).exists():
            with atomic_path(directory / path.name) as partial:
                shutil.copy2(path, partial)


def archive_reviewed_report(report_directory: Path) -> None:
    """Keep a copy of a report and of its decisions, if it has any. Call this before replacing the report.

    The decisions file also stays where it is, since the next training run may read it there.
    """
    decisions = report_directory / DECISIONS_FILE
    if not decisions.is_file() or not (report_directory / REPORT_FILE).is_file():
        return
    archive = get_archive_directory(report_directory, [decisions])
    # The decisions are copied last, so their presence means that the archive is complete.
    if not (archive / DECISIONS_FILE).exists():
        copy_files(glob_files(report_directory, *REPORT_FILES, DECISIONS_FILE), archive)
        logger.warning(f"The report that {decisions} was made from has been archived in {archive}.")
