from collections.abc import Sequence
from typing import Any

from transformers import PreTrainedConfig


class FNNConfig(PreTrainedConfig):
    """Configuration of [`FNNForTabularClassification`].

    Args:
        num_features (`int`): Number of input columns.
        feature_names (`list[str]`, *optional*): The columns' names, in the order that the model reads them.
        hidden_sizes (`list[int]`): Width of each hidden layer.
        dropout (`float`): Dropout after each hidden layer.
        initializer_range (`float`): Standard deviation of the initial weights.
        format_version (`int`): Version of the stored weights' layout.
    """

    model_type = "robusttrainer-fnn"

    def __init__(
        self,
        num_features: int = 65,
        feature_names: list[str] | None = None,
        hidden_sizes: Sequence[int] = (500, 1000),
        dropout: float = 0.0,
        initializer_range: float = 0.02,
        format_version: int = 1,
        **kwargs: Any,
    ) -> None:
        self.num_features = num_features
        self.feature_names = feature_names
        self.hidden_sizes = list(hidden_sizes)
        self.dropout = dropout
        self.initializer_range = initializer_range
        self.format_version = format_version
        super().__init__(**kwargs)
