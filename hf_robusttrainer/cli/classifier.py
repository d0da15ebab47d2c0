"""A saved model that is applied to a file's rows."""

import sys
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from accelerate import PartialState
from tqdm.auto import tqdm
from transformers import AutoModelForSequenceClassification

from ..data.column_names import find_column
from ..data.example_reader import ExampleReader
from ..data.features import feature_matrix
from ..models import FNNForTabularClassification
from ..models.loading import explain_loading_errors, load_tokenizer
from ..tasks import create_scorer, get_file_column
from .inference import compute_text_logits

# Rows are sorted by length, and their outputs held in memory, a chunk at a time.
CHUNK_SIZE = 4096
# For a model with neither a tokenizer limit nor position embeddings.
FALLBACK_MAX_TOKENS = 100_000


class Classifier:
    """A trained sequence classifier or FNN, with its tokenizer and its scorer.

    Args:
        name (`str`): The model's directory or Hub name.
        batch_size (`int`): The most rows in a batch.
        argument (`str`): What an error calls the command's argument for `name`.
    """

    def __init__(self, name: str, batch_size: int = 32, argument: str = "its directory or Hub name") -> None:
        with explain_loading_errors(name, argument):
            model, loading_info = AutoModelForSequenceClassification.from_pretrained(name, output_loading_info=True)
        if loading_info["missing_keys"]:
            raise ValueError(f"{name} is not a trained classifier. Train one with robusttrainer train.")
        self.name, self.batch_size = name, batch_size
        self.model, self.config = model.to(PartialState().device), model.config
        self.scorer = create_scorer(self.config)
        self.is_tabular = isinstance(model, FNNForTabularClassification)
        self.input_columns = getattr(self.config, "feature_names" if self.is_tabular else "text_columns", None) or []
        self.truncated_count = 0
        if self.is_tabular:
            if not self.input_columns:
                raise ValueError(f"{name} does not name its features. Set feature_names in its config.json.")
            return
        with explain_loading_errors(name, argument):
            self.tokenizer = load_tokenizer(name)
        position_count = getattr(self.config, "max_position_embeddings", None) or FALLBACK_MAX_TOKENS
        self.tokenizer.model_max_length = min(self.tokenizer.model_max_length, position_count)

    def create_reader(self, flags: Namespace) -> ExampleReader:
        """Create a reader of the model's input columns, or of those in `flags`."""
        self.scorer.validate_flags(vars(flags))
        return ExampleReader(
            file_column=get_file_column(self.scorer.task),
            text_columns=flags.text_columns or self.input_columns,
            encoding=flags.encoding,
        )

    def read_inputs(self, reader: ExampleReader, table: pd.DataFrame, flags: Namespace) -> pd.DataFrame:
        """Return what the model reads of each row: its features, or its `text`."""
        if self.is_tabular:
            return pd.DataFrame(feature_matrix(table, self.input_columns), table.index)
        missing_columns = [name for name in self.input_columns if not find_column(table, name)]
        if missing_columns and not flags.text_columns:
            raise ValueError(
                f"The model was trained on the columns {self.input_columns}, and {flags.rows} lacks {missing_columns}. "
                f"Name the ones to read with --text_columns. The columns are {list(table.columns)}."
            )
        if not reader.text_columns:
            print(f"The model names no text columns. Reading {reader.get_text_columns(table)}.", file=sys.stderr)
        return reader.get_texts(table)

    def _compute_logits(self, inputs: pd.DataFrame) -> np.ndarray:
        if self.is_tabular:
            with torch.inference_mode():
                features = torch.tensor(inputs.to_numpy(), device=self.model.device)
                return self.model(features).logits.cpu().double().numpy()
        logits, lengths = compute_text_logits(self.model, self.tokenizer, inputs["text"].tolist(), self.batch_size)
        self.truncated_count += int((lengths == self.tokenizer.model_max_length).sum())
        return logits

    def iterate_outputs(self, inputs: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        """Yield each chunk of `inputs` with its probabilities, or with the numbers of a regression."""
        with tqdm(total=len(inputs), desc="Predicting", unit="row", leave=False, disable=None) as progress:
            for start in range(0, len(inputs), CHUNK_SIZE):
                chunk = inputs.iloc[start : start + CHUNK_SIZE]
                yield chunk, self.scorer.compute_outputs(self._compute_logits(chunk))
                progress.update(len(chunk))

    def compute_outputs(self, inputs: pd.DataFrame) -> np.ndarray:
        return np.concatenate([outputs for _, outputs in self.iterate_outputs(inputs)])

    def describe_truncation(self, row_count: int) -> str:
        return f"{self.truncated_count:,} of {row_count:,} texts are cut at {self.tokenizer.model_max_length:,} tokens."
