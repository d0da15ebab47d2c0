from itertools import pairwise

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn
from transformers import PreTrainedModel
from transformers.loss.loss_utils import ForSequenceClassificationLoss
from transformers.modeling_outputs import SequenceClassifierOutput

from ...numerics import signed_log
from .configuration_fnn import FNNConfig


def _compute_finite_logs(features: torch.Tensor) -> torch.Tensor:
    """Values that are not finite become NaN."""
    return signed_log(features).nan_to_num(torch.nan, torch.nan, torch.nan)


class FNNForTabularClassification(PreTrainedModel):
    """The paper's feed-forward network for tables. It takes raw features: the scaling is part of its weights."""

    config_class = FNNConfig
    base_model_prefix = "fnn"
    main_input_name = "features"
    feature_mean: torch.Tensor
    feature_scale: torch.Tensor

    def __init__(self, config: FNNConfig) -> None:
        super().__init__(config)
        self.register_buffer("feature_mean", torch.zeros(config.num_features))
        self.register_buffer("feature_scale", torch.ones(config.num_features))
        self.layers = nn.Sequential()
        for width_in, width_out in pairwise([config.num_features, *config.hidden_sizes]):
            self.layers.extend(nn.Sequential(nn.Linear(width_in, width_out), nn.ReLU(), nn.Dropout(config.dropout)))
        self.classifier = nn.Linear(config.hidden_sizes[-1], config.num_labels)
        self.post_init()

    def fit_scaling(self, features: ArrayLike) -> "FNNForTabularClassification":
        """Fit each column's mean and standard deviation, on a log scale.

        A missing value then counts as the column's mean. A constant or empty column is ignored.

        Args:
            features (array of shape `(rows, num_features)`): The training split's features.

        Returns:
            [`FNNForTabularClassification`]: This model.

        Example:

        ```python
        model = FNNForTabularClassification(FNNConfig(features.shape[1])).fit_scaling(features)
        ```
        """
        logs = _compute_finite_logs(torch.from_numpy(np.array(features, dtype=np.float64)))
        mean = logs.nanmean(0)
        standard_deviation = (logs - mean).square().nanmean(0).sqrt()
        self.feature_mean.copy_(mean.nan_to_num())
        self.feature_scale.copy_(torch.where(standard_deviation > 1e-6, 1 / standard_deviation, 0))
        return self

    def forward(self, features: torch.Tensor, labels: torch.Tensor | None = None) -> SequenceClassifierOutput:
        scaled = ((_compute_finite_logs(features.float()) - self.feature_mean) * self.feature_scale).nan_to_num()
        logits = self.classifier(self.layers(scaled.to(self.feature_mean.dtype)))
        loss = None if labels is None else ForSequenceClassificationLoss(labels, logits, self.config)
        return SequenceClassifierOutput(loss=loss, logits=logits)
