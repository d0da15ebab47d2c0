"""The rows of a stream with the highest error probability, in constant memory."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..batching.arrow import Batch

MAX_ROWS, MAX_TOKENS = 1000, 128


def get_leading_tokens(batch: Batch, example_count: int) -> Tensor:
    """Return the first `MAX_TOKENS` of each example, padded with -1. Without tokens, the result has no columns."""
    token_ids, mask = batch.get("input_ids"), batch.get("attention_mask")
    if not isinstance(token_ids, Tensor) or token_ids.ndim != 2:
        return torch.zeros(example_count, 0, dtype=torch.long)
    if isinstance(mask, Tensor):
        token_ids = token_ids.masked_fill(mask == 0, -1).gather(1, (mask == 0).byte().argsort(dim=1, stable=True))
    return pad(token_ids[:, :MAX_TOKENS], (0, max(0, MAX_TOKENS - token_ids.shape[1])), value=-1)


@dataclass(frozen=True)
class StreamRows:
    """Rows of a stream. `position` is the index in the stream, and a negative `score` marks an empty entry."""

    score: Tensor
    label: Tensor
    alternative: Tensor
    position: Tensor
    tokens: Tensor

    def get_columns(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]

    def select_rows(self, indices: Tensor) -> "StreamRows":
        return StreamRows(*(column[indices] for column in self.get_columns()))

    def keep_top(self) -> "StreamRows":
        return self.select_rows(self.score.argsort(descending=True, stable=True)[:MAX_ROWS])

    def merge(self, previous: "StreamRows | None") -> "StreamRows":
        """Return the top `MAX_ROWS` of both, padded to that size. This does not synchronize with the device."""
        columns = self.get_columns()
        previous = previous or StreamRows(*(column.new_full((MAX_ROWS, *column.shape[1:]), -1) for column in columns))
        return StreamRows(*map(torch.cat, zip(previous.get_columns(), columns, strict=True))).keep_top()
