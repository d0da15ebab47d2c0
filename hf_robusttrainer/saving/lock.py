"""An exclusive lock on an output directory, so that two training runs cannot overwrite each other's files."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

LOCK_FILE = "_training.lock"
# The process id and the thread id that hold each directory's lock.
_owners: dict[Path, tuple[int, int]] = {}


@contextmanager
def hold_lock_file(path: Path, should_wait: bool) -> Iterator[None]:
    """Lock `path` for the block, then delete it. Without `should_wait`, raise `filelock.Timeout` if it is locked."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path, timeout=-1 if should_wait else 0):
        try:
            yield
        finally:
            # Windows cannot delete an open file, and there `FileLock` deletes it on release.
            with suppress(OSError):
                path.unlink()


@contextmanager
def lock_output_directory(directory: Path, option: str = "output_dir") -> Iterator[None]:
    """Create `directory` and lock it for the block. The operating system releases the lock if the process dies.

    The lock is reentrant within a thread, so a command can hold it around `RobustTrainer.train`. In a distributed
    run, only the main process may take it.

    Args:
        directory (`Path`): The output directory.
        option (`str`): The setting that the error message tells the user to change.

    Raises:
        `OSError`: If another process or thread holds the lock.

    Example:

    ```python
    with lock_output_directory(Path("model"), "--output_dir"):
        trainer.train()
        trainer.save_model()
    ```
    """
    resolved, owner = directory.resolve(), (os.getpid(), threading.get_ident())
    if _owners.get(resolved) == owner:
        yield
        return
    with ExitStack() as stack:
        try:
            stack.enter_context(hold_lock_file(resolved / LOCK_FILE, should_wait=False))
        except Timeout:
            message = f"Another run is writing to {directory}. Wait for it to end, or name another {option}."
            raise OSError(message) from None
        _owners[resolved] = owner
        stack.callback(_owners.pop, resolved)
        yield
