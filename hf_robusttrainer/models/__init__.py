"""The paper's two backbones, and the n-gram blend. Importing this module registers them with the Auto classes."""

from transformers import AutoConfig, AutoModelForSequenceClassification

from .bilstm.configuration_bilstm import BiLSTMConfig
from .bilstm.modeling_bilstm import BiLSTMForSequenceClassification
from .bilstm.tokenization_bilstm import train_bilstm_tokenizer
from .fnn.configuration_fnn import FNNConfig
from .fnn.modeling_fnn import FNNForTabularClassification
from .ngram_blend.configuration_ngram_blend import NgramBlendConfig
from .ngram_blend.modeling_ngram_blend import NgramBlendForSequenceClassification

AutoConfig.register(BiLSTMConfig.model_type, BiLSTMConfig)
AutoModelForSequenceClassification.register(BiLSTMConfig, BiLSTMForSequenceClassification)
# Transformers has no Auto class for tables, and this one has the same outputs.
AutoConfig.register(FNNConfig.model_type, FNNConfig)
AutoModelForSequenceClassification.register(FNNConfig, FNNForTabularClassification)
AutoConfig.register(NgramBlendConfig.model_type, NgramBlendConfig)
AutoModelForSequenceClassification.register(NgramBlendConfig, NgramBlendForSequenceClassification)
# Its two files are saved with it, so that a fine-tuned Transformer can still be deployed without this package.
NgramBlendConfig.register_for_auto_class()
NgramBlendForSequenceClassification.register_for_auto_class(AutoModelForSequenceClassification)

__all__ = [
    "BiLSTMConfig",
    "BiLSTMForSequenceClassification",
    "FNNConfig",
    "FNNForTabularClassification",
    "NgramBlendConfig",
    "NgramBlendForSequenceClassification",
    "train_bilstm_tokenizer",
]
