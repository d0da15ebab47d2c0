"""The first rows of a stream as a table, and the hash by which training recognizes them."""

import pickle
from itertools import islice
from typing import Any

import datasets
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset
from transformers import TrainingArguments

from ...numerics import seed_generators
from .arrow import Batch

FIRST_ROWS, FIRST_BYTES = 10_000, 2**28


def is_stream(dataset: Any) -> bool:
    return isinstance(dataset, IterableDataset | datasets.IterableDataset)


def read_first_rows(stream: Any, loader: Any, args: TrainingArguments, accelerator: Accelerator) -> tuple[Any, Any]:
    """Return a loader of the first rows, and a dataset of their scalar columns, such as texts and ids."""
    rows: list[Any] = []
    if accelerator.is_main_process:
        run_size = args.max_steps * args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        size = min(FIRST_ROWS, run_size) if run_size > 0 else FIRST_ROWS
        with seed_generators(args.seed):
            items = iter(stream)
            rows = [*islice(items, 1)]
            rows += islice(items, min(size - 1, FIRST_BYTES // len(pickle.dumps(rows))))
    (rows,) = broadcast_object_list([rows])
    if not rows:
        raise ValueError("train_dataset has no rows. Check the split's name and the filters applied to it.")
    names = (
        [name for name in rows[0] if isinstance(rows[0][name], str | int | float)] if isinstance(rows[0], dict) else []
    )
    values = datasets.Dataset.from_dict({name: [row.get(name) for row in rows] for name in names}) if names else rows
    return DataLoader(rows, args.train_batch_size, collate_fn=loader.collate_fn), values  # type: ignore[arg-type]


def hash_rows(batch: Batch, label_key: str) -> Tensor:
    """Hash each row's label and main input, ignoring padding. This does not synchronize with the device."""
    labels, mask = torch.as_tensor(batch[label_key]).flatten(), batch.get("attention_mask")
    inputs = [value for key, value in sorted(batch.items()) if isinstance(value, Tensor) and key != label_key]
    values = (
        batch["input_ids"] if "input_ids" in batch else next((v for v in inputs if v.is_floating_point()), inputs[0])
    )
    is_used = mask != 0 if isinstance(mask, Tensor) and mask.shape == values.shape else torch.ones_like(values).bool()
    bits = values.float().view(torch.int32) if values.is_floating_point() else values
    bits, is_used = bits.reshape(len(labels), -1).long(), is_used.reshape(len(labels), -1)
    mixed = (bits + is_used.cumsum(1) * 0x2545F4914F6CDD1D) * 0x5851F42D4C957F2D
    return ((mixed ^ (mixed >> 29)) * 0x14057B7EF767814F * is_used).sum(1) + labels.to(mixed)
