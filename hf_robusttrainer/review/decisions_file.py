"""`DecisionsFile`: a report's decisions file, to which several threads and processes can add without loss."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from threading import RLock

from filelock import FileLock

from ..annotations.decisions import Decisions, read_decisions_content, write_decisions_content
from ..annotations.entries import Entry
from ..annotations.store import AnnotationStore
from .report_data import ReportData

logger = logging.getLogger(f"transformers.{__name__}")

# A file with this key set to the hash of its path was written under the lock, so it has every writer's annotations.
PATH_HASH_KEY = "path_hash"


def _get_signature(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class DecisionsFile:
    """Keeps an `AnnotationStore` and the file at `path` in step.

    Each edit is a read-modify-write under a file lock. If something else replaces the file meanwhile, its decisions
    are merged with the current ones. If they cannot be, the file is renamed and `notice` says so.

    Args:
        report (`ReportData`): The report whose rows are annotated.
        path (`Path`): The file, which need not exist. One that was made for other data raises a `ValueError`.

    Example:

    ```python
    >>> file = DecisionsFile(report, Path("audit/decisions.json"))
    >>> with file.edit() as store:
    ...     store.add_annotation(3, "bug", source="ann")
    ```
    """

    def __init__(self, report: ReportData, path: str | os.PathLike[str]) -> None:
        self.path, self.notice = Path(path), ""
        self._annotations = report.annotations
        self._path_hash = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:16]
        self._thread_lock = RLock()
        self._file_lock = FileLock(self.path.with_name(f"_{self.path.name}.lock"))
        self._store = self._annotations.create_store()
        # The entries of rows that this report lacks. They may still apply to the user's data.
        self._unmatched_entries: list[Entry] = []
        self._signature = _get_signature(self.path)
        if self._signature is not None:
            try:
                self._load_file()
            except ValueError as error:
                raise ValueError(f"{error} New decisions are saved there, so move that file away.") from error

    def _load_file(self) -> bool:
        """Return whether the file was written under the lock. If not, it may lack some of the annotations."""
        content = read_decisions_content(self.path)
        decisions = Decisions.from_dict(content, str(self.path))
        is_complete = content.get(PATH_HASH_KEY) == self._path_hash
        store = self._annotations.create_store() if is_complete else self._store.copy()
        unmatched_entries = self._annotations.merge_decisions(store, decisions)
        self._store = store
        self._unmatched_entries = unmatched_entries if is_complete else self._unmatched_entries + unmatched_entries
        return is_complete

    def _rename_foreign_file(self) -> None:
        paths = (self.path.with_stem(f"{self.path.stem}-{number}") for number in count(2))
        new_path = self.path.rename(next(path for path in paths if not os.path.lexists(path)))
        self.notice = f"Something else wrote {self.path}, and it does not fit this report. That file is now {new_path}."
        logger.warning(self.notice)

    def _refresh(self) -> None:
        """Load what another process has written. The caller holds both locks."""
        signature = _get_signature(self.path)
        if signature in (None, self._signature):
            return
        try:
            is_complete = self._load_file()
        except ValueError:
            self._rename_foreign_file()
            is_complete = False
        if is_complete:
            self._signature = signature
        else:
            self._write(self._store, self._unmatched_entries)

    def _write(self, store: AnnotationStore, unmatched_entries: list[Entry]) -> None:
        content = self._annotations.to_decisions(store, unmatched_entries).to_dict()
        write_decisions_content(content | {PATH_HASH_KEY: self._path_hash}, self.path)
        self._store, self._unmatched_entries, self._signature = store, unmatched_entries, _get_signature(self.path)

    def read(self) -> AnnotationStore:
        """Return the current annotations, which must not be changed. Each change makes a new store object."""
        with self._thread_lock:
            if _get_signature(self.path) not in (None, self._signature):
                with self._file_lock:
                    self._refresh()
            return self._store

    @contextmanager
    def edit(self) -> Iterator[AnnotationStore]:
        """Yield the current annotations, and write them when the block ends. After an error, nothing has changed."""
        with self._thread_lock, self._file_lock:
            self._refresh()
            store = self._store.copy()
            yield store
            self._write(store, self._unmatched_entries)

    def merge(self, *paths: str | os.PathLike[str]) -> None:
        """Add the decisions in other files, oldest first. If one does not fit the report, nothing changes."""
        with self._thread_lock, self._file_lock:
            self._refresh()
            store, unmatched_entries = self._store.copy(), list(self._unmatched_entries)
            for path in paths:
                unmatched_entries += self._annotations.merge_decisions(store, Decisions.load(path))
            self._write(store, unmatched_entries)

    def get_decisions(self) -> Decisions:
        """Return the current decisions for the report's rows."""
        return replace(self._annotations.to_decisions(self.read()), source=str(self.path))
