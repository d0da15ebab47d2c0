"""One pass over the dataset before training, without the model: each example's labels, length and tokens."""

import hashlib
import tempfile
from dataclasses import dataclass
from typing import IO

import datasets
import numpy as np
import pyarrow as pa
import torch
from accelerate.utils import send_to_device
from scipy.sparse import csr_array
from torch import Tensor

from ...annotations.columns import LABEL_NAMES
from ...annotations.identity import compute_fingerprints
from ...data.arrow import read_stored_table
from ...detection import UNLABELLED
from ...numerics import allocate_array
from ...tasks import Task
from .arrow import Batch
from .dataset import IndexedDataset


@dataclass(frozen=True)
class TokenPositions:
    """The labelled tokens of all examples.

    Args:
        counts (`Tensor`): The number of labelled tokens in each example.
        offsets (`Tensor`): The index of each labelled token among its example's tokens.
        has_labelled_padding (`bool`): Whether any padding has a label, which trimming would remove from the loss.
    """

    counts: Tensor
    offsets: Tensor
    has_labelled_padding: bool

    @property
    def examples(self) -> Tensor:
        return torch.arange(len(self.counts)).repeat_interleave(self.counts)

    def build_contexts(self, tokens: csr_array) -> csr_array:
        """Return each labelled token with its two neighbours. Each of the three positions has its own vocabulary."""
        vocabulary_size, count = tokens.shape[1], len(self.offsets)
        starts, ends = (tokens.indptr[self.examples.numpy() + side, None] for side in (0, 1))
        indices = (starts + self.offsets.numpy()[:, None] + np.arange(-1, 2)).clip(starts, ends - 1)
        token_ids = tokens.indices[indices] + np.arange(3) * vocabulary_size
        contents = np.ones(3 * count, bool), token_ids.ravel(), np.arange(0, 3 * count + 1, 3)
        return csr_array(contents, (count, 3 * vocabulary_size))


@dataclass(frozen=True)
class DatasetStatistics:
    """`labels` come from `Task.flatten_labels`. `lengths` and `tokens` have one row for each example."""

    labels: Tensor
    lengths: Tensor | None = None
    tokens: csr_array | None = None
    positions: TokenPositions | None = None

    def compute_fingerprint(self, dataset: object) -> str:
        """Hash all labels and 64 stored examples. Checkpoints store the result, so it must not change."""
        arrays = [self.labels.numpy()]
        if isinstance(dataset, datasets.Dataset) and dataset.format["type"] != "custom":
            indices = np.linspace(0, len(dataset) - 1, 64).astype(int).tolist()
            arrays.append(compute_fingerprints(dataset.select(indices), sorted(dataset.column_names)))
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def _read_stored_labels(dataset: IndexedDataset, task: Task) -> Tensor | None:
    """Return the label column if the batches agree with it, which avoids decoding every image."""
    if not isinstance(dataset.source, datasets.Dataset) or not task.has_one_class_per_example:
        return None
    for name in [name for name in (dataset.label_key, *LABEL_NAMES) if name in dataset.source.column_names]:
        column = read_stored_table(dataset.source, [name])[name]
        if pa.types.is_integer(column.type) and not column.null_count:
            labels = torch.tensor(column.to_numpy().astype(np.int64))
            first_indices = np.unique(labels.numpy(), return_index=True)[1].tolist()
            if all(int(dataset.get_batch([index])[dataset.label_key][0]) == labels[index] for index in first_indices):
                return task.flatten_labels(labels)
    return None


def _has_tokens(batch: Batch) -> bool:
    token_ids = batch.get("input_ids")
    return isinstance(token_ids, Tensor) and token_ids.ndim == 2 and not token_ids.is_floating_point()


def compute_statistics(dataset: IndexedDataset, task: Task) -> DatasetStatistics:
    if not _has_tokens(dataset.get_batch([0])):
        labels = _read_stored_labels(dataset, task)
        return _scan_dataset(dataset, task, None) if labels is None else DatasetStatistics(labels)
    # The token ids go to a file, since they would take more memory than everything else.
    with tempfile.TemporaryFile() as token_file:
        return _scan_dataset(dataset, task, token_file)


def _map_token_matrix(token_file: IO[bytes], lengths: Tensor) -> csr_array:
    token_file.flush()
    ends = np.concatenate([[0], lengths.cumsum(0).numpy()])
    token_ids = np.memmap(token_file, np.int32, "r+") if ends[-1] else np.zeros(0, np.int32)
    ones = allocate_array(token_ids.shape, bool)
    ones[:] = True
    # With 64-bit offsets, SciPy would copy the ids to match.
    ends = ends.astype(np.int32) if ends[-1] < 2**31 else ends
    return csr_array((ones, token_ids, ends), shape=(len(lengths), token_ids.max(initial=0) + 1))


def _scan_dataset(dataset: IndexedDataset, task: Task, token_file: IO[bytes] | None) -> DatasetStatistics:
    labels, lengths, counts, offsets, has_labelled_padding = [], [], [], [], False
    for indices in torch.arange(len(dataset)).split(1024 if dataset.columns else dataset.batch_size):
        # A collator may return device tensors.
        batch = send_to_device(dataset.get_batch(indices.tolist()), "cpu")
        attention_mask, values = batch.get("attention_mask"), task.flatten_labels(batch[dataset.label_key])
        if token_file:
            has_mask = isinstance(attention_mask, Tensor) and attention_mask.shape == batch["input_ids"].shape
            is_token = (batch["attention_mask"] if has_mask else torch.ones_like(batch["input_ids"])).bool()
            lengths.append(is_token.sum(1))
            token_file.write(batch["input_ids"][is_token].int().clamp(min=0).numpy().tobytes())
        if (is_row := task.get_position_mask(batch[dataset.label_key], attention_mask)) is not None:
            is_position = is_token if token_file and is_token.shape == is_row.shape else torch.ones_like(is_row)
            has_labelled_padding |= bool((values[~is_row.flatten()] != UNLABELLED).any())
            values = values[is_row.flatten()]
            counts.append(is_row.sum(1))
            offsets.append((is_position.cumsum(1) - 1)[is_row].int())
        labels.append(values)
    positions = TokenPositions(torch.cat(counts), torch.cat(offsets), has_labelled_padding) if counts else None
    if token_file is None:
        return DatasetStatistics(torch.cat(labels), positions=positions)
    tokens = _map_token_matrix(token_file, torch.cat(lengths))
    return DatasetStatistics(torch.cat(labels), torch.cat(lengths), tokens, positions)
