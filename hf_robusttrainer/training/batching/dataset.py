"""The user's dataset and collator as one object, which returns a batch for a list of example indices."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch.utils.data import Dataset
from transformers import BatchEncoding, BatchFeature

from ...annotations.columns import LABEL_NAMES
from ...numerics import identity, seed_generators
from .arrow import Batch, ColumnBatches

INDEX_KEY = "robust_example_indices"


class IndexedDataset(Dataset[Batch]):
    """Returns collated batches that carry their example indices under `INDEX_KEY`.

    `Trainer` would remove a column of indices as unused.

    Args:
        source: The dataset that `Trainer`'s loader reads.
        collator (`Callable`): That loader's collator.
        label_names (`list[str]`): Keys that may hold the labels, besides `labels` and `label`.
        hidden_keys (`Collection[str]`): The annotation columns, which neither the collator nor the model receives.
        batch_size (`int`): The maximum number of examples that the collator and the model may receive at once.
    """

    def __init__(
        self,
        source: Any,
        collator: Callable[[Any], Any],
        label_names: list[str],
        hidden_keys: Collection[str],
        batch_size: int,
    ) -> None:
        self.source, self.collator, self.hidden_keys, self.batch_size = source, collator, hidden_keys, batch_size
        self.label_names = [*label_names, *LABEL_NAMES]
        self.columns: ColumnBatches | None = None
        self.trim: Callable[[Batch], Batch] = identity
        # The collator's mapping type, whose attributes the user's code may rely on.
        self.batch_type: Callable[[Batch], Batch] = dict
        first_batch = self.collate([0])
        self.label_keys = [name for name in dict.fromkeys(self.label_names) if name in first_batch]
        self.label_key = self.label_keys[0]

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> Any:
        return self.source[index]

    def __getitems__(self, indices: list[int]) -> Batch:
        return self.batch_type(self.trim(self.get_batch(indices)) | {INDEX_KEY: torch.as_tensor(indices)})

    def get_batch(self, indices: list[int]) -> Batch:
        """Return the batch as the collator would, with its padding."""
        return (self.columns and self.columns(indices)) or self.collate(indices)

    def collate(self, indices: list[int]) -> Batch:
        get_items = getattr(self.source, "__getitems__", None)
        items = get_items(indices) if get_items else [self.source[index] for index in indices]
        if isinstance(items[0], Mapping) and any(key in items[0] for key in self.hidden_keys):
            items = [{key: value for key, value in item.items() if key not in self.hidden_keys} for item in items]
        try:
            batch = self.collator(items)
        except (TypeError, ValueError, RuntimeError):
            self._validate_labels(indices, items)
            raise
        if not isinstance(batch, Mapping) or not any(name in batch for name in self.label_names):
            self._validate_labels(indices, items)
            found = list(batch) if isinstance(batch, Mapping) else f"a {type(batch).__name__}"
            raise ValueError(
                f"The training batches have no labels: they hold {found}. Name the column of class ids 'label' or "
                "'labels', for example with dataset.rename_column('category', 'label'). For a loss without labels, "
                "such as a pairwise one, use Trainer."
            )
        if isinstance(batch, BatchEncoding | BatchFeature):
            self.batch_type = type(batch)
        return dict(batch)

    def has_random_labels(self) -> bool:
        """Return whether the labels change from one access to the next, as with sampled pairs or mixup."""
        if self.columns:
            return False
        for indices in torch.linspace(0, len(self) - 1, min(len(self), 64)).long().split(self.batch_size):
            labels = []
            for seed in (0, 1):
                with seed_generators(seed):
                    labels.append(torch.as_tensor(self.collate(indices.tolist())[self.label_key]).nan_to_num())
            if not torch.equal(*labels):
                return True
        return False

    def _validate_labels(self, indices: list[int], items: list[Any]) -> None:
        """A collator's own error would not say that a label is the cause."""
        for index, item in zip(indices, items, strict=False):
            for name in [name for name in self.label_names if isinstance(item, Mapping) and name in item]:
                if item[name] is None:
                    raise ValueError(
                        f"Row {index} has no label. Drop such rows with dataset.filter(lambda row: row[{name!r}] is "
                        "not None), or label them -100 to have them ignored."
                    )
                if isinstance(item[name], str):
                    raise ValueError(
                        f"The labels are strings (row {index} has {item[name]!r}) and the model needs class ids. "
                        f"Convert them with dataset.class_encode_column({name!r})."
                    )
