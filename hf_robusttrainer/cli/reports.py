"""The report that `train` and `audit` leave for review."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data.display_texts import format_display_texts
from ..files import PAGE_FILE, SUSPECTS_FILE
from ..review.report import LabelReport
from ..saving.report import archive_reviewed_report
from .spreadsheet import format_cell, write_csv
from .terminal import print_message

# Excel moves what exceeds 32,767 characters into further rows.
MAX_CELL_CHARACTERS = 32_000
POSTERIOR_COLUMNS = ("score", "flagged", "suggested_label", "alternative_label", "expected")


def get_dataset_name(source: str) -> str:
    """Return a file's name without its directory, or the name of a Hub dataset."""
    return Path(source).name if Path(source).exists() else source


def merge_reports(file_report: LabelReport, training_report: LabelReport, is_training_row: np.ndarray) -> LabelReport:
    """Return the audit of the whole file, with the scores from training on the rows that were trained on."""
    table = file_report.label_table.table.copy()
    for name in table.columns.intersection(POSTERIOR_COLUMNS):
        table.loc[is_training_row[table["row"]], name] = training_report.label_table.table[name].to_numpy()
    return replace(
        file_report.with_label_table(replace(file_report.label_table, table=table)), history=training_report.history
    )


@dataclass(frozen=True)
class ReportWriter:
    """Writes a file's report, its page and `_suspects.csv`.

    Args:
        directory (`Path`): The report directory.
        texts (`pandas.DataFrame`): The file's text columns, for the report's rows, under their index in the file.
        settings (`dict`): How the file was read, with its name as `input_file`.
    """

    directory: Path
    texts: pd.DataFrame
    settings: dict[str, Any]

    def write(self, report: LabelReport) -> None:
        archive_reviewed_report(self.directory)
        # With the file's own names for its text columns, decisions also apply to the file as it is.
        replace(
            report,
            rows=report.rows.assign(text=format_display_texts(self.texts)),
            text_columns=list(self.texts.columns),
            dataset_name=get_dataset_name(self.settings["input_file"]),
            settings=self.settings,
        ).save(self.directory)

        suspects = report.suspects()
        suspects.insert(0, "file_row", self.texts.index[suspects.index] + 1)
        label_columns = ["label_name", "suggested_name"] if "label_name" in suspects else ["label", "suggested_label"]
        suspects[label_columns] = suspects[label_columns].map(format_cell)
        if "text" in suspects:
            suspects["text"] = suspects["text"].str.slice(stop=MAX_CELL_CHARACTERS)
        columns = ["file_row", "id", *label_columns, "score", "flagged", "text"]
        write_csv(suspects.filter(columns), self.directory / SUSPECTS_FILE)

        directory = shlex.quote(str(self.directory))
        # The overlap with `--eval_file` is printed with the scores.
        print_message(f"\n{replace(report, evaluation_overlap=[])}")
        print_message(f"To check the labels, run: robusttrainer review {directory}")
        print_message(f"The same page works offline as {self.directory / PAGE_FILE}")
        print_message(f"To have a language model label some rows, run: robusttrainer annotate {directory} --model NAME")
