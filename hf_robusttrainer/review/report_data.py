"""`ReportData`: the tables and estimates of a report. The review page depends on it, and not on `LabelReport`."""

from typing import Any

import datasets
import numpy as np
import pandas as pd
import torch

from ..detection import estimates
from ..detection.estimates import Estimate
from . import summary
from .data_issues import describe_data_issues
from .report_state import ReportState
from .source_tables import build_disagreement_table, build_source_table, get_source_answers

HIDDEN_COLUMNS = ["fingerprint", "label_before_review", "check_chance", "map_x", "map_y"]
NAME_COLUMN_INDEX = 5


class ReportData(ReportState):
    """The read-only views of a report. `ReportState` lists the fields."""

    def _format_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        table = rows.drop(columns=HIDDEN_COLUMNS)
        if self.position_table is not None:
            columns = self.label_table.get_display_columns(rows.index)
            columns = {name: pd.Series(values, rows.index) for name, values in columns.items()}
            return table.drop(columns="alternative_label").assign(**columns)
        names = dict(enumerate(self.class_names))
        table.insert(NAME_COLUMN_INDEX, "label_name", table["label"].map(names))
        table.insert(NAME_COLUMN_INDEX + 1, "suggested_name", table["suggested_label"].map(names))
        return table

    def to_pandas(self, level: str = "row") -> pd.DataFrame:
        """Return the labels, scores and suggestions, in the dataset's order.

        Args:
            level (`str`): `"row"` for one line per row, or `"label"` for one per class, word or output of each row.

        Returns:
            `pandas.DataFrame`: The columns `row`, `label`, `suggested_label`, `score`, `flagged`, `verified` and more.

        Example:

        ```python
        >>> report.to_pandas().query("flagged")
        ```
        """
        if level not in ("row", "label"):
            raise ValueError(f"level={level!r} is not known. Choose 'row' or 'label'.")
        return (
            self._format_rows(self.rows)
            if level == "row" or self.position_table is None
            else self.label_table.to_pandas()
        )

    def to_dataset(self) -> datasets.Dataset:
        """Convert the table of `to_pandas`.

        Returns:
            `datasets.Dataset`: One row for each row of the report.

        Example:

        ```python
        >>> report.to_dataset().filter(lambda row: row["flagged"])
        ```
        """
        return datasets.Dataset.from_pandas(self.to_pandas(), preserve_index=False)

    def suspects(self, count: int | None = None) -> pd.DataFrame:
        """List the unchecked labelled rows by descending `score`.

        Args:
            count (`int`, *optional*): The maximum number of rows.

        Returns:
            `pandas.DataFrame`: The columns of `to_pandas`.

        Example:

        ```python
        >>> report.suspects(20)[["text", "label_name", "suggested_name"]]
        ```
        """
        scores = self.rows.loc[~self.rows["verified"] & (self.rows["label"] >= 0), "score"]
        return self._format_rows(self.rows.loc[scores.sort_values(ascending=False, kind="stable").index[:count]])

    def to_check(self, count: int | None = None) -> pd.DataFrame:
        """List the unchecked rows whose answers are most informative. Answer them through this report's `decide`.

        They are a random sample that favours uncertain rows, unlabelled rows and rows on which sources disagree. Each
        call returns the same order.

        Args:
            count (`int`, *optional*): The maximum number of rows.

        Returns:
            `pandas.DataFrame`: The columns of `to_pandas`.

        Example:

        ```python
        >>> decisions = report.decide({row: ask(row) for row in report.to_check(25)["row"]})
        ```
        """
        return self._format_rows(self.rows.loc[self.queue.index[:count]])

    def disagreements(self) -> pd.DataFrame:
        """List the unsettled disagreements between reviewers. This report's `decide` settles them.

        Returns:
            `pandas.DataFrame`: One line per answer, with `row`, `id`, `text`, the reviewer `source` and the `label`.

        Example:

        ```python
        >>> report.update("ann.json", "bob.json").disagreements()
        ```
        """
        return build_disagreement_table(self.annotations.create_store(), self.rows)

    def sources(self, anonymous: bool = False) -> pd.DataFrame:
        """Estimate the reliability of each label source. The dataset's own label column is the source `label`.

        Args:
            anonymous (`bool`): Whether to number the other sources, whose names may be those of people.

        Returns:
            `pandas.DataFrame`: The columns `source`, `annotation_count`, `accuracy` with its 90% interval from
            `accuracy_low` to `accuracy_high`, the `agreement` with the other sources, `is_reliable` (false if it is no
            better than chance), and `class_accuracy`, a dictionary by the class that the source names.

        Example:

        ```python
        >>> report.sources().sort_values("accuracy")
        ```
        """
        if self.label_model is None:
            raise ValueError("This report has no label model. It needs a new audit with method='auto'.")
        return build_source_table(self.label_model, self.label_table, self.annotations.create_store(), anonymous)

    def get_source_answers(self, rows: list[int]) -> list[dict[str, Any]]:
        """Return, for each of `rows`, a dictionary from each source that labels it to that source's answer."""
        return get_source_answers(self.source_annotations, self.label_table, rows)

    @property
    def _has_sampled_checks(self) -> bool:
        return self.detector_outputs is not None and len(self.label_table.labels.sampled_indices) > 0

    def noise_estimate(self) -> Estimate | None:
        """Estimate the fraction of the labels that were wrong before any review.

        Returns:
            `Estimate`: `(rate, low, high)` with a 90% interval, or `None` until 20 rows from `to_check` are checked.

        Example:

        ```python
        >>> rate, low, high = report.update(decisions).noise_estimate()
        ```
        """
        return (
            estimates.estimate_noise_rate(self.label_model) if self._has_sampled_checks and self.label_model else None
        )

    def progress(self) -> summary.Progress:
        """Summarize the review so far.

        Returns:
            `Progress`: The rows `checked` and `corrected`, `wrong_left`, and `is_paying`. Printing it gives advice.

        Example:

        ```python
        >>> print(report.update(decisions).progress())
        ```
        """
        labels, estimate = self.label_table.labels, self.noise_estimate()
        corrected_indices = (labels.verified & (labels.given != labels.original)).nonzero()[:, 0]
        wrong_left = gain = None
        if estimate is not None and self.label_model is not None:
            label_count = int(self.label_model.has_original_label.sum())
            count, low, high = (max(0, round(rate * label_count) - len(corrected_indices)) for rate in estimate)
            wrong_left = (count, low, high)
            gain = estimates.estimate_check_gain(self.label_model)
        return summary.Progress(
            checked=int(self.rows["verified"].sum()),
            corrected=labels.count_examples(corrected_indices),
            wrong_left=wrong_left,
            gain=gain,
            unknown_count=int((self.rows["verified"] & (self.rows["label_before_review"] < 0)).sum()),
            sampled_count=labels.count_examples(labels.sampled_indices),
            has_original_labels=bool((labels.before_review.where(labels.verified, labels.given) >= 0).any()),
        )

    def model_quality(self) -> dict[str, Estimate] | None:
        """Estimate the model's scores against the true labels, from a report of rows that it did not train on.

        Returns:
            `dict`: `accuracy` and `macro_f1`, each as `(value, low, high)` with a 90% interval, or `None` until 20 rows
            from `to_check` are checked.

        Example:

        ```python
        >>> trainer.audit(test_dataset).update(decisions).model_quality()
        ```
        """
        if not self.label_table.has_row_classes:
            raise ValueError(f"model_quality() is for one class a row, and this report's task is {self.task}.")
        if "prediction" not in self.rows:
            raise ValueError("This report is of the training rows. Use trainer.audit(dataset) on other rows.")
        if not self._has_sampled_checks or self.label_model is None:
            return None
        predictions = torch.tensor(self.rows["prediction"].where(~self.rows["in_training"], -1).to_numpy())
        return estimates.estimate_model_quality(self.label_model, predictions)

    def noise_matrix(self) -> pd.DataFrame:
        """Estimate the joint counts of given labels and true classes.

        Returns:
            `pandas.DataFrame`: A line for each given label and a column for each class. Each label counts `1 - score`
            for its own class and `score` for its alternative.

        Example:

        ```python
        >>> report.noise_matrix().loc["bug", "question"]
        ```
        """
        if self.label_table.has_columns:
            raise ValueError(f"The classes of a {self.task} task are not confused with each other. See classes().")
        table, class_count = self.label_table.table.loc[self.label_table.table["label"] >= 0], len(self.class_names)
        counts = np.zeros((class_count, class_count))
        np.add.at(counts, (table["label"], table["label"]), 1 - table["score"])
        np.add.at(counts, (table["label"], table["alternative_label"]), table["score"])
        return pd.DataFrame(counts, pd.Index(self.class_names, name="label"), pd.Index(self.class_names))

    def classes(self) -> pd.DataFrame:
        """Summarize each class.

        Returns:
            `pandas.DataFrame`: The columns `label`, `rows` (or words), `flagged`, `confused_with`, and the class's part
            of `noise_estimate` as `noise_rate`, `noise_low` and `noise_high`, which are NaN without enough checks.

        Example:

        ```python
        >>> report.classes().nlargest(5, "flagged")
        ```
        """
        table, class_count = self.label_table, len(self.class_names)
        error_counts = np.zeros((class_count, class_count))
        if not table.has_columns:
            error_counts = self.noise_matrix().to_numpy() * (1 - np.eye(class_count))
        rates = np.full((class_count, 3), np.nan)
        if self._has_sampled_checks and self.label_model is not None:
            classes = torch.tensor(table.classes) if table.has_columns else table.labels.original
            for class_id, estimate in estimates.estimate_class_noise_rates(self.label_model, classes).items():
                rates[class_id] = estimate
        confused_names = np.array(self.class_names)[error_counts.argmax(1)]
        return pd.DataFrame(
            {
                "label": self.class_names,
                "rows": table.count_labels(),
                "flagged": np.bincount(table.classes[table.table["flagged"].to_numpy()], minlength=class_count),
                **dict(zip(("noise_rate", "noise_low", "noise_high"), rates.T, strict=True)),
                "confused_with": np.where(error_counts.max(1) >= 0.5, confused_names, ""),
            }
        )

    def headline(self) -> str:
        """Return the sentences on how many labels are flagged and how many are estimated to be wrong."""
        table, (flagged_count, label_count) = self.label_table.table, self.unlisted or (0, 0)
        flagged_count += int(table["flagged"].sum())
        label_count += int((table["label"] >= 0).sum())
        row_counts = None
        if self.position_table is not None:
            row_counts = (int(self.rows["flagged"].sum()), int((self.rows["label"] >= 0).sum()))
        return summary.format_headline(flagged_count, label_count, self.noise_estimate(), row_counts)

    def faults(self) -> str:
        """Return the sentences on duplicates, outliers and rows that are also in training."""
        return describe_data_issues(self.rows, self.evaluation_overlap)

    def describe_sources(self, anonymous: bool = False) -> str:
        """Return the lines on label sources, unlabelled rows and disagreements, or `""` if there are none."""
        lines = []
        if self.source_annotations is not None and self.label_model is not None:
            lines.append(summary.describe_sources(self.sources(anonymous), self.label_table.is_numeric))
        is_unlabelled = (self.rows["label"] < 0).to_numpy() & ~self.is_discarded
        if is_unlabelled.any():
            table = self.label_table.table
            suggested_count = table.loc[is_unlabelled[table["row"]] & (table["suggested_label"] >= 0), "row"].nunique()
            lines.append(f"Unlabelled rows: {is_unlabelled.sum():,}, of which {suggested_count:,} have a consensus.")
        if disagreement_count := len(self.annotations.create_store().get_disagreements()):
            lines.append(f"Rows on which reviewers disagree: {disagreement_count:,}.")
        return "\n".join(lines)
