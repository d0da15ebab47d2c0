"""Moving per-example files out of a model's directory: those of formats 1 and 2, and reports saved before the model."""

import filecmp
import logging
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from ..files import (
    DECISIONS_FILE,
    EXAMPLES_DIRECTORY,
    REPORT_FILE,
    REPORT_FILES,
    STATE_FILE,
    VERSION_1_DIRECTORY,
    find_private_file,
)
from .directories import get_report_directory, get_user_directory, glob_files, list_checkpoints
from .report import copy_files, get_archive_directory
from .state_file import is_encrypted

logger = logging.getLogger(f"transformers.{__name__}")


def _find_private_files(directory: Path, *subdirectory_patterns: str) -> list[Path]:
    names = (*REPORT_FILES, f"{EXAMPLES_DIRECTORY}/*.parquet")
    return glob_files(directory, *(f"{pattern}/{name}" for pattern in subdirectory_patterns for name in names))


def _move_files(files: list[Path], target: Path, must_archive: bool) -> Path:
    """Move `files` into `target`, or into its archive, without overwriting anything. Returns their new directory."""
    has_report = (target / REPORT_FILE).exists()
    has_conflict = any((target / path.name).exists() for path in files)
    destination = get_archive_directory(target, files) if must_archive or has_conflict else target
    copy_files(files, destination)
    if must_archive and not has_report and not has_conflict:
        # `LabelReport.load(model_directory)` finds this copy until a new report replaces it.
        copy_files(files, target)
    for path in files:
        # The user's script may read the decisions from the working directory.
        is_in_use = path == Path.cwd() / DECISIONS_FILE
        if not is_in_use and filecmp.cmp(path, destination / path.name, shallow=False):
            path.unlink()
    return destination


def move_private_files(directory: Path) -> None:
    """Move every report in the model directory `directory`, with its decisions, to the model's report directory."""
    resolved = directory.resolve()
    # The subdirectories of a working directory are other work, and no part of the model.
    patterns = [".", VERSION_1_DIRECTORY] if Path.cwd().is_relative_to(resolved) else ["**"]
    found = sorted(_find_private_files(resolved, *patterns), key=lambda path: path.parent)
    for source, files in groupby(found, lambda path: path.parent):
        if source.is_relative_to(get_user_directory()):
            continue
        relative = source.relative_to(resolved)
        relative = relative.parent.parent if relative.match(VERSION_1_DIRECTORY) else relative
        try:
            # The report of the model being saved will replace the one at the top level.
            destination = _move_files(
                [*files, *glob_files(source, DECISIONS_FILE)],
                get_report_directory(directory) / relative,
                must_archive=relative == Path(),
            )
        except OSError as error:
            logger.error(f"{source} holds training data that could not be moved ({error}). Move it before sharing.")
            continue
        logger.warning(f"A model's directory holds no training data, so the report in {source} moved to {destination}.")
        with suppress(OSError):
            if source != resolved:
                source.rmdir()


def move_unencrypted_states(directory: Path) -> None:
    """Move the state files of format 1 and 2 checkpoints in `directory` to where `find_state_file` finds them."""
    for checkpoint in list_checkpoints(directory):
        path = find_private_file(checkpoint, STATE_FILE)
        try:
            if path and not is_encrypted(path):
                _move_files([path], get_report_directory(directory) / checkpoint.name, must_archive=False)
        except (OSError, ValueError) as error:
            logger.error(f"{path} may hold training data and could not be moved ({error}). Delete it before sharing.")


def check_pushable(directory: Path) -> None:
    """Raise `ValueError` if a push of `directory` would upload a report. Trainer uploads subdirectories whole."""
    move_private_files(directory)
    for path in _find_private_files(directory, "*/**"):
        # The Hub client never uploads `.cache/huggingface`.
        if f"{VERSION_1_DIRECTORY}/" not in path.relative_to(directory).as_posix():
            raise ValueError(f"A push would upload the training text in {path}. Give the model its own output_dir.")
