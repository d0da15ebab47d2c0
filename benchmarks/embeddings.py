"""Training only the embedding rows that a dataset uses. Without weight decay the result is the same."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor, nn
from transformers import BertPreTrainedModel


class _PrunedEmbedding(nn.Embedding):
    def __init__(self, table: nn.Embedding, token_ids: Tensor) -> None:
        super().__init__(len(token_ids), table.embedding_dim, padding_idx=0, _weight=table.weight.data[token_ids])
        self.token_ids: Tensor
        self.register_buffer("token_ids", token_ids, persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(torch.searchsorted(self.token_ids, input.contiguous()))


@contextmanager
def prune_embeddings(model: Any, dataset: Dataset) -> Iterator[None]:
    """On a CPU, updating the unused rows takes most of a small BERT's step. Every method gets this saving."""
    if not isinstance(model, BertPreTrainedModel) or torch.cuda.is_available():
        yield
        return
    table = model.get_input_embeddings()
    token_ids = torch.tensor(sorted({0, *chain.from_iterable(dataset["input_ids"][:])}))
    pruned = _PrunedEmbedding(table, token_ids)
    model.set_input_embeddings(pruned)
    try:
        yield
    finally:
        table.weight.data[token_ids] = pruned.weight.data
        model.set_input_embeddings(table)
