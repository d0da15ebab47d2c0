"""Trimming the padding that a batch does not need, where a trial shows that the model does not read it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .arrow import Batch
from .dataset import IndexedDataset

TRIAL_ROWS = 3


def round_width(width: int, max_width: int) -> int:
    """Round up to 16, 32, 48, 64, 96, 128, 192 and so on, since each new shape costs time on a GPU."""
    step = max(16, 1 << max(0, (width - 1).bit_length() - 2))
    return min(max_width, -(-width // step) * step)


@dataclass(frozen=True)
class Trimmer:
    """Removes the columns of `keys` that are padding in every row, and keeps the width a `multiple`."""

    keys: tuple[str, ...]
    multiple: int = 1
    widen: Callable[[int], int] = int

    def __call__(self, batch: Batch) -> Batch:
        used = batch["attention_mask"].any(0).nonzero()[:, 0].tolist() or [0]
        width = -(-self.widen(used[-1] + 1 - used[0]) // self.multiple) * self.multiple
        start = max(0, used[-1] + 1 - width)
        return batch | {key: batch[key][:, start : start + width].contiguous() for key in self.keys}


def _find_per_token_keys(batch: Batch) -> set[str]:
    mask = batch.get("attention_mask")
    if not isinstance(mask, Tensor) or mask.ndim != 2:
        return set()
    return {key for key, value in batch.items() if isinstance(value, Tensor) and value.shape[:2] == mask.shape}


def find_safe_trimmer(
    dataset: IndexedDataset,
    lengths: Tensor,
    compute_features: Callable[[Batch], Tensor],
    multiple: int,
    tolerance: float,
) -> Trimmer | None:
    """Return a trimmer under which short examples keep their features, or `None` if padding affects the model."""
    order = lengths.argsort(stable=True)
    short = order[lengths[order] > 0][: min(TRIAL_ROWS, max(1, dataset.batch_size - 1))].tolist() or [0]
    padded = dataset.get_batch([*short, int(order[-1])][: dataset.batch_size])
    # A column of fixed width can match the mask in one batch by chance, but not in batches of two widths.
    keys = _find_per_token_keys(padded) & _find_per_token_keys(dataset.get_batch(short))
    if "input_ids" not in keys:
        return None
    trimmer = Trimmer(tuple(sorted(keys)), multiple)
    padded = {key: value[: len(short)] if isinstance(value, Tensor | list) else value for key, value in padded.items()}
    try:
        expected, actual = compute_features(padded), compute_features(Trimmer(trimmer.keys)(padded))
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return None
    is_same = expected.shape == actual.shape and torch.dist(expected, actual) <= tolerance * expected.norm()
    return trimmer if is_same else None
