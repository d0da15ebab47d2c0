"""Recognizing a model's directory, and locating its report directory."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from ..files import REPORT_FILE, STATE_FILE, find_private_file

FULL_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
WEIGHTS = (*FULL_WEIGHTS, *ADAPTER_WEIGHTS, "pytorch_model.bin", "pytorch_model.bin.index.json")


def glob_files(directory: Path, *patterns: str) -> list[Path]:
    """Return the files in `directory` that match any of the glob `patterns`."""
    return [path for pattern in patterns for path in directory.glob(pattern) if path.is_file()]


def is_checkpoint(directory: Path) -> bool:
    prefix, _, step = directory.name.partition("-")
    return prefix == "checkpoint" and step.isdigit()


def list_checkpoints(directory: Path) -> list[Path]:
    return [path for path in directory.glob("checkpoint-*") if path.is_dir() and is_checkpoint(path)]


def contains_model(directory: Path) -> bool:
    """Whether `directory`, or a checkpoint in it, contains weights."""
    return any(glob_files(candidate, *WEIGHTS) for candidate in (directory, *list_checkpoints(directory)))


def find_model_directory(directory: Path) -> Path | None:
    """Return the outermost model directory that is or contains `directory`, ignoring those above the working one."""
    directory = directory.resolve()
    # A model saved in the home directory has its report here.
    if directory.is_relative_to(get_user_directory()):
        return None
    ancestors = [parent for parent in reversed(directory.parents) if parent not in Path.cwd().parents]
    return next(filter(contains_model, [*ancestors, directory]), None)


def get_user_directory() -> Path:
    """Return `$HF_HOME/robusttrainer`, for private files that cannot be stored beside a model."""
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    return Path(os.environ.get("HF_HOME", default), "robusttrainer").expanduser().resolve()


def check_writable(directory: Path, option: str) -> None:
    """Raise `OSError` before any work is done if `directory` cannot be written. `option` is the setting to change."""
    try:
        existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        # Not `tempfile`, which on Windows retries 2**31 times in a directory that denies access (cpython#66305).
        probe = existing / f"_{uuid.uuid4().hex}.partial"
        with probe.open("xb", buffering=0) as file:
            try:
                file.write(b"\0")
            finally:
                file.close()
                probe.unlink()
    except OSError as error:
        raise OSError(f"Cannot write to {directory} ({error.strerror}). Name another {option}.") from error


def _is_writable(directory: Path) -> bool:
    try:
        check_writable(directory, "directory")
    except OSError:
        return False
    return True


def _list_report_locations(model_directory: Path) -> list[Path]:
    """The sibling of `model_directory`, unless it is a file system's root, and then the fallback."""
    resolved = model_directory.resolve()
    path_hash = hashlib.sha256(os.fsencode(resolved)).hexdigest()[:12]
    fallback = get_user_directory() / "reports" / f"{resolved.name}-{path_hash}"
    named = resolved if model_directory.name in ("", "..") else model_directory
    return [named.with_name(f"{named.name}-report"), fallback] if named.name else [fallback]


def get_report_directory(model_directory: Path) -> Path:
    """Return the directory to write a model's report to.

    Args:
        model_directory (`Path`): The model's directory, which need not exist yet.

    Returns:
        `Path`: `model-report` for `model`, or a directory in `get_user_directory()` if that cannot be written.
        For `model/final`, where `model` is a model's directory too, it is `model-report/final`.
    """
    resolved = model_directory.resolve()
    outermost = find_model_directory(resolved) or resolved
    locations = _list_report_locations(model_directory if outermost == resolved else outermost)
    return next(filter(_is_writable, locations), locations[0]) / resolved.relative_to(outermost)


def iterate_report_directories(model_directory: Path) -> Iterator[Path]:
    """Yield each directory that `get_report_directory` may have returned when the model was saved."""
    resolved = model_directory.resolve()
    yield from _list_report_locations(model_directory)
    yield from _list_report_locations(resolved)
    for ancestor in resolved.parents:
        relative = resolved.relative_to(ancestor)
        for location in _list_report_locations(ancestor):
            yield location / relative
            # The report was moved when the ancestor became a model's directory.
            yield location / f"{relative}-report"
    if is_checkpoint(resolved):
        yield from iterate_report_directories(resolved.parent)


def find_report_file(path: Path) -> Path | None:
    """Locate a saved report.

    Args:
        path (`Path`): A report's file or directory, or the directory of a model or a checkpoint.

    Returns:
        `Path` or `None`: The report in `path`, where formats 1 and 2 kept a model's, or else the newest beside it.
    """
    if path.is_file():
        return path
    beside = (find_private_file(directory, REPORT_FILE) for directory in iterate_report_directories(path))
    return find_private_file(path, REPORT_FILE) or max(filter(None, beside), key=os.path.getmtime, default=None)


def find_state_file(checkpoint: Path) -> Path | None:
    """Locate our part of `checkpoint`. That of formats 1 and 2 is not encrypted, so it may have been moved out."""
    beside = iterate_report_directories(checkpoint) if is_checkpoint(checkpoint) else ()
    return next(filter(None, (find_private_file(directory, STATE_FILE) for directory in (checkpoint, *beside))), None)
