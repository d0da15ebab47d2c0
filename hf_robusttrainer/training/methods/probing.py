"""The first detection pass, on features from weights that have not seen the labels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from ...detection import LabelPosterior, SignalScores
from ...detection.interface import Transform
from ...numerics import identity
from ..initial_weights import has_seen_examples, load_base_weights, randomize_weights, restore_weights_afterwards
from .base import Method

HIDDEN_STATE_SCALE = 2


@dataclass(frozen=True)
class SampleFeatures:
    """
    Args:
        values (`Tensor`): For `labels.sample`, the head's input followed by any mean hidden states.
        has_trained_head (`bool`): Whether the model's head already predicts the labels.
        has_seen_labels (`bool`): Whether the model may have been trained on these rows.
    """

    values: Tensor
    has_trained_head: bool
    has_seen_labels: bool


def _read_sample(method: Method) -> Tensor:
    return method.validate_features(_read_features(method, method.labels.sample, identity), method.labels.sample)


def _read_features(method: Method, rows: Tensor, transform: Transform) -> Tensor:
    return method.setup.reader.read(rows, transform, add_hidden_states=method.setup.statistics.positions is None)


def _is_head_trained(method: Method, features: Tensor) -> bool:
    head_inputs = features[:, : method.setup.head.in_features]
    data = method.create_refit_data(head_inputs, LabelPosterior.from_given_labels(method.labels))
    return data.is_predicted_by(method.get_head())


def compute_probe_scores(method: Method, features: Tensor) -> SignalScores:
    """Run the probes. `features` are those of the sample, and the other rows are read on demand."""
    width, scales = method.setup.head.in_features, torch.ones_like(features[0])
    variances = features.var(0, correction=0)
    scales[width:] = HIDDEN_STATE_SCALE * (variances[:width].sum() / variances[width:].sum()).sqrt().nan_to_num(
        1, 1
    ).clamp(min=1e-3)

    def read_features(rows: Tensor, transform: Transform) -> Tensor:
        if rows is method.labels.sample:
            return transform(features * scales)
        return method.validate_features(_read_features(method, rows, lambda part: transform(part * scales)), rows)

    with torch.no_grad():
        scores = method.task.create_signal().compute_scores(
            method.setup.create_detection_data(read_features), method.labels
        )
    return method.context.broadcast_fields(scores)


@contextmanager
def use_unseen_weights(method: Method, is_training_set: bool) -> Iterator[SampleFeatures]:
    """Within the block, the model's weights have not been trained on the rows of `method`.

    Weights that were trained on a wrong label would confirm it. If the model may have seen these rows, it temporarily
    gets the weights of its base model, or random ones if there is no base model.
    """
    model, features = method.context.model, _read_sample(method)
    has_trained_head = _is_head_trained(method, features)
    is_seen = has_seen_examples(model, method.setup.user_dataset) if is_training_set else False
    if not (has_trained_head if is_seen is None else is_seen):
        yield SampleFeatures(features, has_trained_head, has_seen_labels=False)
        return
    with restore_weights_afterwards(model):
        has_base_weights = load_base_weights(model)
        if has_base_weights:
            features = _read_sample(method)
        if not has_base_weights or _is_head_trained(method, features):
            randomize_weights(model, method.context.args.seed)
            features = _read_sample(method)
        yield SampleFeatures(features, has_trained_head, has_seen_labels=True)
