"""Numeric features from a table's columns."""

import sys
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from ..numerics import signed_log
from .cells import MISSING_VALUES
from .class_names import count_labels, describe_spellings, to_categorical, validate_single_labels
from .column_names import LABEL_COLUMNS, VERIFIED_LABEL, find_column, format_row, require_column
from .examples import describe_exclusions
from .label_lists import ListNotation, parse_single_labels
from .numbers import detect_decimal_mark, normalize_numbers, parse_numbers
from .tables import read_table

MISSING_FEATURES = (*MISSING_VALUES, "na", "none", "?", "-", "inf", "-inf", "infinity", "-infinity")


def _normalize_feature(column: pd.Series) -> pd.Series:
    texts = normalize_numbers(column).str.lower().replace({"true": "1", "false": "0"})
    return texts.mask(texts.isin(MISSING_FEATURES), "")


def parse_features(table: pd.DataFrame) -> pd.DataFrame:
    """Return every column as floats, with NaN for missing values. All columns share one decimal mark."""
    if table.columns.empty or table.columns.has_duplicates:
        raise ValueError(f"The table needs feature columns with distinct names, and it has {list(table.columns)}.")
    texts = {name: _normalize_feature(table[name]) for name in table.select_dtypes(exclude=["number", "bool"])}
    decimal_mark = detect_decimal_mark(pd.concat(texts)) if texts else None
    numbers = {}
    for name, column in texts.items():
        # Among measurements, 1.234 is a fraction unless the table has decimal commas.
        numbers[name] = parse_numbers(column, decimal_mark or (None if column.str.contains(",").any() else "."))
        invalid_cells = table[name][numbers[name].isna() & (column != "")]
        if len(invalid_cells):
            raise ValueError(
                f"The column {name!r} is not numeric: {format_row(table, invalid_cells.index[0])} holds "
                f"{invalid_cells.iloc[0]!r}. Write plain numbers such as 1234.5, or leave the column out with "
                "--ignore_columns."
            )
    features = pd.DataFrame({name: numbers.get(name, table[name]) for name in table}, dtype=float)
    return features.replace([np.inf, -np.inf], np.nan)


def align_projects(features: pd.DataFrame, projects: pd.Series) -> pd.DataFrame:
    """Give each project the mean and standard deviation of the whole table, on a log scale.

    With `z = sign(x) log(1 + |x|)`, each value becomes `(z - mean_project) / std_project * std_all + mean_all`, and is
    transformed back. A model that is trained on the result still takes raw rows, and `model.fit_scaling(rows)` aligns
    it with a new project.

    Args:
        features (`pandas.DataFrame`): Numeric columns.
        projects (`pandas.Series`): The project of each row.

    Returns:
        `pandas.DataFrame`: The aligned features, in their original units.

    Example:

    ```python
    files = demo_files()
    aligned = align_projects(files.select_dtypes("number"), files["project"])
    ```
    """
    logs = pd.DataFrame(signed_log(torch.tensor(features.to_numpy(float))).numpy(), features.index, features.columns)
    by_project = logs.groupby(projects)
    project_std = by_project.transform("std")
    standardized = (logs - by_project.transform("mean")) / project_std.where(project_std > 1e-6, 1)
    aligned = standardized * logs.std() + logs.mean()
    return aligned.clip(-80, 80).abs().transform(np.expm1) * np.sign(aligned)


def feature_matrix(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Return the columns that a model reads, as its float32 input.

    Args:
        table (`pandas.DataFrame`): The rows, whose cells may be numbers or text.
        names (`Sequence[str]`): The model's features, in its order.

    Returns:
        `numpy.ndarray`: A row for each row of `table`, with NaN for missing values.

    Example:

    ```python
    inputs = feature_matrix(demo_files(), ["metric_0", "metric_1"])
    ```
    """
    columns = [require_column(table, "a header that matches the model's features", name) for name in names]
    return parse_features(table[columns]).to_numpy(np.float32)


def _read_labels(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return `label` and `verified_label` for the rows that have one class, and print what was left out."""
    label_lists = ListNotation.detect(table[column], None).list_labels(table[column])
    labels = to_categorical(label_lists, table.index, None).to_frame("label")
    validate_single_labels(labels["label"], column)
    classes = labels["label"].cat.categories.tolist()
    if verified_column := find_column(table, VERIFIED_LABEL):
        labels[VERIFIED_LABEL] = parse_single_labels(table[verified_column], classes)
    labels = labels.dropna(subset="label")
    unlabelled_count = label_lists.count([])
    exclusions = {"with no label": unlabelled_count, "with several labels": len(table) - len(labels) - unlabelled_count}
    notes = [*describe_exclusions(exclusions), *describe_spellings(count_labels(label_lists), classes)]
    print(f"Read {len(labels):,} labelled rows in {len(classes):,} classes.", *notes, file=sys.stderr)
    return labels


def read_feature_table(
    source: str,
    label_column: str | None,
    project_column: str | None,
    ignore_columns: Sequence[str] | None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a table of numeric features with one class for each row.

    Args:
        source (`str`): A file, or the name of a Hub dataset.
        label_column (`str`, *optional*): The column of classes. The default is `label`.
        project_column (`str`, *optional*): The column that groups the rows. The default is `project`, if present.
        ignore_columns (`Sequence[str]`, *optional*): The columns that are not features.
        encoding (`str`, *optional*): The encoding of a text file that is not Unicode.

    Returns:
        `pandas.DataFrame`: The features as floats, `label`, and `verified_label` and `project` if the table has them.

    Example:

    ```python
    files = read_feature_table("files.csv", "buggy", None, ["path"])
    ```
    """
    named_columns = [name for name in (label_column, project_column, *(ignore_columns or [])) if name]
    table = read_table(source, [*LABEL_COLUMNS, "project", *named_columns], encoding=encoding)
    label_column = require_column(table, "--label_column", *([label_column] if label_column else LABEL_COLUMNS))
    if project_column:
        project_column = require_column(table, "--project_column", project_column)
    else:
        project_column = find_column(table, "project")
    other_columns = [label_column, project_column, find_column(table, VERIFIED_LABEL), find_column(table, "id")]
    other_columns += [require_column(table, "--ignore_columns", name) for name in ignore_columns or []]
    labels = _read_labels(table, label_column)
    rows = parse_features(table.loc[labels.index].drop(columns=list(filter(None, other_columns)))).join(labels)
    if project_column:
        rows["project"] = parse_single_labels(table[project_column]).astype(str).fillna("")
    return rows
