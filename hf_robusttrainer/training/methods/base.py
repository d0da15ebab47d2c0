"""`Method`: the events of a run at which a training method can act, and the state that all methods share."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...detection import DetectorOutputs, LabelPosterior
from ...tasks import WeightedTargets
from ..batching.arrow import Batch
from ..batching.dataset import INDEX_KEY
from ..head import HeadCall
from ..refit import Head, RefitData
from ..setup import TrainingSetup
from ..sharding import reshard, write_tensor
from ..state import StateDict, load_fields, save_fields


@dataclass(frozen=True)
class Progress:
    """The position of a run, in optimizer steps."""

    step: int = 0
    epoch: float = 0.0
    max_steps: int = 0
    steps_per_epoch: int = 1


@dataclass(frozen=True)
class BatchMetadata:
    """
    Args:
        example_count (`int`): The number of examples in the batch.
        rows (`Tensor`): The `LabelSet` row at each label position, or -1.
        labels (`Tensor`): The batch's labels, from `Task.flatten_labels`.
    """

    example_count: int
    rows: Tensor
    labels: Tensor


class Method:
    """One run of a training method. This base class trains as `Trainer` does and flags nothing.

    Every process calls every method, in the same order.
    """

    def __init__(self, setup: TrainingSetup) -> None:
        self.setup, self.labels, self.task = setup, setup.labels, setup.task
        self.context, self.options = setup.context, setup.context.options
        # What the report shows, the step of its detection, and the kept rows of each detection so far.
        self.posterior = LabelPosterior.from_given_labels(self.labels)
        self.detection_step: int | None = None
        self.history: list[dict[str, Any]] = []
        # What the training steps follow. With `None`, the user's loss is left as it is.
        self.training_posterior: LabelPosterior | None = None
        # The examples that the next epoch samples from, or `None` for all.
        self.epoch_examples: Tensor | None = None
        # Results of stage 2, for the report and the summary.
        self.feature_map: Tensor | None = None
        self.balance: float | None = None
        self.decision_thresholds: list[float] | None = None
        self.notes: list[str] = []

    # Events

    def begin(self, progress: Progress) -> None:
        """Called before the first step, also of a resumed run."""
        self.audit()

    def before_step(self, progress: Progress) -> None:
        """Called before the forward passes of an optimizer step."""

    def describe_batch(self, batch: Batch) -> BatchMetadata:
        """Remove our keys from a training batch, and return what the other events need to know of it."""
        examples = batch.pop(INDEX_KEY).to(self.context.device)
        labels = self.task.flatten_labels(batch[self.setup.dataset.label_key]).to(examples.device)
        return BatchMetadata(len(examples), self.setup.positions.get_rows(examples, batch), labels)

    def observe_logits(self, batch: BatchMetadata, logits: Tensor) -> None:
        """Called with the detached, flat logits of each training forward pass."""

    @property
    def needs_head_calls(self) -> bool:
        """Whether to call `observe_head_call` in the next step, which takes a forward hook."""
        return False

    def observe_head_call(self, batch: BatchMetadata, call: HeadCall) -> None:
        """Called between a training step's forward and backward passes."""

    def get_targets(self, batch: BatchMetadata, logits: Tensor | None) -> WeightedTargets | None:
        """Return the targets of a batch, or `None` for its labels. Before the forward pass, `logits` are `None`."""
        if self.training_posterior is None:
            return None
        targets, weights = self.training_posterior.get_soft_targets(self.labels, batch.rows)
        is_labelled = self.task.get_classes(batch.labels) >= 0
        if self.setup.statistics.positions is None:
            return WeightedTargets(targets, weights, (is_labelled | (weights[0] > 0)).sum().clamp(min=1))
        # Special tokens and padding are no rows, and keep their labels.
        targets = targets.where(batch.rows >= 0, self.task.get_targets(batch.labels))
        weights = weights.where(batch.rows >= 0, torch.stack([is_labelled, torch.zeros_like(is_labelled)]).float())
        if self.setup.grouping_keys is None or not self.setup.uses_task_loss:
            return WeightedTargets(targets, weights, is_labelled.sum().clamp(min=1))
        # With length grouping, a mean over the batch's tokens would overweight the tokens of short sentences.
        return WeightedTargets(targets, weights, batch.example_count * len(self.labels.given) / len(self.setup.dataset))

    def before_optimizer_step(self, learning_rate: float) -> None:
        """Called after the backward passes of an optimizer step."""

    def after_step(self, progress: Progress, is_epoch_end: bool) -> None:
        """Called after an optimizer step, and again at the end of an epoch."""

    def finish(self, progress: Progress, are_weights_recent: bool, best_metric: float | None) -> None:
        """Stage 2.

        Args:
            progress (`Progress`): The final position.
            are_weights_recent (`bool`): Whether the weights are close to those of the last steps.
            best_metric (`float`, *optional*): The user's metric of the checkpoint that `Trainer` has loaded.
        """

    def audit(self, is_training_set: bool = True) -> None:
        """Detect label issues without training."""
        self.record_detection(self.posterior, Progress())

    # Results

    @property
    def detector_outputs(self) -> DetectorOutputs | None:
        """What a report needs to learn from further annotations."""
        return None

    @property
    def expected_values(self) -> Tensor | None:
        """For regression, the predicted value of each label."""
        return None

    @property
    def unscored_counts(self) -> tuple[int, int]:
        """The flagged and the labelled rows that `posterior` does not cover, which only a stream has."""
        return 0, 0

    @property
    def selected_posterior(self) -> LabelPosterior:
        """`posterior`, or the given labels if `select_clean` is off."""
        return self.posterior if self.options.select_clean else LabelPosterior.from_given_labels(self.labels)

    @property
    def kept_examples(self) -> Tensor:
        """The examples that have labels, none of them flagged."""
        examples = self.labels.get_examples(self.labels.labelled_indices)
        flagged_examples = self.labels.get_examples(self.selected_posterior.flagged.nonzero()[:, 0])
        return examples[~torch.isin(examples, flagged_examples)].unique_consecutive()

    def record_detection(self, posterior: LabelPosterior, progress: Progress) -> None:
        self.posterior, self.detection_step = posterior, progress.step
        kept_counts = self.labels.count(~self.selected_posterior.flagged)
        self.history.append({"epoch": progress.epoch, "kept": kept_counts.tolist()})

    # The head

    def get_head(self) -> Head:
        reshard(self.context.model)
        return Head.from_layer(self.setup.head, self.context.device)

    def set_head(self, head: Head) -> None:
        reshard(self.context.model)
        for parameter, value in ((self.setup.head.weight, head.weight), (self.setup.head.bias, head.bias)):
            if value is not None and parameter.requires_grad:
                write_tensor(parameter, self.context.broadcast(value))

    def create_refit_data(self, features: Tensor, posterior: LabelPosterior) -> RefitData:
        """Join the `features` of `labels.sample` with their targets."""
        targets, weights = posterior.get_soft_targets(self.labels, self.labels.sample)
        weights = weights * self.labels.sample_weights.view(-1, *[1] * (weights.ndim - 2))
        weighted_targets = WeightedTargets(targets, weights, weights.sum().clamp(min=1e-12))
        return RefitData(features, weighted_targets, self.labels.num_classes, self.task)

    def can_fit_head(self, data: RefitData) -> bool:
        has_one_class = not self.task.has_label_per_output and data.class_prior.count_nonzero() < 2
        if self.options.refit_head and (has_one_class or not data.features.isfinite().all()):
            self.notes.append("The head is not refitted: that takes rows of two classes, and finite features.")
            return False
        return self.options.refit_head

    def validate_features(self, features: Tensor, rows: Tensor) -> Tensor:
        """Refuse non-finite features at the first detection. Later ones are overflows, and become 0."""
        is_invalid = ~features.sum(1).isfinite()
        if self.detection_step is None and is_invalid.any():
            examples = self.labels.get_examples(rows[is_invalid]).unique()
            raise ValueError(
                f"The model's features are NaN or infinite for row {int(examples[0])} and {len(examples) - 1} more. "
                "Fill in or drop the missing and infinite values of those rows. If they have none, lower the "
                "learning rate or use bf16 in place of fp16."
            )
        return features.nan_to_num_(0, 0, 0)

    # Checkpoints

    def state_dict(self) -> StateDict:
        state = {"detection_step": self.detection_step, "history": self.history, "epoch_examples": self.epoch_examples}
        return state | save_fields("posterior", self.posterior)

    def load_state_dict(self, state: StateDict) -> None:
        self.detection_step, self.history = state["detection_step"], state["history"]
        self.epoch_examples = state["epoch_examples"]
        self.posterior = load_fields("posterior", state, LabelPosterior) or self.posterior


class RandomLabelMethod(Method):
    """For a dataset that samples its labels at each access. No example has one label that could be scored."""

    def __init__(self, setup: TrainingSetup) -> None:
        super().__init__(setup)
        self.notes.append("The dataset's labels change at each access, so none is scored and training is Trainer's.")

    def describe_batch(self, batch: Batch) -> BatchMetadata:
        examples = batch.pop(INDEX_KEY)
        return BatchMetadata(len(examples), examples, examples)
