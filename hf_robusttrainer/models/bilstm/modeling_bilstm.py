import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.loss.loss_utils import ForSequenceClassificationLoss
from transformers.modeling_outputs import SequenceClassifierOutput

from .configuration_bilstm import BiLSTMConfig


def _reorder(states: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    return states.gather(1, positions[..., None].expand_as(states))


class BiLSTMForSequenceClassification(PreTrainedModel):
    """A one-layer bidirectional LSTM with attention pooling, the paper's model for bug reports."""

    config_class = BiLSTMConfig
    base_model_prefix = "bilstm"

    def __init__(self, config: BiLSTMConfig) -> None:
        super().__init__(config)
        self.embeddings = nn.Embedding(config.vocab_size, config.embedding_size, padding_idx=config.pad_token_id)
        self.token_dropout = nn.Dropout1d(config.token_dropout)
        self.dropout = nn.Dropout(config.dropout)
        # One LSTM for each direction: packed sequences would be slower on a CPU and would wait on a GPU.
        self.forward_lstm = nn.LSTM(config.embedding_size, config.hidden_size, batch_first=True)
        self.backward_lstm = nn.LSTM(config.embedding_size, config.hidden_size, batch_first=True)
        self.attention = nn.Linear(2 * config.hidden_size, 1, bias=False)
        self.classifier = nn.Linear(2 * config.hidden_size, config.num_labels)
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
    ) -> SequenceClassifierOutput:
        is_token = input_ids != self.config.pad_token_id if attention_mask is None else attention_mask.bool()
        # With the padding moved to the end in both directions, no token's state has read any.
        is_token, order = is_token.sort(dim=1, descending=True, stable=True)
        input_ids = input_ids.gather(1, order).masked_fill(~is_token, self.config.pad_token_id)
        last = (is_token.sum(1, keepdim=True) - 1).clamp(min=0)
        positions = torch.arange(input_ids.shape[1], device=input_ids.device)
        is_padding = positions > last
        mirrored = torch.where(is_padding, positions, last - positions)

        embedded = self.dropout(self.token_dropout(self.embeddings(input_ids)))
        backward_states = _reorder(self.backward_lstm(_reorder(embedded, mirrored))[0], mirrored)
        states = torch.cat([self.forward_lstm(embedded)[0], backward_states], dim=2)

        weights = self.attention(states.tanh()).masked_fill(is_padding[..., None], -torch.inf).softmax(1)
        logits = self.classifier(self.dropout((weights.mT @ states).squeeze(1)))
        loss = None if labels is None else ForSequenceClassificationLoss(labels, logits, self.config)
        return SequenceClassifierOutput(loss=loss, logits=logits)
