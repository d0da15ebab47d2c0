"""Duplicates, outliers and overlap between datasets, computed from what a run already holds. The model is not run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from transformers import PreTrainedTokenizerBase

from ...detection.outliers import compute_outlier_scores
from ...review.data_issues import build_data_issue_columns
from .inputs import StoredInputs, read_stored_inputs
from .texts import find_text_columns, find_truncated_texts
from .words import find_truncated_word_lists

# Embeddings are normalized, so with fewer features unrelated examples often have the same one.
MIN_FEATURE_COUNT = 8


@dataclass
class DataInspector:
    """Computes each data issue on first access and caches it for the run.

    Args:
        dataset: The user's dataset, with all its columns.
        model_dataset: The same as the data loader has it, without the columns that the model does not read.
        class_ids (`numpy.ndarray`): A class for each example, negative if it is unlabelled. Zeros if there are none.
        get_features (`Callable`): Returns the model's embedding of each example as finite floats, or `None`.
        tokens (`csr_array`, *optional*): Each example's token ids without padding, in order, as column indices.
        tokenizer (`PreTrainedTokenizerBase`, *optional*): The tokenizer that made `tokens`.
        eval_dataset (*optional*): A dataset, or a mapping of datasets, to search for duplicates of training examples.
    """

    dataset: Any
    model_dataset: Any
    class_ids: np.ndarray
    get_features: Callable[[], np.ndarray | None]
    tokens: csr_array | None = None
    tokenizer: PreTrainedTokenizerBase | None = None
    eval_dataset: Any = None

    @cached_property
    def text_columns(self) -> list[str]:
        """The string columns from which `tokens` were made."""
        return [] if self.tokens is None else find_text_columns(self.dataset, self.tokens, self.tokenizer)

    def _read_inputs(self, splits: list[Any]) -> StoredInputs | None:
        return read_stored_inputs(splits, self.model_dataset, self.text_columns)

    @cached_property
    def columns(self) -> pd.DataFrame:
        """The report's columns `duplicate_of`, `outlier_score`, `outlier` and, for stored text, `truncated`."""
        inputs = self._read_inputs([self.dataset]) or StoredInputs(len(self.class_ids))
        features = self.get_features()
        representations = [vectors for vectors in (features, inputs.vectors) if vectors is not None]
        if not inputs.text_fields and self.tokens is not None:
            inputs = StoredInputs(inputs.example_count, [self.tokens])
        elif inputs.vectors is None and features is not None and features.shape[1] >= MIN_FEATURE_COUNT:
            inputs = replace(inputs, vectors=features)
        outlier_scores = compute_outlier_scores(self.class_ids, representations, self.tokens)
        columns = build_data_issue_columns(inputs.find_duplicates(), outlier_scores)
        is_truncated = self._find_truncated_examples()
        return columns if is_truncated is None else columns.assign(truncated=is_truncated)

    def _find_truncated_examples(self) -> np.ndarray | None:
        if self.tokens is None or self.tokenizer is None:
            return None
        if self.text_columns:
            return find_truncated_texts(self.dataset, self.text_columns, self.tokens, self.tokenizer)
        return find_truncated_word_lists(self.dataset, self.tokens, self.tokenizer)

    def find_overlap(self, reference_dataset: Any) -> np.ndarray:
        """Return whether each example has a duplicate in `reference_dataset`; all false if they cannot be compared."""
        inputs = self._read_inputs([reference_dataset, self.dataset])
        return inputs.find_overlap(len(reference_dataset)) if inputs else np.zeros(len(self.class_ids), bool)

    @cached_property
    def evaluation_overlap(self) -> list[int]:
        """The number of evaluation examples with a duplicate in `dataset`, and their total. Empty if unknown."""
        if self.eval_dataset is None:
            return []
        splits = list(self.eval_dataset.values()) if isinstance(self.eval_dataset, Mapping) else [self.eval_dataset]
        inputs = self._read_inputs([self.dataset, *splits]) if splits else None
        if inputs is None:
            return []
        has_duplicate = inputs.find_overlap(len(self.class_ids))
        return [int(has_duplicate.sum()), len(has_duplicate)]
