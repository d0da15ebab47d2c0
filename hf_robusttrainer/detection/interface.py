"""The two extension points of detection: `LabelSignal` and `LabelIssueDetector`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from .labels import CHUNK_SIZE, LabelSet
from .posterior import LabelPosterior

Transform = Callable[[Tensor], Tensor]
FeatureReader = Callable[[Tensor, Transform], Tensor]


@dataclass(frozen=True)
class DetectionData:
    """The inputs of the rows, without their labels.

    Args:
        read_features (`Callable`): `read_features(indices, transform)` returns `transform` of those rows' features.
            It may run a model, so every process must request the same indices.
        tokens (`csr_array`, *optional*): Each row's token ids, in order, as its column indices.
        group_ids (`numpy.ndarray`, *optional*): Integers from 0 that rows of the same origin share.
    """

    read_features: FeatureReader
    tokens: csr_array | None = None
    group_ids: np.ndarray | None = None

    @classmethod
    def from_features(
        cls, features: Tensor, tokens: csr_array | None = None, group_ids: np.ndarray | None = None
    ) -> "DetectionData":
        """Wrap a feature matrix that is already in memory."""

        def read_features(indices: Tensor, transform: Transform) -> Tensor:
            return torch.cat([transform(features[chunk].float()) for chunk in indices.split(CHUNK_SIZE)])

        return cls(read_features, tokens, group_ids)


@dataclass(frozen=True)
class SignalScores:
    """What one signal predicts for each row. A higher score favours the class, or predicts a larger value.

    Args:
        scores (`Tensor`): Of shape `(predictors, rows, columns)`. NaN marks a row that the signal has not scored.
        candidates (`Tensor`, *optional*): For one class per row, the class id of each column, of shape
            `(rows, columns)`. Column 0 is the row's original label. If there are more classes than columns, the last
            column stands for all remaining classes. Without `candidates`, column `j` is the model's output `j`.
        embedding (`Tensor`, *optional*): An int8 projection of each row's inputs, which the label model reads.
        groups (`Tensor`, *optional*): The duplicate group of each row. A group is held out as a whole.
    """

    scores: Tensor
    candidates: Tensor | None = None
    embedding: Tensor | None = None
    groups: Tensor | None = None


class LabelSignal(Protocol):
    """A predictor of the labels from the inputs, such as a linear probe or the model in training."""

    def compute_scores(self, data: DetectionData, labels: LabelSet) -> SignalScores: ...


class LabelIssueDetector(Protocol):
    """Estimates the probability that each label is wrong. Register a custom one with [`register_detector`].

    Under `method="auto"`, `signals[0]` holds the out-of-fold scores of the probes. After the first epoch,
    `signals[1]` holds the mean logits of the model in training. The result must be deterministic.
    """

    def fit_predict(self, labels: LabelSet, signals: Sequence[SignalScores]) -> LabelPosterior: ...
