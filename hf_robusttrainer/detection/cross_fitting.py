"""The softmax regression through which annotations generalize from the annotated examples to all others."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..numerics import minimize
from .labels import LabelSet

FOLD_COUNT = 5
# With n annotated examples, prior variances are scaled by n / (n + max(HALF_VARIANCE_EXAMPLE_COUNT, num_classes)), so a
# few annotations cannot overturn the detector.
HALF_VARIANCE_EXAMPLE_COUNT = 20
# The standard deviations of the zero-mean Gaussian priors.
PRIOR_STD = {
    "prior": 0.3,
    "probes": 0.5,
    "label": 1.5,
    "pair": 1.5,
    "column_pair": 0.5,
    "label_inputs": 1.5,
    "inputs": 3.0,
}
# The value of the constant feature, next to an embedding of norm 1.
INTERCEPT_FEATURE = 0.25
CALIBRATION_STD = (0.3, 1.0)


class Predictors(NamedTuple):
    """What is known of each label position apart from its embedding. Each has the shape `(positions, classes)`.

    Args:
        log_prior (`Tensor`): The log-probabilities before the annotations that are fitted.
        label (`Tensor`): The original label, one-hot, or where that is unknown, an imputed one.
        log_probes (`Tensor`): The probes' out-of-fold log-probabilities.
    """

    log_prior: Tensor
    label: Tensor
    log_probes: Tensor


def get_positions(rows: Tensor, labels: LabelSet) -> Tensor:
    """Return the label positions of `rows`, which index the embedding. Each row has `labels.columns` positions."""
    return (rows[:, None] * labels.columns + torch.arange(labels.columns, device=rows.device)).flatten()


def replace_fitted_rows(values: Tensor, rows: Tensor, fitted_values: Tensor, fitted_rows: Tensor) -> Tensor:
    """Overwrite the `values` of the positions of those `rows` that are among the sorted `fitted_rows`."""
    is_fitted = torch.isin(rows, fitted_rows)
    by_row = values.reshape(len(rows), -1)
    by_row[is_fitted] = fitted_values.reshape(len(fitted_rows), -1)[torch.searchsorted(fitted_rows, rows[is_fitted])]
    return by_row.view_as(values)


class CrossFittedClassifier:
    """A softmax regression with Gaussian priors, fitted once for each fold on the other folds' examples.

    With the embedding `x`, the one-hot original label `l`, and the other `Predictors`, the logits are

        t * ((1 + prior) * log_prior + probes * log_probes + label * l + pair @ l
             + s * (inputs @ x + (label_inputs . x) * l)).

    `pair` is class-conditional noise and the second line is instance-dependent noise. All parameters are 0 without
    data, which leaves `log_prior`. The temperature `t` and the scale `s` are fitted to the out-of-fold logits (stacked
    generalization; Wolpert, 1992). Internally, logits have the shape `(folds, columns, classes, rows)`.

    Args:
        embedding (`Tensor`): `DetectorOutputs.embedding`.
        labels (`LabelSet`): The flat labels.
        rows (`Tensor`): The sorted rows of `embedding` to fit on.
        get_predictors (`Callable`, *optional*): Maps rows to `Predictors`. If omitted, the logits are `inputs @ x`.
    """

    def __init__(
        self,
        embedding: Tensor,
        labels: LabelSet,
        rows: Tensor,
        get_predictors: Callable[[Tensor], Predictors] | None = None,
    ) -> None:
        self.embedding, self.labels, self.rows, self.get_predictors = embedding, labels, rows, get_predictors
        examples = labels.get_examples(rows * labels.columns)
        # An example keeps its fold as annotations are added, so the estimates change gradually.
        self.folds = examples % FOLD_COUNT
        example_count = len(examples.unique())
        half_variance_count = max(HALF_VARIANCE_EXAMPLE_COUNT, labels.num_classes)
        self.prior_scale = (example_count / (example_count + half_variance_count)) ** 0.5
        self.features, self.predictors = self._get_features(rows), self._get_transposed_predictors(rows)
        # The solution lies in the span of the fitted rows, so fewer rows than features need fewer parameters.
        self.basis = None
        if len(rows) < len(self.features):
            self.basis, self.features = (part.to(self.features) for part in torch.linalg.qr(self.features.cpu()))

        columns, num_classes, width = labels.columns, labels.num_classes, len(self.features)
        shapes = {"inputs": (columns, num_classes, width)}
        if self.predictors is not None:
            self.label_classes = self.predictors.label.argmax(1).unique()
            shapes |= dict.fromkeys(["prior", "probes", "label"], (1, 1, 1))
            shapes |= {"label_inputs": (1, 1, width), "pair": (1, num_classes, len(self.label_classes))}
            if columns > 1:
                shapes["column_pair"] = (columns, num_classes, len(self.label_classes))
        self.parameters = {name: self.features.new_zeros(FOLD_COUNT, *shape) for name, shape in shapes.items()}
        # A diagonal preconditioner: L-BFGS works in units of the approximate posterior standard deviation.
        self.units = {}
        for name, parameter in self.parameters.items():
            curvature = len(rows) * columns / parameter[0].numel() / 2
            self.units[name] = ((PRIOR_STD[name] * self.prior_scale) ** -2 + curvature) ** -0.5
        self.calibration = self.features.new_zeros(2)

    def _transpose(self, values: Tensor) -> Tensor:
        """From `(positions, classes)` to `(columns, classes, rows)`."""
        return values.view(-1, self.labels.columns, self.labels.num_classes).permute(1, 2, 0)

    def _normalize_logits(self, logits: Tensor) -> Tensor:
        """From logits of shape `(columns, classes, rows)` to log-probabilities of shape `(positions, classes)`."""
        return logits.permute(2, 0, 1).flatten(0, 1).log_softmax(1)

    def _get_features(self, rows: Tensor) -> Tensor:
        return pad(normalize(self.embedding[rows].float()), (0, 1), value=INTERCEPT_FEATURE).T

    def _get_transposed_predictors(self, rows: Tensor) -> Predictors | None:
        if self.get_predictors is None:
            return None
        return Predictors._make(self._transpose(values).contiguous() for values in self.get_predictors(rows))

    def _compute_logit_terms(
        self, parameters: dict[str, Tensor], features: Tensor, predictors: Predictors | None
    ) -> tuple[Tensor, Tensor]:
        """Return the terms of the logits that do not depend on the embedding, and those that do."""
        weights = {name: self.units[name] * parameter for name, parameter in parameters.items()}
        input_term = weights["inputs"] @ features
        if predictors is None:
            return input_term.new_zeros(()).expand_as(input_term), input_term
        label_term = (weights["pair"] + weights.get("column_pair", 0)) @ predictors.label[:, self.label_classes]
        label_term = label_term.addcmul(1 + weights["prior"], predictors.log_prior)
        label_term = label_term.addcmul(weights["probes"], predictors.log_probes)
        label_term = label_term.addcmul(weights["label"], predictors.label)
        return label_term, input_term.addcmul(weights["label_inputs"] @ features, predictors.label)

    def _calibrate(self, label_term: Tensor, input_term: Tensor) -> Tensor:
        temperature, input_scale = (self.calibration * self.calibration.new_tensor(CALIBRATION_STD)).exp()
        return temperature * label_term.addcmul(input_scale, input_term)

    def _fit(self, compute_log_likelihood: Callable[[Tensor], Tensor], iterations: int) -> Tensor:
        """`compute_log_likelihood` reduces the class dimension of log-probabilities."""
        is_training = (self.folds != torch.arange(FOLD_COUNT).to(self.folds)[:, None])[:, None]

        def compute_loss() -> Tensor:
            label_term, input_term = self._compute_logit_terms(self.parameters, self.features, self.predictors)
            loss = -(compute_log_likelihood((label_term + input_term).log_softmax(-2)) * is_training).sum()
            for name, parameter in self.parameters.items():
                loss = loss + (self.units[name] / (PRIOR_STD[name] * self.prior_scale) * parameter).square().sum() / 2
            return loss

        minimize(compute_loss, self.parameters.values(), iterations)
        terms = self._compute_logit_terms(self.parameters, self.features, self.predictors)
        label_term, input_term = (term.gather(0, self.folds.expand_as(term[:1]))[0] for term in terms)

        def compute_calibration_loss() -> Tensor:
            log_likelihood = compute_log_likelihood(self._calibrate(label_term, input_term).log_softmax(-2))
            return ((self.calibration / self.prior_scale).square().sum() / 2 - log_likelihood.sum()) / len(self.rows)

        minimize(compute_calibration_loss, [self.calibration], iterations // 2)
        self.out_of_fold = self._normalize_logits(self._calibrate(label_term, input_term))
        return self.out_of_fold

    def fit_targets(self, targets: Tensor, iterations: int = 20) -> Tensor:
        """Minimize the cross-entropy with soft `targets`, which are all 0 for a position without one.

        Returns:
            `Tensor`: The out-of-fold log-probabilities of the fitted positions.
        """
        transposed = self._transpose(targets).contiguous()
        return self._fit(lambda log_probabilities: (log_probabilities * transposed).sum(-2), iterations)

    def fit_likelihoods(self, log_likelihoods: Tensor, iterations: int = 10) -> Tensor:
        """Maximize the marginal likelihood `sum_y p(y | x) * exp(log_likelihoods[y])`, from the current parameters.

        Returns:
            `Tensor`: The out-of-fold log-probabilities of the fitted positions.
        """
        transposed = self._transpose(log_likelihoods).contiguous()
        return self._fit(lambda log_probabilities: (log_probabilities + transposed).logsumexp(-2), iterations)

    def predict_log_probabilities(self, rows: Tensor) -> Tensor:
        """Return out-of-fold predictions for fitted `rows`, and those of the folds' mean parameters for the others."""
        parameters = {name: parameter.mean(0, keepdim=True) for name, parameter in self.parameters.items()}
        features = self._get_features(rows) if self.basis is None else self.basis.T @ self._get_features(rows)
        terms = self._compute_logit_terms(parameters, features, self._get_transposed_predictors(rows))
        log_probabilities = self._normalize_logits(self._calibrate(*terms)[0])
        return replace_fitted_rows(log_probabilities, rows, self.out_of_fold, self.rows)
