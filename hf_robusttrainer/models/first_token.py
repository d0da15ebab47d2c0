"""Skipping the part of an encoder's last layer whose result the classification head never reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

# For each classifier that reads only the first token: the list of layers in its base model, and the module of a layer
# from which on each position is computed independently of the others.
_BERT_PATHS = ("encoder.layer", "attention.output")
POSITIONWISE_MODULE_PATHS = {
    "BertForSequenceClassification": _BERT_PATHS,
    "CamembertForSequenceClassification": _BERT_PATHS,
    "DistilBertForSequenceClassification": ("transformer.layer", "sa_layer_norm"),
    "ElectraForSequenceClassification": _BERT_PATHS,
    "RobertaForSequenceClassification": _BERT_PATHS,
    "XLMRobertaForSequenceClassification": _BERT_PATHS,
}


def find_positionwise_module(model: Any) -> nn.Module | None:
    """Return the module to pass to `keep_first_token`, or `None` unless `model` is one of the classifiers above.

    A subclass does not count, since it may pool over all tokens. Nor does a model whose hidden states are observed.
    """
    model = model.get_base_model() if hasattr(model, "peft_config") and hasattr(model, "get_base_model") else model
    model_class = type(model)
    paths = POSITIONWISE_MODULE_PATHS.get(model_class.__name__)
    if paths is None or not model_class.__module__.startswith("transformers.") or model.config.chunk_size_feed_forward:
        return None
    last_layer = model.base_model.get_submodule(paths[0])[-1]
    affected_modules = [model.base_model, model.base_model.get_submodule(paths[0].split(".")[0]), *last_layer.modules()]
    if model.config.output_hidden_states or any(module._forward_hooks for module in affected_modules):
        return None
    return last_layer.get_submodule(paths[1])


def _slice_inputs(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(hidden_states[:, :1] for hidden_states in inputs)


@contextmanager
def keep_first_token(module: nn.Module | None) -> Iterator[None]:
    """Within the block, compute only the first token from `module` on. The logits and gradients are unchanged."""
    if module is None:
        yield
        return
    with module.register_forward_pre_hook(_slice_inputs):
        yield
