"""The two heads that `method="auto"` fits: the warm start before the first step, and the refit of stage 2."""

import math

from torch import Tensor

from .refit import Head, RefitData, fit_head
from .validation import measure_evidence

# Both penalties are divided by the number of rows.
REFIT_PENALTY, WARM_START_PENALTY = 30, 1000
# Full balancing overfits rare classes in features that have been trained on them, and none neglects the rarest ones.
REFIT_BALANCE = 0.1
# In standard errors. The validation targets are the detector's, which favour a head that is fitted to its targets.
REFIT_MARGIN = 1.5
TYPICAL_DROPOUT = 0.1
# Pretrained encoders are below 100. An untrained one is far above this, since its features hardly depend on the input.
MAX_NOISE_RATIO = 1000
# Calibration never sharpens: the validation rows lack the rarest classes, so they would always favour that.
INVERSE_TEMPERATURES = [2 ** (-step / 10) for step in range(21)]


def _fit_with_balanced_classes(head: Head, data: RefitData, penalty: float, balance: float = 1.0) -> Head:
    """Fit with reweighted classes, so that rare ones get decision boundaries too, and restore the class prior."""
    if data.task.has_label_per_output:
        return fit_head(head, data, penalty)
    shift = data.task.compute_prior_shift(data.class_prior, balance)
    return fit_head(head.add_to_logits(shift, data), data.balance_classes(balance), penalty).add_to_logits(-shift, data)


def fit_initial_head(head: Head, data: RefitData) -> Head:
    """Linear probing before fine-tuning (Kumar et al., 2022).

    Dropout adds noise in proportion to the features' mean square, and large weights amplify it. The penalty therefore
    grows with the ratio of that mean square to the features' variance. Above `MAX_NOISE_RATIO`, `head` is returned.
    """
    noise_ratio = float(data.features.square().mean() / data.features.var(0).mean().clamp(min=1e-12))
    if noise_ratio > MAX_NOISE_RATIO:
        return head
    penalty = WARM_START_PENALTY / (len(data.features) + 1000) * (1 + TYPICAL_DROPOUT * noise_ratio)
    return _fit_with_balanced_classes(head, data, penalty)


def refit_head(head: Head, data: RefitData) -> Head:
    """Classifier re-training (Kang et al., 2020), regularized towards `head`."""
    return _fit_with_balanced_classes(head, data, REFIT_PENALTY / len(data.features), REFIT_BALANCE)


def _compute_step_fraction(candidate: Head, head: Head, held_out: RefitData, margin: float = 0.0) -> float:
    """Return how far to move: `2 * P(candidate is better by margin standard errors) - 1`, and at least 0."""
    evidence = measure_evidence(held_out.task, candidate(held_out.features), head(held_out.features), held_out.targets)
    return max(0.0, math.erf((evidence - margin) / math.sqrt(2)))


def compute_inverse_temperature(head: Head, held_out: RefitData) -> float:
    """Return the factor for the logits that calibrates `head` (Guo et al., 2017), as far as evidence supports it."""
    logits = head(held_out.features)
    factor = min(INVERSE_TEMPERATURES, key=lambda factor: held_out.compute_loss(logits * factor))
    return 1 + (factor - 1) * _compute_step_fraction(head.scale_logits(factor), head, held_out)


def compute_refit_weight(head: Head, data: RefitData, is_held_out: Tensor) -> float:
    """Return how far to move from `head` to its refit, from a trial that is tested on the rows `is_held_out`."""
    if is_held_out.sum() < 2 or is_held_out.all():
        return 0.0
    candidate = refit_head(head, data.select_rows(~is_held_out))
    return _compute_step_fraction(candidate, head, data.select_rows(is_held_out), REFIT_MARGIN)
