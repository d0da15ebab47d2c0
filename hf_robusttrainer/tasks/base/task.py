"""`Task`: everything in training that depends on the type of label."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...detection import DetectorOutputs, LabelSet, LabelSignal
from ...detection.detectors import NoiseModelDetector
from .answer_format import AnswerFormat
from .dataset_column import DatasetColumn
from .file_column import FileColumn
from .label_table import LabelTable
from .page import TaskPage
from .relabeler import Relabeler
from .scoring import Scorer


@dataclass(frozen=True)
class TrialBatch:
    """A small batch from which the task type is detected.

    Args:
        labels (`Tensor`): The batch's labels.
        logits (`Tensor`): The model's logits.
        compute_loss_at (`Callable`): Returns the user's loss when all labels are 1 and all logits have the given value.
        model_type (`str`): The name of the model's class.
    """

    labels: Tensor
    logits: Tensor
    compute_loss_at: Callable[[float], float]
    model_type: str = ""

    @property
    def has_label_per_logit(self) -> bool:
        return self.logits.ndim <= 2 and self.labels[0].numel() == self.logits[0].numel()

    @cached_property
    def loss_profile(self) -> tuple[float, float, float]:
        """The loss with logits below, at and above the labels."""
        return self.compute_loss_at(-2.0), self.compute_loss_at(1.0), self.compute_loss_at(4.0)


@dataclass(frozen=True)
class LabelColumn:
    """A dataset's labels and their review, with one row for each feature vector.

    Args:
        values (`Tensor`): The labels, from `Task.flatten_labels`.
        output_count (`int`): The number of outputs of the model's head.
        verified (`Tensor`): Whether a person has verified each row.
        values_before_review (`Tensor`): Shaped like `values`, with -100 or NaN where it is unknown.
        sampling_probabilities (`Tensor`): For a verified row that was sampled at random, its probability.
        examples (`Tensor`, *optional*): The example of each row, if rows are tokens.
        seed (`int`): Seeds the sample that detectors are fitted on.
    """

    values: Tensor
    output_count: int
    verified: Tensor
    values_before_review: Tensor
    sampling_probabilities: Tensor
    examples: Tensor | None = None
    seed: int = 0


@dataclass(frozen=True)
class WeightedTargets:
    """Soft targets, as a weighted sum of hard ones along the first dimension.

    Args:
        targets (`Tensor`): Class ids of shape `(2, rows)`, or floats of shape `(2, rows, outputs)`.
        weights (`Tensor`): Of the same shape. Their sum over the first dimension is at most 1.
        count (`Tensor` or `float`): The number of labels by which the loss is divided.
    """

    targets: Tensor
    weights: Tensor
    count: Tensor | float

    def select_rows(self, indices: Tensor) -> "WeightedTargets":
        weights = self.weights[:, indices]
        return WeightedTargets(self.targets[:, indices], weights, weights.sum().clamp(min=1e-12))


class Task:
    """A task type. Subclass a built-in one, and add it with [`register_task`].

    Tensors here have one row for each feature vector, which is an example or one of its tokens. A row has one label,
    or with `has_label_per_output`, one for each output of the head.
    """

    name: ClassVar[str]
    # The value of a Transformers config's `problem_type` for this task, if it has one.
    problem_type: ClassVar[str | None] = None
    # The components for the labels in a report, in a dataset's column and on the review page.
    label_table_class: ClassVar[type[LabelTable]]
    dataset_column_class: ClassVar[type[DatasetColumn]]
    page_class: ClassVar[type[TaskPage]]
    # The components of the command: `apply`, reading a table, `evaluate` and `annotate`. `None` means unsupported.
    relabeler_class: ClassVar[type[Relabeler]]
    file_column: ClassVar[FileColumn | None] = None
    scorer_class: ClassVar[type[Scorer] | None] = None
    answer_format_class: ClassVar[type[AnswerFormat] | None] = None

    label_set_class: ClassVar[type[LabelSet]] = LabelSet
    has_label_per_output: ClassVar[bool] = False
    # Whether labels are floats, which `LabelSet.values` keeps.
    has_values: ClassVar[bool] = False
    # Whether `class_prior="auto"` may give rare classes more weight.
    is_balanced_by_default: ClassVar[bool] = False
    # Whether streams and `method="paper"` are supported.
    has_one_class_per_example: ClassVar[bool] = False

    # The typical difference between two logits, and the factor from a negative log likelihood to the loss.
    logit_scale = loss_scale = 1.0
    # Label values that the user's loss masks, such as -1.
    ignored_values: tuple[float, ...] = ()

    @classmethod
    def matches(cls, trial: TrialBatch) -> bool:
        """Return whether the labels, the logits and the user's loss are of this task type."""
        raise NotImplementedError

    def fit(self, values: Tensor) -> "Task":
        """Return the task for a dataset whose labels are `values`."""
        return self

    # Labels

    def flatten_labels(self, labels: Any) -> Tensor:
        """Convert a batch's labels to one row for each feature vector, with `ignored_values` marked as missing."""
        values = torch.as_tensor(labels)
        values = values.reshape(len(values), -1).float()
        for ignored in self.ignored_values:
            values = values.masked_fill(values == ignored, torch.nan)
        return values

    def get_classes(self, values: Tensor) -> Tensor:
        """Return the class of each label, or -100 for a missing one."""
        raise NotImplementedError

    def get_targets(self, values: Tensor) -> Tensor:
        """Return valid targets for `compute_losses`. Missing labels get an arbitrary one."""
        return values.where(self.get_classes(values) >= 0, 0)

    def get_position_mask(self, labels: Any, attention_mask: Tensor | None) -> Tensor | None:
        """Return which tokens of a batch are rows, or `None` if the examples are the rows."""
        return None

    def find_sentinel_candidates(self, values: Tensor, output_count: int) -> list[float]:
        """Return the label values that might mean "missing". The trainer tests whether the loss masks them."""
        finite = values[values.isfinite()]
        if not len(finite):
            return []
        extremes = {float(finite.min()), float(finite.max())}
        return [value for value in sorted({-100.0, -1.0} | extremes) if (finite == value).any()]

    def encode_labels(self, column: LabelColumn) -> LabelSet:
        """Validate a dataset's labels and convert them for detection."""
        given, before_review = self.get_classes(column.values), self.get_classes(column.values_before_review)
        is_known = (before_review >= 0) & (before_review < max(2, column.output_count))

        def expand(values: Tensor) -> Tensor:
            return values.view(-1, *[1] * (given.ndim - 1)).expand_as(given).contiguous()

        return self.label_set_class(
            given=given,
            num_classes=column.output_count,
            # A discarded row keeps its label from before the review, and has none that is verified.
            verified=expand(column.verified) & (given >= 0),
            before_review=before_review.where(is_known, -100),
            sampling_probabilities=expand(column.sampling_probabilities),
            seed=column.seed,
            examples=column.examples,
            values=column.values if self.has_values else None,
            values_before_review=column.values_before_review if self.has_values else None,
        )

    def decode_labels(self, labels: LabelSet) -> list[Any]:
        """Return each example's label as Python values, in the form of a dataset's label column."""
        return (labels.given if labels.values is None else labels.values).tolist()

    def replace_labels(self, labels: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
        """Return a batch's `labels` with the flat `targets` where `mask` is true."""
        return targets.to(labels).view_as(labels).where(mask.to(labels.device).view_as(labels), labels)

    # Logits

    def flatten_logits(self, logits: Tensor) -> Tensor:
        return logits.reshape(len(logits), -1)

    def select_rows(self, values: Tensor, head_output: Tensor, logits: Tensor, attention_mask: Tensor | None) -> Tensor:
        """Reduce `values`, which are shaped like the head's input or output, to one vector for each row."""
        if values.ndim == 2:
            return values
        # A decoder applies its head to every token and returns one token's logits. Ties go to the last real token.
        distances = (head_output.detach().flatten(1, -2) - self.flatten_logits(logits).detach()[:, None]).abs().sum(2)
        is_nearest = distances == distances.amin(1, keepdim=True)
        ranks = is_nearest * torch.arange(1, distances.shape[1] + 1, device=values.device)
        if attention_mask is not None and attention_mask.shape == ranks.shape:
            ranks = ranks + is_nearest * (attention_mask.to(ranks.device) != 0) * distances.shape[1]
        return values.flatten(1, -2)[torch.arange(len(values), device=values.device), ranks.argmax(1)]

    def broadcast_to_head(self, weights: Tensor, head_output: Tensor) -> Tensor:
        """Reshape the labels' `weights` so that they can multiply the gradient of `head_output`."""
        return weights.to(head_output.device).view(len(head_output), *[1] * (head_output.ndim - 2), -1)

    # The loss and the metrics

    def compute_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the standard loss of each label. `targets` may have one more dimension, in front."""
        raise NotImplementedError

    def compute_loss(self, logits: Tensor, targets: WeightedTargets) -> Tensor:
        """The loss that training optimizes: `sum_i sum_k weights[k, i] * loss(logits[i], targets[k, i]) / count`."""
        return (targets.weights * self.compute_losses(logits.float(), targets.targets)).sum() / targets.count

    def predict(self, logits: Tensor) -> Tensor:
        """Convert logits to probabilities, or to predicted numbers."""
        raise NotImplementedError

    def compute_squared_errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the Brier score of each label, shaped like `compute_losses`."""
        return (self.predict(logits) - targets).square()

    def compute_label_probability(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return how well `logits` fit each label, from 0 to 1."""
        return (-self.compute_losses(logits, targets) / self.loss_scale).exp()

    def compute_metrics(self, logits: Any, labels: Any) -> dict[str, float]:
        """Return the task's standard evaluation metrics."""
        raise NotImplementedError

    # Detection

    def create_signal(self) -> LabelSignal:
        """Return the out-of-fold signal of `method="auto"`."""
        raise NotImplementedError

    def create_detector(self) -> NoiseModelDetector:
        raise NotImplementedError

    def score_logits(self, logits: Tensor, classes: Tensor, candidates: Tensor | None) -> Tensor:
        """Convert training logits to signal scores of moderate size. `classes` are those that have rows."""
        return logits.clamp(-30, 30)

    # The head

    def compute_class_prior(self, targets: WeightedTargets, output_count: int) -> Tensor:
        """Return the weighted mean target of each output."""
        return (targets.weights * targets.targets).sum((0, 1)) / targets.weights.sum((0, 1)).clamp(min=1e-12)

    def compute_baseline_logits(self, class_prior: Tensor) -> Tensor:
        """Return the best logits that ignore the inputs."""
        raise NotImplementedError

    def get_active_outputs(self, class_prior: Tensor) -> Tensor:
        """Return which outputs the targets say anything about."""
        return class_prior > 0

    def compute_prior_shift(self, class_prior: Tensor, balance: float) -> Tensor:
        """Return what to add to the logits to move the fraction `balance` of the way to equally likely classes."""
        return torch.zeros_like(class_prior)

    def shift_out_of_fold(self, outputs: DetectorOutputs, indices: Tensor, shift: Tensor) -> Tensor:
        """Return the probes' logits of the rows `indices` plus `shift`, of shape `(rows, labels, candidates)`."""
        raise NotImplementedError

    def compute_correctness(self, logits: Tensor, targets: WeightedTargets) -> Tensor:
        """Return, for each label, the weight of its soft target on the default decision."""
        return (targets.weights * ((logits > 0) == (targets.targets > 0.5))).sum(0)

    def compute_macro_f1(self, logits: Tensor, targets: WeightedTargets) -> Tensor:
        """Return the macro-F1 of the default decisions, with soft targets."""
        is_predicted = logits > 0
        positives = (targets.weights * targets.targets).sum(0)
        totals = (positives + targets.weights.sum(0) * is_predicted).sum(0)
        return (2 * (positives * is_predicted).sum(0) / totals).nanmean().nan_to_num()

    def compute_thresholds(self, logits: Tensor, shift: Tensor) -> list[float] | None:
        """Return decision thresholds for the config, given calibrated `logits` to which the head adds `shift`."""
        return None
