import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput

from .configuration_ngram_blend import NgramBlendConfig

NO_NGRAM = -1
PRIME, MULTIPLIER = 2**31 - 1, 1_583_458_089


def count_ngrams(input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
    """A key for each distinct token and pair of tokens in a row, and how often it occurs. `NO_NGRAM` is padding."""
    input_ids, is_token = input_ids.long(), attention_mask.bool()
    pairs = (input_ids[:, :-1] + 1) * 2**32 + input_ids[:, 1:]
    is_ngram = torch.cat([is_token, is_token[:, :-1] & is_token[:, 1:]], dim=1)
    keys = torch.cat([input_ids, pairs], dim=1).where(is_ngram, NO_NGRAM).sort().values
    first, end = torch.searchsorted(keys, keys), torch.searchsorted(keys, keys, right=True)
    return keys.where(first == torch.arange(keys.shape[1], device=keys.device), NO_NGRAM), end - first


def hash_ngrams(keys: Tensor, num_buckets: int) -> Tensor:
    """Many pairs share a bucket. A list of the pairs themselves could be chained back into the training texts."""
    mixed = ((keys >> 32) * MULTIPLIER % PRIME + keys % 2**32) * MULTIPLIER % PRIME
    return (mixed % num_buckets).where(keys != NO_NGRAM, NO_NGRAM)


class NgramBlendForSequenceClassification(PreTrainedModel):
    """A fine-tuned `network` whose logits are blended with a linear model's, on TF-IDF of the same tokens."""

    config_class = NgramBlendConfig
    base_model_prefix = "ngram_blend"
    _supports_sdpa = True
    ngram_keys: Tensor
    ngram_rarity: Tensor  # Each n-gram's idf, under the name that stored models have.
    ngram_weight: Tensor
    ngram_bias: Tensor

    def __init__(self, config: NgramBlendConfig, network: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        self.register_buffer("ngram_keys", torch.full((config.num_ngrams,), NO_NGRAM))
        self.register_buffer("ngram_rarity", torch.zeros(config.num_ngrams))
        self.register_buffer("ngram_weight", torch.zeros(config.num_ngrams, config.num_labels))
        self.register_buffer("ngram_bias", torch.zeros(config.num_labels))
        if network is None:
            self.network = AutoModelForSequenceClassification.from_config(config.network_config)
        self.post_init()
        # Only now, because `post_init` may initialise the weights that it finds.
        if network is not None:
            self.network = network

    def compute_tfidf(self, keys: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """From `count_ngrams`, each n-gram's index in `ngram_keys` and its value, which is 0 if it is not known."""
        keys = hash_ngrams(keys, self.config.num_buckets)
        indices = torch.searchsorted(self.ngram_keys, keys).clamp(max=len(self.ngram_keys) - 1)
        values = (self.ngram_keys[indices] == keys) * (1 + counts.log()) * self.ngram_rarity[indices]
        return indices, nn.functional.normalize(values)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
    ) -> SequenceClassifierOutput:
        attention_mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        network_logits = self.network(input_ids=input_ids, attention_mask=attention_mask, **types).logits
        indices, values = self.compute_tfidf(*count_ngrams(input_ids, attention_mask))
        ngram_logits = (values[..., None] * self.ngram_weight[indices]).sum(1) + self.ngram_bias
        logits = network_logits.float().lerp(ngram_logits, self.config.ngram_share)
        loss = None if labels is None else nn.functional.cross_entropy(logits, labels)
        return SequenceClassifierOutput(loss=loss, logits=logits)
