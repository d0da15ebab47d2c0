"""The memorization test, which decides how far training follows the detector instead of the given labels.

A flagged label may follow a rule that only fine-tuning can learn. So flagged rows first train as they are, except for
a control group. What the model then predicts for the control rows too, it has learned. What it predicts only for the
rows that it has trained on, it has memorized. With `p` as the model's probability of the label in the last epoch:

    gap = mean(p | flagged, trained) - mean(p | flagged, control) - standard error
    correction = clamp(max of gap over epochs / (FULL_CORRECTION_GAP / number of classes), 0, 1)
    fit_i = max(0, 2 p_i - 1)
    cleared_i = fit_i * min(1, mean(fit | flagged, control) / mean(fit | flagged, trained))

The report multiplies each error probability by `1 - cleared_i`, and training also multiplies it by `correction`.
"""

from dataclasses import replace

import torch
from torch import Tensor

from .labels import UNLABELLED, LabelSet
from .posterior import DetectorOutputs, LabelPosterior

# In units of the probability that a uniform guess gives to a label.
FULL_CORRECTION_GAP = 0.3
CONTROL_FRACTION, MIN_CONTROL_COUNT = 0.1, 10


def select_control_group(flagged: Tensor, random_keys: Tensor) -> Tensor:
    """Return a mask of the `flagged` labels with the lowest `random_keys`, which duplicates share."""
    flagged_count = int(flagged.sum())
    control_count = min(max(int(CONTROL_FRACTION * flagged_count), MIN_CONTROL_COUNT), flagged_count // 2)
    keys = random_keys.view(-1, *[1] * (flagged.ndim - 1)).expand_as(flagged)
    return flagged & (keys < keys.masked_fill(~flagged, 1).flatten().kthvalue(control_count + 1).values)


def measure_memorization(
    label_probability: Tensor, flagged: Tensor, is_control: Tensor, class_count: int
) -> tuple[float, Tensor]:
    """Return one epoch's `correction`, and `cleared` for each label.

    Args:
        label_probability (`Tensor`): The model's probability of each label in that epoch, or NaN if it was not seen.
        flagged (`Tensor`): Whether the detector flags the label.
        is_control (`Tensor`): Whether the label was excluded from training.
        class_count (`int`): The number of values that a label can have.
    """
    flagged = flagged & ~label_probability.isnan()
    is_trained, is_control = flagged & ~is_control, flagged & is_control
    trained, control = label_probability[is_trained], label_probability[is_control]
    if not len(trained) or not len(control):
        return 0.0, torch.zeros_like(label_probability)
    standard_error = label_probability[flagged].std() * (1 / len(trained) + 1 / len(control)) ** 0.5
    gap = float(trained.mean() - control.mean() - standard_error)
    fit = (2 * label_probability - 1).clamp(min=0)
    generalization = (fit[is_control].mean() / fit[is_trained].mean().clamp(min=1e-6)).clamp(max=1)
    return min(max(gap * class_count / FULL_CORRECTION_GAP, 0.0), 1.0), (generalization * fit).where(flagged, 0)


def scale_errors(
    posterior: LabelPosterior, factor: Tensor | float, labels: LabelSet, keeps_alternative: bool = True
) -> LabelPosterior:
    """Multiply the error probabilities by `factor`. Without `keeps_alternative`, the alternative gets no weight."""
    alternative_weight = posterior.second_weight.where(posterior.target == labels.given, posterior.weight)
    alternative_fraction = alternative_weight / posterior.score.clamp(min=1e-6) * keeps_alternative
    scaled = LabelPosterior.from_scores(posterior.score * factor, posterior.alternative, alternative_fraction, labels)
    return scaled.replace_where(labels.given == UNLABELLED, posterior)


def clear_outputs(outputs: DetectorOutputs, cleared: Tensor) -> DetectorOutputs:
    return replace(outputs, error_probability=outputs.error_probability * (1 - cleared.flatten()))
