"""The mapping between examples and the rows of a `LabelSet`, which are the examples or their labelled tokens."""

import torch
from torch import Tensor

from ...tasks import Task
from .arrow import Batch
from .statistics import TokenPositions


class PositionIndex:
    def __init__(self, task: Task, label_key: str, positions: TokenPositions | None, device: torch.device) -> None:
        self.task, self.label_key = task, label_key
        self.examples = positions.examples if positions else None
        self.offsets = (positions.counts.cumsum(0) - positions.counts).to(device) if positions else None

    def get_examples(self, rows: Tensor) -> Tensor:
        """Return the distinct examples of the ascending `rows`."""
        return rows if self.examples is None else self.examples[rows.cpu()].unique().to(rows.device)

    def get_rows(self, examples: Tensor, batch: Batch) -> Tensor:
        """Return the row at each label position of `batch`, or -1. This does not synchronize with the device."""
        if self.offsets is None:
            return examples
        mask = self.task.get_position_mask(batch[self.label_key], batch.get("attention_mask"))
        assert mask is not None
        mask, examples = mask.to(self.offsets.device), examples.to(self.offsets.device)
        return (self.offsets[examples, None] + mask.cumsum(1) - 1).where(mask, -1).flatten()
