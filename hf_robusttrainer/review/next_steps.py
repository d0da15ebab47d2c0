"""The commands that the page's Finish dialog shows."""

import os
import shlex
from itertools import count
from pathlib import Path

from ..data.tables import FILE_SUFFIXES
from .report_data import ReportData

TRAIN_PURPOSE = "Train on the corrected labels."
APPLY_PURPOSE = "Write a copy of the data file with only the labels changed."
MISSING_SETTINGS_NOTE = (
    "This report does not record how its file was read. Add the flags of your audit to each command."
)
SCRIPT_NOTE = (
    "This report came from a training script, which takes the decisions file in its next run. "
    "If the rows are in a file, robusttrainer apply writes a copy with the corrected labels."
)


def _is_table_file(name: str) -> bool:
    return Path(name).suffix.lower() in FILE_SUFFIXES


def _find_unused_name(stem: str, ending: str = "") -> str:
    """Return `stem + ending`, numbered if that exists in the working directory, since commands refuse to overwrite."""
    names = (f"{stem}{ending}" if number == 1 else f"{stem}-{number}{ending}" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _format_path(path: str) -> str:
    """A leading hyphen would be parsed as a flag."""
    return f"./{path}" if path.startswith("-") else path


def build_next_steps(report: ReportData, decisions_path: str) -> list[dict[str, str]]:
    """Return each step's `purpose` and its `command`, which may be empty.

    The commands need no flag for columns or classes, because the decisions file holds the report's settings.
    """
    input_file = report.settings.get("input_file")
    steps = []
    if not input_file:
        if not _is_table_file(report.dataset_name):
            return [{"purpose": SCRIPT_NOTE, "command": ""}]
        input_file = report.dataset_name
        steps.append({"purpose": MISSING_SETTINGS_NOTE, "command": ""})
    inputs = [_format_path(input_file), "--decisions", _format_path(decisions_path)]
    train_command = ["robusttrainer", "train", *inputs, "--output_dir", _find_unused_name("model")]
    steps.append({"purpose": TRAIN_PURPOSE, "command": shlex.join(train_command)})
    if _is_table_file(input_file):
        output = _find_unused_name("corrected", f"-{Path(input_file).name}")
        apply_command = ["robusttrainer", "apply", *inputs, "--output", output]
        steps.append({"purpose": APPLY_PURPOSE, "command": shlex.join(apply_command)})
    return steps
