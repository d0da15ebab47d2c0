"""Which rows a saved model has been trained on."""

from pathlib import Path

import numpy as np
import pandas as pd

from ..detection.duplicates import has_text_duplicate
from ..files import REPORT_FILE, find_private_file
from ..review.report import LabelReport
from ..saving.directories import get_report_directory
from ..saving.provenance import find_seen_examples
from ..saving.report import log_report_errors


def find_seen_rows(model_name: str, texts: pd.Series) -> np.ndarray | None:
    """Return a mask of the `texts` that the model was trained on, or `None` if that is unknown.

    Near duplicates count too if the report beside the model can be read, since only that has the training texts.
    """
    is_seen = find_seen_examples(model_name, texts.tolist())
    report_directory = get_report_directory(Path(model_name))
    if is_seen is None or not find_private_file(report_directory, REPORT_FILE):
        return is_seen
    with log_report_errors():
        report_rows = LabelReport.load(report_directory).rows
        if "text" in report_rows:
            # The command's report also covers the held-out rows.
            is_trained_on = find_seen_examples(model_name, report_rows["text"].tolist())
            is_seen = is_seen | has_text_duplicate(texts, report_rows["text"][is_trained_on])
    return is_seen
