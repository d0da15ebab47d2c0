"""Reading the review columns of a dataset, aligned with its labels."""

from typing import Any

import datasets
import numpy as np
import torch
from torch import Tensor

from ...annotations.columns import BEFORE_REVIEW_COLUMN, SAMPLING_PROBABILITY_COLUMN, VERIFIED_COLUMN
from ...data.arrow import read_stored_table
from ...detection import UNLABELLED
from ...tasks import LabelColumn
from ..context import TrainerContext
from .statistics import DatasetStatistics


def get_column_names(dataset: Any) -> list[str]:
    if isinstance(dataset, datasets.Dataset):
        return dataset.column_names
    return list(first.keys()) if hasattr(first := dataset[0], "keys") else []


def read_column(dataset: Any, name: str) -> list[Any]:
    if isinstance(dataset, datasets.Dataset):
        return read_stored_table(dataset, [name])[name].to_pylist()
    return [dataset[index][name] for index in range(len(dataset))]


def _read_verified(dataset: Any, column_names: list[str], verified_column: str | None) -> Tensor:
    if verified_column and verified_column not in column_names:
        raise ValueError(
            f"verified_column={verified_column!r} is not in the training set, whose columns are {column_names}."
        )
    verified = torch.zeros(len(dataset), dtype=torch.bool)
    for name in {verified_column or VERIFIED_COLUMN, VERIFIED_COLUMN} & {*column_names}:
        values = read_column(dataset, name)
        if invalid := [value for value in values if value not in (True, False, None)]:
            raise ValueError(f"The column {name!r} must hold True or False for each row, and it holds {invalid[0]!r}.")
        verified |= torch.tensor([bool(value) for value in values])
    return verified


def _fill_values_before_review(
    result: Tensor, dataset: Any, verified: Tensor, statistics: DatasetStatistics, word_indices: np.ndarray | None
) -> None:
    counts = torch.ones_like(verified).long() if statistics.positions is None else statistics.positions.counts
    column, ends = read_column(dataset, BEFORE_REVIEW_COLUMN), counts.cumsum(0).tolist()
    for index in verified.nonzero()[:, 0].tolist():
        if column[index] is None:
            continue
        span = slice(ends[index] - int(counts[index]), ends[index])
        rows = result[span]
        values = torch.as_tensor(np.asarray(column[index], float if rows.is_floating_point() else int)).flatten()
        if statistics.positions is not None:
            values = values[values != UNLABELLED]
            # The column may still have one tag for each word, including truncated words and words without tokens.
            words = np.empty(0) if word_indices is None else word_indices[span]
            is_by_word = len(values) != len(rows) and len(words) and 0 <= words.min() <= words.max() < len(values)
            values = values[torch.tensor(words)] if is_by_word else values[: len(rows)]
        if len(values) == rows.numel():
            rows.copy_(values.view_as(rows))
        elif rows.ndim == 2:
            # A list of class ids, from before the user's multi-hot encoding.
            rows.copy_(torch.isin(torch.arange(rows.numel()), values))


def read_label_column(
    context: TrainerContext,
    dataset: Any,
    statistics: DatasetStatistics,
    output_count: int,
    word_indices: np.ndarray | None,
) -> LabelColumn:
    """Join the labels in `statistics` with the review columns of `dataset`, on the training device."""
    column_names, values = get_column_names(dataset), statistics.labels
    verified = _read_verified(dataset, column_names, context.options.verified_column)
    before_review = torch.full_like(values, torch.nan if values.is_floating_point() else UNLABELLED)
    if BEFORE_REVIEW_COLUMN in column_names:
        _fill_values_before_review(before_review, dataset, verified, statistics, word_indices)
    probabilities = torch.zeros(len(dataset))
    if SAMPLING_PROBABILITY_COLUMN in column_names:
        cells = read_column(dataset, SAMPLING_PROBABILITY_COLUMN)
        probabilities = torch.tensor([float(cell or 0) for cell in cells]).nan_to_num()
    examples = None if statistics.positions is None else statistics.positions.examples
    if examples is not None:
        verified, probabilities = verified[examples], probabilities[examples]
    return LabelColumn(
        values=values.to(context.device),
        output_count=output_count,
        verified=verified.to(context.device),
        values_before_review=before_review.to(context.device),
        sampling_probabilities=probabilities.to(context.device),
        examples=None if examples is None else examples.to(context.device),
        seed=context.args.seed,
    )
