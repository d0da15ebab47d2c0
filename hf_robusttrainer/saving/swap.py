"""Atomically replacing several files of a directory.

The directory itself cannot be renamed: it also holds the user's files, and may be a mount point or the working
directory. So each file temporarily becomes a symlink through `_saving/current`, and that one symlink is then switched
from the old files to the new ones.
"""

import os
import shutil
from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path

from .directories import WEIGHTS
from .lock import hold_lock_file

# Trainer's uploads skip names that begin with an underscore.
OLD, NEW, CURRENT = (Path("_saving", name) for name in ("old", "new", "current"))
LOCK_FILE = "_saving.lock"


def _list_files(directory: Path) -> set[Path]:
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file()}


def _get_link_target(name: Path) -> Path:
    """The path of `name` through `CURRENT`, relative to the directory of `name`."""
    to_top_level = [".." for _ in name.parent.parts]
    return Path(*to_top_level, CURRENT, name)


def _replace_with_symlink(directory: Path, name: Path, target: Path | str) -> None:
    link = directory / CURRENT.with_name("link")
    link.symlink_to(target)
    link.replace(directory / name)


def _resolve_symlinks(directory: Path) -> None:
    """Replace our symlinks by the files that they point to, and delete `_saving`."""
    for name in _list_files(directory / OLD) | _list_files(directory / NEW):
        path, target = directory / name, directory / CURRENT / name
        if path.is_symlink() and path.readlink() == _get_link_target(name):
            if target.is_file():
                target.replace(path)
            else:
                path.unlink()
    shutil.rmtree(directory / CURRENT.parent, ignore_errors=True)


def _link_old_files(directory: Path, names: Set[Path]) -> bool:
    """Hard-link `names` into `OLD` and point `CURRENT` at it. Returns whether the file system supports that."""
    try:
        for name in names:
            (directory / OLD / name).parent.mkdir(parents=True, exist_ok=True)
            if (directory / name).is_file():
                os.link((directory / name).resolve(), directory / OLD / name)
        _replace_with_symlink(directory, CURRENT, OLD.name)
    except OSError:
        return False
    return os.name == "posix"


def _replace_sequentially(directory: Path, new: Set[Path], obsolete: Set[Path]) -> None:
    """Delete the old weights first and move the new ones last, so that a mixture of two models never loads."""
    weights = {name for name in new | obsolete if any(map(name.match, WEIGHTS))}
    for name in [*weights, *obsolete]:
        (directory / name).unlink(missing_ok=True)
    for name in sorted(new, key=lambda name: name in weights):
        (directory / NEW / name).replace(directory / name)


def get_destination_directory(directory: Path) -> Path:
    """Return the directory that the files in `directory` end up in: itself, unless it is a staging directory."""
    return directory.parents[len(NEW.parts) - 1] if directory.match(str(NEW)) else directory


@contextmanager
def create_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty directory for the new files. They are discarded unless the block calls `swap_staged_files`."""
    with hold_lock_file(directory / LOCK_FILE, should_wait=True):
        _resolve_symlinks(directory)
        (directory / NEW).mkdir(parents=True)
        try:
            yield directory / NEW
        finally:
            _resolve_symlinks(directory)


def swap_staged_files(directory: Path, obsolete: Set[Path]) -> None:
    """Atomically move the staged files into `directory` and delete the `obsolete` relative paths."""
    new = _list_files(directory / NEW)
    for name in new:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
    if not _link_old_files(directory, new | obsolete):
        _replace_sequentially(directory, new, obsolete)
        return
    for name in new | obsolete:
        _replace_with_symlink(directory, name, _get_link_target(name))
    _replace_with_symlink(directory, CURRENT, NEW.name)
