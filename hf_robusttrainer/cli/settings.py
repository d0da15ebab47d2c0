"""The flags that say how a file is read. They are stored with a report and its decisions, so none is typed twice."""

import shlex
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..annotations.decisions import Decisions

READING_FLAGS = (
    "task",
    "text_columns",
    "label_column",
    "classes",
    "source_columns",
    "annotator_column",
    "verified_column",
)
# These hold only for the file that was audited, and not for a later export.
FILE_FLAGS = ("encoding", "split")


def collect_settings(flags: Namespace, **detected: Any) -> dict[str, Any]:
    """Return the settings for a report: `flags`, and the values that were `detected` in the file."""
    given = {name: getattr(flags, name) for name in (*READING_FLAGS, *FILE_FLAGS)}
    if Path(flags.rows).is_file():
        given["split"] = None
    return {"input_file": flags.rows} | given | detected


def restore_settings(flags: Namespace, decisions: Sequence[Decisions]) -> str | None:
    """Set each flag that was not given to its value in the newest of `decisions` that has settings.

    Returns:
        `str` or `None`: A sentence that names the restored flags, if there are any.
    """
    newest = next((item for item in reversed(decisions) if item.settings), None)
    if newest is None:
        return None
    is_same_file = Path(newest.settings.get("input_file", "")).name == Path(flags.rows).name
    restored = []
    for name in READING_FLAGS + FILE_FLAGS if is_same_file else READING_FLAGS:
        value = newest.settings.get(name)
        if value and not getattr(flags, name):
            setattr(flags, name, value)
            restored += [f"--{name}", *(value if isinstance(value, list) else [value])]
    return f"Using the settings in {newest.source}: {shlex.join(restored)}" if restored else None
