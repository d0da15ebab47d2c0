"""`LabelReport`: the label quality of each row of a dataset, with its summaries, its review and its files."""

import logging
import os
from dataclasses import replace
from html import escape
from pathlib import Path

import pandas as pd

from ..annotations.decisions import Decisions
from ..files import PAGE_FILE, REPORT_FILE, atomic_path
from ..saving.directories import find_model_directory, find_report_file, get_report_directory
from .annotate import Annotator, annotate_report
from .data_issues import mark_conflicting_duplicates
from .offline import render_page
from .report_data import ReportData
from .storage import read_report_file, write_report_file
from .thumbnails import read_thumbnails, write_thumbnails

logger = logging.getLogger(f"transformers.{__name__}")

MAX_SHOWN_ROWS = 10


class LabelReport(ReportData):
    """Which labels of a dataset are likely to be wrong. Get one from `trainer.audit()` or `trainer.label_report()`.

    Example:

    ```python
    >>> report = trainer.audit()
    >>> report.suspects(20)
    >>> report = report.update(report.decide({3: "bug"}, source="ann"))
    >>> report.save("audit")
    ```
    """

    def _get_most_flagged_classes(self) -> pd.DataFrame:
        return self.classes().dropna(axis=1, how="all").nlargest(MAX_SHOWN_ROWS, "flagged").sort_index().round(3)

    def _describe(self) -> str:
        return "\n".join(filter(None, [self.headline(), str(self.progress()), self.faults(), self.describe_sources()]))

    def __repr__(self) -> str:
        lines = [self._describe(), self._get_most_flagged_classes().to_string(index=False)]
        if len(self.class_names) > MAX_SHOWN_ROWS:
            lines.append(f"... and {len(self.class_names) - MAX_SHOWN_ROWS:,} more classes")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        tables = (self._get_most_flagged_classes(), self.suspects(MAX_SHOWN_ROWS))
        with pd.option_context("display.max_colwidth", 200):
            html = "".join(table.to_html(index=False, escape=True) for table in tables)
        text = escape(self._describe()).replace("\n", "<br>")
        # The classes keep a notebook's MathJax from typesetting text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{text}</p>{html}</div>'

    def annotate(
        self,
        annotator: Annotator,
        max_rows: int = 500,
        source: str | None = None,
        *,
        decisions_path: str | os.PathLike[str] | None = None,
        early_stopping: bool = True,
    ) -> Decisions:
        """Have a language model or a function label the most informative rows, and log a summary.

        The answers are one more fallible label source. They never count as verified.

        Args:
            annotator (`LLMAnnotator` or `Callable`): A function takes a list of texts and returns, for each, a class
                name or id (a list of them for multi-label), or `None` to abstain.
            max_rows (`int`): The maximum number of rows for this source, including those that it has already labelled.
            source (`str`, *optional*): The name to record the answers under. By default the model's or function's.
            decisions_path (`str`, *optional*): A decisions file to resume from, and to add to after each round.
            early_stopping (`bool`): Whether to stop when further answers are unlikely to improve the labels.

        Returns:
            `Decisions`: The answers, with all earlier decisions.

        Example:

        ```python
        >>> decisions = report.annotate(LLMAnnotator("qwen3:8b", base_url="http://localhost:11434/v1"))
        >>> dataset = apply_decisions(dataset, decisions)
        ```
        """
        return annotate_report(self, annotator, max_rows, source, decisions_path, early_stopping)

    def to_html(self) -> str:
        """Render the offline review page.

        Returns:
            `str`: One self-contained HTML document, which holds the rows' text.

        Example:

        ```python
        >>> Path("review.html").write_text(report.to_html(), encoding="utf-8")
        ```
        """
        return render_page(self, self.decide({}).to_dict())

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the report and its review page. Nothing is written into a model's directory.

        Args:
            folder (`str` or `os.PathLike`): The directory. For a model's directory `model`, it is `model-report`.

        Returns:
            `Path`: The directory that was written.

        Example:

        ```python
        >>> directory = report.save("audit")
        ```
        """
        directory = Path(folder)
        if model_directory := find_model_directory(directory):
            directory = get_report_directory(directory)
            logger.warning(f"{model_directory} is a model's directory, so the report goes to {directory}.")
        write_report_file(self, directory / REPORT_FILE)
        write_thumbnails(self.load_thumbnails, len(self.rows), directory)
        with atomic_path(directory / PAGE_FILE) as partial:
            partial.write_text(self.to_html(), encoding="utf-8")
        return directory

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "LabelReport":
        """Read a saved report of any format version.

        Args:
            path (`str` or `os.PathLike`): The report's directory or file, or the directory of its model.

        Returns:
            `LabelReport`: The report. A damaged file raises a `ValueError` that names it.

        Example:

        ```python
        >>> report = LabelReport.load("model-report")
        ```
        """
        file = find_report_file(Path(path))
        if file is None:
            raise FileNotFoundError(
                f"{path} holds no {REPORT_FILE}, and none is beside it. "
                "A model's report is in the directory MODEL-report, which is never pushed."
            )
        report = cls(**read_report_file(file))
        thumbnails = read_thumbnails(file.parent, len(report.rows))
        return replace(
            report, rows=mark_conflicting_duplicates(report.rows, report.label_table), load_thumbnails=thumbnails
        )
