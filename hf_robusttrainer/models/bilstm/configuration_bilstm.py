from typing import Any

from transformers import PreTrainedConfig


class BiLSTMConfig(PreTrainedConfig):
    """Configuration of [`BiLSTMForSequenceClassification`].

    Args:
        vocab_size (`int`): Number of tokens.
        embedding_size (`int`): Width of the token embeddings.
        hidden_size (`int`): Width of the LSTM in each direction.
        dropout (`float`): Dropout on the embeddings and on the pooled features.
        token_dropout (`float`): Fraction of tokens whose whole embedding is zeroed in training.
        initializer_range (`float`): Standard deviation of the initial embeddings and linear layers.
        pad_token_id (`int`): The token that counts as padding when no attention mask is given.
        format_version (`int`): Version of the stored weights' layout.
    """

    model_type = "robusttrainer-bilstm"

    def __init__(
        self,
        vocab_size: int = 8000,
        embedding_size: int = 128,
        hidden_size: int = 256,
        dropout: float = 0.6,
        token_dropout: float = 0.3,
        initializer_range: float = 0.02,
        pad_token_id: int = 0,
        format_version: int = 1,
        **kwargs: Any,
    ) -> None:
        self.vocab_size = vocab_size
        self.embedding_size = embedding_size
        self.hidden_size = hidden_size
        self.dropout = dropout
        self.token_dropout = token_dropout
        self.initializer_range = initializer_range
        self.pad_token_id = pad_token_id
        self.format_version = format_version
        super().__init__(**kwargs)
