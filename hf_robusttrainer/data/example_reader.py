"""Reading the examples of a user's table: their texts, their labels and the labels of other sources."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import pandas as pd

from .class_names import ClassMatcher, count_labels
from .column_names import (
    CONSENSUS_LABEL,
    ID_COLUMNS,
    LABEL_COLUMNS,
    TEXT_LAYOUTS,
    VERIFIED_LABEL,
    normalize_column_name,
)
from .examples import Examples, describe_exclusions
from .exports import LabelLayout, find_label_layout
from .label_cells import collect_label_cells
from .label_format import LabelFormat
from .label_parsing import SEVERAL_LABELS, parse_label_cells
from .records import PULL_REQUESTS
from .tables import read_table
from .text_columns import TextColumns


@dataclass(frozen=True, kw_only=True)
class ExampleReader(TextColumns):
    """Reads examples from a table. Columns that are not named are found by their default names.

    Args:
        file_column (`LabelFormat`): The task type's component, from `tasks.get_file_column`.
        text_columns (`Sequence[str]`, *optional*): The columns that are joined into the text.
        label_column (`str`, *optional*): The column of labels, or the question of an export.
        classes (`Sequence[str]`, *optional*): The labels that are classes. The default is all labels.
        extra_columns (`Sequence[str]`): Further column names by which the header is recognized.
        encoding (`str`, *optional*): The encoding of a text file that is not Unicode.
        source_columns (`Sequence[str]`, *optional*): Columns of labels from other sources, or of lists of votes.
        annotator_column (`str`, *optional*): Names the annotator, in a table with a row for each vote.
        keep_unlabelled (`bool`): Whether to keep examples that have no label from any source.

    Example:

    ```python
    reader = ExampleReader(file_column=get_file_column("single_label"), source_columns=["rule", "llm"])
    examples = reader.get_training_examples(reader.read_table("issues.csv"))
    ```
    """

    file_column: LabelFormat
    label_column: str | None = None
    classes: Sequence[str] | None = None
    extra_columns: Sequence[str] = ()
    encoding: str | None = None
    source_columns: Sequence[str] | None = None
    annotator_column: str | None = None
    keep_unlabelled: bool = False

    @property
    def known_names(self) -> set[str]:
        """The normalized column names by which the header is recognized."""
        names = [name for layout in TEXT_LAYOUTS for name in layout]
        names += [*LABEL_COLUMNS, *ID_COLUMNS, *self.file_column.default_names]
        names += [*(self.text_columns or []), *(self.source_columns or []), *self.extra_columns]
        names += filter(None, [self.label_column, self.annotator_column])
        return set(map(normalize_column_name, names))

    def read_table(self, source: str, split: str = "train") -> pd.DataFrame:
        return read_table(source, self.known_names, split, self.encoding)

    def get_training_examples(self, table: pd.DataFrame) -> Examples:
        """Return the examples to train on or to audit, and reject labels on which no model can be trained."""
        examples = self.get_examples(table)
        own_cells = examples.label_cells
        hint = self.file_column.suggest_task(own_cells) if own_cells is not None and not self.classes else None
        try:
            self._validate_classes(examples)
        except ValueError as error:
            if not hint:
                raise
            raise ValueError(f"{error} {hint}") from error
        return replace(examples, notes=[*examples.notes, hint]) if hint else examples

    def get_evaluation_examples(self, table: pd.DataFrame, classes: Sequence[str], needs_text: bool = True) -> Examples:
        """Return the examples that have one of a model's `classes`. Without an own label, the majority vote counts."""
        reader = replace(self, classes=classes, keep_unlabelled=False)
        examples = reader.get_examples(table, needs_text=needs_text, is_evaluation=True)
        candidates = [examples.rows["label"], examples.rows.get(VERIFIED_LABEL), examples.get_majority_labels()]
        labels = pd.concat([candidate.dropna() for candidate in candidates if candidate is not None])
        labels = labels[~labels.index.duplicated()].reindex(examples.rows.index)
        self.validate_has_labels(labels, examples)
        exclusion_counts = examples.exclusion_counts | {"whose votes are tied": int(labels.isna().sum())}
        rows = examples.rows.assign(label=labels).dropna(subset="label")
        return replace(examples, rows=rows, votes=examples.votes[:0], exclusion_counts=exclusion_counts)

    def validate_has_labels(self, labels: pd.Series, examples: Examples) -> None:
        """Reject `labels` of `examples` in which no class occurs, as when the wrong column was read."""
        if not self.file_column.count_classes(labels).any():
            classes = self.file_column.get_class_names(labels)
            expected = f"one of the classes {classes}" if self.file_column.has_classes else "a number"
            column = examples.layout.name if examples.layout else self.source_columns
            raise ValueError(f"No row has a text and {expected} in {column!r}. Check --label_column.")

    def get_examples(self, table: pd.DataFrame, needs_text: bool = True, is_evaluation: bool = False) -> Examples:
        """Return the examples without validating their classes. In evaluation, unknown classes are only counted."""
        texts = self.get_texts(table) if needs_text else pd.DataFrame(index=table.index)
        if needs_text and (texts["text"] == "").all():
            raise ValueError(f"No row has a text in {self.get_text_columns(table)}. Name others with --text_columns.")
        layout = self._find_layout(table, needs_text)
        exclusion_masks = dict(layout.exclusions) if layout else {}
        if needs_text:
            exclusion_masks["with no text"] = texts["text"] == ""
        exclusion_counts, is_used = {}, pd.Series(True, table.index)
        for cause, mask in exclusion_masks.items():
            exclusion_counts[cause] = int((mask & is_used).sum())
            is_used &= ~mask
        if not is_used.any():
            raise ValueError(f"No row is left to read. {describe_exclusions(exclusion_counts)[0]}")
        cells = collect_label_cells(
            table[is_used], texts[is_used], layout, self.file_column, self.source_columns or [], self.annotator_column
        )
        parsed = parse_label_cells(cells, self.file_column, self.classes, is_evaluation)

        rows = texts.loc[parsed.labels.index].join(parsed.labels)
        has_label = parsed.labels.notna().any(axis=1) | rows.index.isin(parsed.votes.index)
        is_kept = pd.Series(True, rows.index) if self.keep_unlabelled else has_label
        is_excluded = pd.Series(False, rows.index)
        for cause, mask in parsed.exclusion_masks.items():
            # Another source can decide between a row's labels, but cannot give it a class that it does not have.
            mask = mask & ~has_label if cause == SEVERAL_LABELS else mask
            exclusion_counts[cause] = int(mask.sum())
            is_excluded |= mask
        exclusion_counts = {"with no label": int((~is_kept & ~is_excluded).sum())} | exclusion_counts
        exclusion_counts["pull requests"] = table.attrs.get(PULL_REQUESTS, 0)
        rows = rows[is_kept & ~is_excluded]
        rows.attrs = {}
        return Examples(
            rows=rows,
            votes=parsed.votes[parsed.votes.index.isin(rows.index)],
            example_indices=cells.example_indices[cells.example_indices.isin(rows.index)],
            label_format=self.file_column,
            layout=layout,
            label_cells=cells.own_cells,
            vote_cells=[votes.cells for votes in cells.votes],
            exclusion_counts=exclusion_counts,
            notes=parsed.notes,
        )

    def _find_layout(self, table: pd.DataFrame, needs_text: bool) -> LabelLayout | None:
        other_columns = [*(self.get_text_columns(table) if needs_text else []), *(self.source_columns or [])]
        default_names = self.file_column.default_names
        layout = find_label_layout(
            table, self.label_column, default_names, [*other_columns, VERIFIED_LABEL, CONSENSUS_LABEL]
        )
        may_lack_labels = self.source_columns or (self.keep_unlabelled and self.classes)
        if layout is None and (self.annotator_column or not may_lack_labels):
            allows_no_labels = self.keep_unlabelled and self.file_column.has_classes and not self.annotator_column
            advice = " For a file without labels, name its classes with --classes." if allows_no_labels else ""
            raise ValueError(
                f"There is no column {default_names[0]!r}. Name the right one with --label_column. The columns are "
                f"{list(dict.fromkeys(table.columns))}.{advice}"
            )
        if layout and layout.is_binary and self.file_column.is_multi_label:
            raise ValueError(
                "Each row of a binary Prodigy export confirms one class and says nothing of the others, so it is not "
                "multi-label data. Drop --task multi_label, or export the answers of a choice interface."
            )
        return layout

    def _validate_classes(self, examples: Examples) -> None:
        labels = examples.get_all_labels()
        column_name = examples.layout.name if examples.layout else ", ".join(self.source_columns or [])
        classes = self.file_column.get_class_names(labels)
        class_counts = self.file_column.count_classes(labels)
        empty_classes = [name for name, count in zip(classes, class_counts, strict=True) if not count]
        if not self.classes or not empty_classes:
            self.file_column.validate(labels, column_name)
            return
        label_counts: Counter[str] = Counter()
        if examples.label_cells is not None:
            label_counts = count_labels(self.file_column.list_labels(examples.label_cells, self.classes))
        matcher = ClassMatcher(classes)
        other_labels = [name for name, _ in label_counts.most_common() if matcher.find(name) is None]
        # The unlabelled rows may belong to a class that has no labels yet. Other labels suggest a typing error.
        if not other_labels and not examples.rows.index.isin(labels.index).all():
            if len(classes) < 2 and not self.file_column.is_multi_label:
                raise ValueError(f"--classes names only {classes}, and training needs two.")
            return
        close_matches = get_close_matches(empty_classes[0], other_labels, 1)
        commonest_labels = [name for name, _ in label_counts.most_common(20)] or labels.dropna().unique().tolist()[:20]
        hint = (
            f"Did you mean {close_matches[0]!r}?" if close_matches else f"The commonest labels are {commonest_labels}."
        )
        role = "" if self.file_column.is_multi_label else " as its one class"
        raise ValueError(
            f"--classes names {empty_classes[0]!r}, and no row with a text has it{role} in {column_name!r}. {hint}"
        )
