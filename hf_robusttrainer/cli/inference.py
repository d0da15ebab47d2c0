"""Running a text classifier with as little padding and wasted computation as its exact logits allow."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ..models.first_token import find_positionwise_module, keep_first_token
from ..recipe.encoding import tokenize_texts

# Larger batches are no faster on a CPU, and their activations leave the cache.
MAX_CPU_BATCH_TOKENS = 512


def _group_by_length(lengths: np.ndarray, max_rows: int, max_tokens: float) -> Iterator[np.ndarray]:
    """Yield the indices of each batch, from the longest texts to the shortest."""
    remaining = np.argsort(-lengths, kind="stable")
    while len(remaining):
        row_count = int(np.clip(max_tokens / max(1, lengths[remaining[0]]), 1, max_rows))
        yield remaining[:row_count]
        remaining = remaining[row_count:]


def _pad(sequences: list[list[int]], value: int, side: str) -> torch.Tensor:
    width = max(1, *map(len, sequences))
    if side == "left":
        return torch.tensor([[value] * (width - len(sequence)) + sequence for sequence in sequences])
    return torch.tensor([sequence + [value] * (width - len(sequence)) for sequence in sequences])


@torch.inference_mode()
def compute_text_logits(
    model: Any, tokenizer: Any, texts: Sequence[str], batch_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the logits of each text, and its length in tokens after truncation."""
    logits = np.empty((len(texts), model.config.num_labels))
    if not len(texts):
        return logits, np.zeros(0, int)
    encodings = tokenize_texts(texts, tokenizer)
    lengths = np.array([len(token_ids) for token_ids in encodings["input_ids"]])
    padding_values = {"input_ids": tokenizer.pad_token_id, "token_type_ids": tokenizer.pad_token_type_id}
    max_tokens = MAX_CPU_BATCH_TOKENS if model.device.type == "cpu" else np.inf
    positionwise_module = find_positionwise_module(getattr(model, "network", model))
    for indices in _group_by_length(lengths, batch_size, max_tokens):
        batch = {
            name: _pad([column[index] for index in indices], padding_values.get(name) or 0, tokenizer.padding_side)
            for name, column in encodings.items()
        }
        with keep_first_token(positionwise_module):
            output = model(**{name: tensor.to(model.device) for name, tensor in batch.items()})
        logits[indices] = output.logits.cpu().double().numpy()
    return logits, lengths
