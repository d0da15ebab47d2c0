from typing import Any

from transformers import AutoConfig, BertConfig, PreTrainedConfig


class NgramBlendConfig(PreTrainedConfig):
    """Configuration of [`NgramBlendForSequenceClassification`].

    Args:
        network_config (`PreTrainedConfig` or `dict`): Configuration of the fine-tuned sequence classifier.
        num_ngrams (`int`): Number of hashed tokens and token pairs that the linear model knows, and one for padding.
        num_buckets (`int`): Number of values that the n-grams are hashed to.
        ngram_share (`float`): The linear model's weight in the logits.
        format_version (`int`): Version of the stored weights' layout.
    """

    model_type = "robusttrainer-ngram-blend"
    sub_configs = {"network_config": AutoConfig}  # noqa: RUF012

    def __init__(
        self,
        network_config: Any = None,
        num_ngrams: int = 1,
        num_buckets: int = 1,
        ngram_share: float = 0.5,
        format_version: int = 1,
        **kwargs: Any,
    ) -> None:
        if isinstance(network_config, dict):
            network_config = AutoConfig.for_model(**network_config)
        self.network_config = network_config or BertConfig()
        self.num_ngrams = num_ngrams
        self.num_buckets = num_buckets
        self.ngram_share = ngram_share
        self.format_version = format_version
        super().__init__(**kwargs)
