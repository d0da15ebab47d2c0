"""The examples that were read from a table, with their labels from every source."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .column_names import VERIFIED_LABEL
from .exports import LabelLayout
from .label_format import LabelFormat
from .numbers import detect_decimal_mark, normalize_numbers


def describe_exclusions(counts: dict[str, int]) -> list[str]:
    """Return a sentence with the number of rows that were left out for each cause, if there are any."""
    causes = [f"{count:,} {cause}" for cause, count in counts.items() if count]
    return [f"Left out: {'; '.join(causes)}."] if causes else []


@dataclass(frozen=True)
class Examples:
    """The result of `ExampleReader`.

    Args:
        rows (`pandas.DataFrame`): `text`, `label`, and `id` and `verified_label` if the table has them, under the
            table's index. `label` is missing for an example without a label of its own.
        votes (`pandas.DataFrame`): `source` and `label` for each label from another source, under its example's index.
        example_indices (`pandas.Series`): For each table row that was used, the index of its example in `rows`.
        label_format (`LabelFormat`): The task type's component that parsed the labels.
        layout (`LabelLayout`, *optional*): Where the table keeps its labels or votes.
        label_cells (`pandas.Series`, *optional*): The unparsed label column, if the table has one of its own.
        vote_cells (`list[pandas.Series]`): The unparsed votes.
        exclusion_counts (`dict[str, int]`): The number of rows that were left out for each cause.
        notes (`list[str]`): Further sentences for `describe`.
    """

    rows: pd.DataFrame
    votes: pd.DataFrame
    example_indices: pd.Series
    label_format: LabelFormat
    layout: LabelLayout | None
    label_cells: pd.Series | None
    vote_cells: list[pd.Series]
    exclusion_counts: dict[str, int]
    notes: list[str]

    @property
    def label_column(self) -> str | None:
        """The name of the table's own label column, or `None` if it has only votes or no labels."""
        return None if self.label_cells is None else str(self.label_cells.name)

    @property
    def has_sources(self) -> bool:
        return not self.votes.empty

    @property
    def decimal_mark(self) -> str:
        """The decimal mark of the numbers that the table holds as text."""
        columns = self.vote_cells if self.label_cells is None else [self.label_cells, *self.vote_cells]
        texts = {cell for column in columns for cell in column.tolist() if isinstance(cell, str)}
        return detect_decimal_mark(normalize_numbers(pd.Series(list(texts), dtype=object))) or "."

    def get_annotations(self, rows: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return the sources' labels in the long format that `add_annotations` takes.

        Args:
            rows (`pandas.DataFrame`, *optional*): A subset of `self.rows`, in any order. The default is all of them.

        Returns:
            `pandas.DataFrame`: `row`, which is the position in `rows`, `source`, and `label` as a dataset holds it.
        """
        positions = (self.rows if rows is None else rows).index.get_indexer(self.votes.index)
        votes = self.votes[positions >= 0]
        values = self.label_format.to_array(votes["label"])
        labels = values if values.ndim == 1 else values.tolist()
        return pd.DataFrame({"row": positions[positions >= 0], "source": votes["source"].to_numpy(), "label": labels})

    def get_all_labels(self) -> pd.Series:
        """Return the examples' own labels and those of all sources, under their examples' indices."""
        return pd.concat([self.rows["label"].dropna(), self.votes["label"]])

    def get_majority_labels(self) -> pd.Series:
        """Return each example's majority label, or its median for numbers. It is missing on a tie."""
        if not self.has_sources:
            return self.rows["label"]
        return self.label_format.aggregate_votes(self.get_all_labels()).reindex(self.rows.index).rename("label")

    def describe(self) -> str:
        """Return a summary of what was read and what was left out."""
        labels = self.get_all_labels()
        if VERIFIED_LABEL in self.rows:
            verified_labels = self.rows[VERIFIED_LABEL].dropna()
            labels = pd.concat([labels, verified_labels[~verified_labels.index.isin(labels.index)]])
        labelled_count = len(np.unique(labels.index))
        unlabelled_count = len(self.rows) - labelled_count
        sentences = [f"Read {unlabelled_count:,} rows with no label."]
        if labelled_count:
            sentences = [f"Read {labelled_count:,} labelled rows {self.label_format.describe(labels)}"]
        if labelled_count and unlabelled_count:
            sentences.append(f"Kept {unlabelled_count:,} rows with no label.")
        if self.has_sources:
            sentences.append(f"Label sources: {self.votes['source'].nunique():,}, with {len(self.votes):,} labels.")
        return " ".join([*sentences, *describe_exclusions(self.exclusion_counts), *self.notes])
