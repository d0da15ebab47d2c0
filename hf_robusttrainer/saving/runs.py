"""Distinguishing a run's checkpoints from those that earlier runs left in its output directory."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from ..files import STATE_FILE
from .directories import WEIGHTS, glob_files, list_checkpoints

EARLIER_RUN_MARKER = "_earlier_run"
# Trainer writes this file last, so its presence means that the checkpoint is complete.
TRAINER_STATE_FILE = "trainer_state.json"


def is_of_earlier_run(checkpoint: Path) -> bool:
    return (checkpoint / EARLIER_RUN_MARKER).exists()


def _set_earlier_run_marker(checkpoint: Path, is_earlier: bool) -> None:
    status = checkpoint.stat()
    if is_earlier:
        (checkpoint / EARLIER_RUN_MARKER).touch()
    else:
        (checkpoint / EARLIER_RUN_MARKER).unlink(missing_ok=True)
    # Trainer rotates checkpoints by the modification times of their directories.
    os.utime(checkpoint, ns=(status.st_atime_ns, status.st_mtime_ns))


def mark_earlier_checkpoints(directory: Path, resumed_checkpoint: str | None) -> None:
    """Mark every checkpoint in `directory` but `resumed_checkpoint` as belonging to an earlier run."""
    if resumed_checkpoint is not None and not Path(resumed_checkpoint).is_dir():
        return
    for checkpoint in list_checkpoints(directory):
        is_resumed = resumed_checkpoint is not None and checkpoint.samefile(resumed_checkpoint)
        # A run that saves nothing may have a read-only directory.
        with suppress(OSError):
            _set_earlier_run_marker(checkpoint, not is_resumed)


def clear_earlier_checkpoint(checkpoint: Path) -> None:
    """Before overwriting an earlier run's checkpoint, delete the files that would make a partial one look complete."""
    if is_of_earlier_run(checkpoint):
        for path in glob_files(checkpoint, TRAINER_STATE_FILE, "rng_state*.pth", EARLIER_RUN_MARKER):
            path.unlink()


def remove_checkpoints(directory: Path, spared: Path) -> None:
    """Delete every checkpoint in `directory` except `spared`."""
    for checkpoint in list_checkpoints(directory):
        has_checkpoint_files = glob_files(checkpoint, TRAINER_STATE_FILE, STATE_FILE, *WEIGHTS)
        if has_checkpoint_files and checkpoint.resolve() != spared.resolve():
            (checkpoint / TRAINER_STATE_FILE).unlink(missing_ok=True)
            shutil.rmtree(checkpoint)
