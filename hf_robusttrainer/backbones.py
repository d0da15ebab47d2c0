"""Building the model and tokenizer that a recipe or the command trains."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import AutoModelForSequenceClassification, AutoModelForTokenClassification

from .data.class_names import ClassMatcher
from .models import (
    BiLSTMConfig,
    BiLSTMForSequenceClassification,
    FNNConfig,
    FNNForTabularClassification,
    NgramBlendConfig,
    train_bilstm_tokenizer,
)
from .models.loading import explain_loading_errors, load_config, load_tokenizer
from .saving.config_attributes import remove_run_attributes
from .saving.provenance import CONFIG_KEY

BILSTM = "bilstm"
BILSTM_SETTINGS = {"learning_rate": 1e-3, "per_device_train_batch_size": 128, "num_train_epochs": 10}
FNN_SETTINGS = {"learning_rate": 1e-3, "per_device_train_batch_size": 256, "num_train_epochs": 5}
# A network that trains longer overfits the training projects, and predicts new ones worse.
DEFECT_SETTINGS = FNN_SETTINGS | {"learning_rate": 1e-4, "num_train_epochs": 2}
DEFECT_STEPS = 500
# A missed defect costs more than a false alarm, so the classes are nearly balanced.
DEFECT_PRIOR = "0.85"
PRETRAINED_SETTINGS = {"learning_rate": 5e-5, "per_device_train_batch_size": 16, "warmup_steps": 0.1}


def text_settings(name: str) -> dict[str, Any]:
    """Return the recipes' default training arguments for the model `name`."""
    return BILSTM_SETTINGS if name == BILSTM else PRETRAINED_SETTINGS


def _build_label_mappings(class_names: Sequence[str]) -> dict[str, Any]:
    id2label = dict(enumerate(class_names))
    return {"id2label": id2label, "label2id": {name: label for label, name in id2label.items()}}


def _get_output_layer(model: nn.Module) -> nn.Linear:
    return [module for module in model.modules() if isinstance(module, nn.Linear)][-1]


@torch.no_grad()
def _align_head(model: Any, previous_model: Any) -> None:
    """Give each class the output weights that the class of that name had. A new class gets their mean."""
    matcher = ClassMatcher(model.config.id2label.values())
    previous_ids = {matcher.find(name): label for label, name in previous_model.config.id2label.items()}
    layer, previous_layer = _get_output_layer(model), _get_output_layer(previous_model)
    for parameter, previous_parameter in zip(layer.parameters(), previous_layer.parameters(), strict=True):
        for label, name in model.config.id2label.items():
            previous_id = previous_ids.get(name)
            parameter[label] = previous_parameter.mean(0) if previous_id is None else previous_parameter[previous_id]


def _load_pretrained(
    name: str, auto_class: Any, settings: dict[str, Any], max_length: int, is_split_into_words: bool = False
) -> tuple[Any, Any]:
    stored_config = load_config(name)
    location = stored_config.name_or_path
    # Of a blend only the network trains on, since its n-gram model has fitted the earlier labels.
    is_blend = isinstance(stored_config, NgramBlendConfig)
    config = stored_config.network_config if is_blend else stored_config
    if is_blend and hasattr(stored_config, CONFIG_KEY):
        setattr(config, CONFIG_KEY, getattr(stored_config, CONFIG_KEY))
    remove_run_attributes(config)
    # It marks the command's input contract, which this run's `max_length` and tokenizer may no longer follow.
    vars(config).pop("text_separator", None)
    previous_id2label = config.id2label
    config.update({"name_or_path": location, **settings})

    with explain_loading_errors(name, "--model_name_or_path"):
        tokenizer = load_tokenizer(location, config=config)
        # A byte-level tokenizer recognizes the start of a word by the space before it.
        if is_split_into_words and "ByteLevel" in repr(tokenizer.backend_tokenizer.pre_tokenizer):
            tokenizer = load_tokenizer(location, config=config, add_prefix_space=True)
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        config.pad_token_id = tokenizer.pad_token_id
        model = auto_class.from_pretrained(
            location, config=stored_config, ignore_mismatched_sizes=True, dtype="float32"
        )
    model = model.network if is_blend else model
    shares_classes = not {*previous_id2label.values()}.isdisjoint(config.id2label.values())
    if shares_classes and previous_id2label != config.id2label:
        _align_head(model, auto_class.from_pretrained(location))

    # A saved tokenizer's `model_max_length` is that of its training run, so the architecture's is kept in the config.
    if not hasattr(model.config, "max_supported_tokens"):
        position_count = getattr(config, "max_position_embeddings", None) or tokenizer.model_max_length
        model.config.max_supported_tokens = min(tokenizer.model_max_length, position_count)
    tokenizer.model_max_length = min(max_length, model.config.max_supported_tokens)
    return model, tokenizer


def text_model(
    name: str,
    texts: Iterable[str],
    class_names: Sequence[str],
    max_length: int = 128,
    problem_type: str = "single_label_classification",
) -> tuple[Any, Any]:
    """Build a sequence classifier and its tokenizer.

    If `name` is a classifier already, the classes that it shares with `class_names` keep their output weights.

    Args:
        name (`str`): `"bilstm"`, a Hub name, or a checkpoint's directory or archive.
        texts (`Iterable[str]`): The training split's texts, from which the Bi-LSTM's tokenizer is learnt.
        class_names (`Sequence[str]`): The name of each class id.
        max_length (`int`): The most tokens to read.
        problem_type (`str`): As in the config of a Transformers model.

    Returns:
        The model, and a tokenizer whose `model_max_length` is `max_length`, or the model's limit if that is lower.

    Example:

    ```python
    model, tokenizer = text_model("distilbert/distilbert-base-uncased", [], ["bug", "question"])
    ```
    """
    settings = {"problem_type": problem_type, **_build_label_mappings(class_names)}
    if name == BILSTM:
        tokenizer = train_bilstm_tokenizer(texts)
        tokenizer.model_max_length = max_length
        return BiLSTMForSequenceClassification(BiLSTMConfig(len(tokenizer), **settings)), tokenizer
    return _load_pretrained(name, AutoModelForSequenceClassification, settings, max_length)


def token_model(name: str, class_names: Sequence[str], max_length: int = 128) -> tuple[Any, Any]:
    """As [`text_model`], for a class at each token. The tokenizer takes texts that are split into words."""
    if name == BILSTM:
        raise ValueError("The Bi-LSTM classifies whole texts. Name a Transformer with --model_name_or_path.")
    settings = _build_label_mappings(class_names)
    return _load_pretrained(name, AutoModelForTokenClassification, settings, max_length, is_split_into_words=True)


def freeze_lower_layers(model: nn.Module, share: float) -> None:
    """Freeze the fraction `share` of a Transformer's layers and the embeddings, so the backward pass stops there."""
    if not 0 <= share <= 1:
        raise ValueError(f"--frozen_share {share} must be from 0 to 1.")
    module_lists = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
    layers = max(module_lists, key=len, default=nn.ModuleList())
    if frozen_count := int(share * len(layers)):
        last_frozen = list(layers[frozen_count - 1].parameters())[-1]
        for parameter in model.parameters():
            parameter.requires_grad_(False)
            if parameter is last_frozen:
                break
        # Relative position embeddings are read by every layer, and are registered after the layers.
        for module in model.modules():
            if isinstance(module, nn.Embedding):
                module.requires_grad_(False)


def table_model(
    features: np.ndarray, class_names: Sequence[str], feature_names: list[str] | None = None
) -> FNNForTabularClassification:
    """Build the paper's FNN.

    Args:
        features (`numpy.ndarray`): The training split's features, to which the scaling is fitted.
        class_names (`Sequence[str]`): The name of each class id.
        feature_names (`list[str]`, *optional*): The columns' names, by which the command finds them in a file.

    Returns:
        [`FNNForTabularClassification`]: An untrained model.

    Example:

    ```python
    model = table_model(np.eye(2), ["clean", "defective"], ["lines", "commits"])
    ```
    """
    config = FNNConfig(features.shape[1], feature_names, **_build_label_mappings(class_names))
    return FNNForTabularClassification(config).fit_scaling(features)
