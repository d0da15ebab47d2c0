"""Converting a frame of rows, with the columns `text`, `label` and optionally `id`, to a model's inputs."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from datasets import Dataset

from ..tasks import find_file_column

# A tokenizer processes a whole text before it truncates it, so texts are cut at this many characters for each token
# that is kept. A token has about four. The rest leaves room for markup that the tokenizer skips.
CHARACTERS_PER_TOKEN = 64

Encoder = Callable[[pd.DataFrame], Dataset]


def get_max_characters(tokenizer: Any) -> int:
    """Return the length at which a text is cut. A tokenizer that keeps the end of a text needs all of it."""
    if tokenizer.truncation_side == "left":
        return sys.maxsize
    return CHARACTERS_PER_TOKEN * tokenizer.model_max_length


def tokenize_texts(texts: Iterable[str], tokenizer: Any) -> dict[str, list[list[int]]]:
    max_characters = get_max_characters(tokenizer)
    return dict(tokenizer([text[:max_characters] for text in texts], truncation=True))


def add_token_columns(dataset: Dataset, tokenizer: Any, **map_options: Any) -> Dataset:
    return dataset.map(
        lambda texts: tokenize_texts(texts, tokenizer),
        input_columns="text",
        batched=True,
        desc="Tokenizing",
        **map_options,
    )


def build_identity_dataset(rows: pd.DataFrame) -> Dataset:
    """Return the columns from which a report computes the rows' fingerprints."""
    return Dataset.from_pandas(rows.filter(["id", "text"]), preserve_index=False)


def add_label_column(inputs: Dataset, labels: pd.Series, name: str = "label") -> Dataset:
    """Add class ids, multi-hot lists or numbers. A missing label is -100, or NaN among numbers."""
    values = find_file_column(labels).to_array(labels)
    if values.ndim == 1:
        return inputs.add_column(name, values)
    offsets = np.arange(len(values) + 1) * values.shape[1]
    return inputs.add_column(name, pa.ListArray.from_arrays(offsets, values.astype(np.float32).ravel()))
