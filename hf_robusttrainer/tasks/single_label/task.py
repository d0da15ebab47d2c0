"""One class for each example."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from ...detection import UNLABELLED, DetectorOutputs, LabelSet
from ...detection.detectors import ClassNoiseDetector
from ...detection.signals import ClassProbeSignal, gather_candidates
from ...metrics import classification_scores
from ...numerics import sum_by_class
from ..base.answer_format import AnswerFormat
from ..base.dataset_column import DatasetColumn
from ..base.file_column import FileColumn
from ..base.label_table import LabelTable
from ..base.page import TaskPage
from ..base.relabeler import Relabeler
from ..base.scoring import Scorer
from ..base.task import LabelColumn, Task, TrialBatch, WeightedTargets
from .answer_format import SingleLabelAnswerFormat
from .dataset_column import SingleLabelDatasetColumn
from .file_column import SingleLabelFileColumn
from .label_table import SingleLabelTable
from .page import SingleLabelPage
from .relabeler import SingleLabelRelabeler
from .scoring import SingleLabelScorer


def validate_class_ids(class_ids: Tensor, class_count: int, examples: Tensor | None) -> None:
    is_invalid = ((class_ids < 0) | (class_ids >= class_count)) & (class_ids != UNLABELLED)
    if not is_invalid.any():
        return
    index, max_id = int(is_invalid.nonzero()[0]), int(class_ids.max())
    row, label = index if examples is None else int(examples[index]), int(class_ids[index])
    if label < 0:
        fix = "A negative label usually marks an unlabelled row: filter such rows out, or label them -100."
    else:
        fix = f"Number the classes from 0, or build the model with num_labels={max_id + 1}."
    if max_id == class_count:
        fix += (
            " If the loss is ordinal, with one logit fewer than ranks, give cumulative binary targets or use Trainer."
        )
    raise ValueError(
        f"Row {row} has the label {label}, outside the model's 0 to {class_count - 1} (num_labels={class_count}); "
        f"{int(is_invalid.sum())} rows are outside in all. {fix}"
    )


class SingleLabelTask(Task):
    name = "single_label"
    problem_type: ClassVar[str | None] = "single_label_classification"
    label_table_class: ClassVar[type[LabelTable]] = SingleLabelTable
    dataset_column_class: ClassVar[type[DatasetColumn]] = SingleLabelDatasetColumn
    page_class: ClassVar[type[TaskPage]] = SingleLabelPage
    relabeler_class: ClassVar[type[Relabeler]] = SingleLabelRelabeler
    file_column: ClassVar[FileColumn | None] = SingleLabelFileColumn()
    scorer_class: ClassVar[type[Scorer] | None] = SingleLabelScorer
    answer_format_class: ClassVar[type[AnswerFormat] | None] = SingleLabelAnswerFormat
    is_balanced_by_default: ClassVar[bool] = True
    has_one_class_per_example: ClassVar[bool] = True

    @classmethod
    def matches(cls, trial: TrialBatch) -> bool:
        has_one_id = not trial.labels.is_floating_point() and trial.labels[0].numel() == 1
        return has_one_id and trial.logits.ndim <= 2 and trial.logits[0].numel() > 1

    def flatten_labels(self, labels: Any) -> Tensor:
        class_ids = torch.as_tensor(labels).flatten().long()
        for ignored in self.ignored_values:
            class_ids = class_ids.masked_fill(class_ids == ignored, UNLABELLED)
        return class_ids

    def get_classes(self, values: Tensor) -> Tensor:
        return values

    def get_targets(self, values: Tensor) -> Tensor:
        return self.get_classes(values).clamp(min=0)

    def find_sentinel_candidates(self, values: Tensor, output_count: int) -> list[float]:
        invalid = values[((values < 0) | (values >= output_count)) & (values != UNLABELLED)].unique()
        return invalid.tolist() if len(invalid) == 1 else []

    def encode_labels(self, column: LabelColumn) -> LabelSet:
        validate_class_ids(self.get_classes(column.values), column.output_count, column.examples)
        return super().encode_labels(column)

    def compute_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return -logits.log_softmax(1).T.gather(0, targets.view(-1, len(logits))).view_as(targets)

    def predict(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def compute_squared_errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.predict(logits).square().sum(1) - 2 * self.compute_label_probability(logits, targets) + 1

    def compute_metrics(self, logits: Any, labels: Any) -> dict[str, float]:
        return classification_scores(logits, labels)

    def create_signal(self) -> ClassProbeSignal:
        return ClassProbeSignal()

    def create_detector(self) -> ClassNoiseDetector:
        return ClassNoiseDetector()

    def score_logits(self, logits: Tensor, classes: Tensor, candidates: Tensor | None) -> Tensor:
        assert candidates is not None
        log_probabilities = logits[:, classes].log_softmax(1).clamp(min=-30)
        return gather_candidates(log_probabilities, torch.searchsorted(classes, candidates))

    def compute_class_prior(self, targets: WeightedTargets, output_count: int) -> Tensor:
        totals = sum_by_class(targets.weights.flatten(), targets.targets.flatten(), output_count)
        return totals / totals.sum().clamp(min=1e-12)

    def compute_baseline_logits(self, class_prior: Tensor) -> Tensor:
        return class_prior.clamp(min=1e-12).log()

    def compute_prior_shift(self, class_prior: Tensor, balance: float) -> Tensor:
        """`log(1 - balance + balance / (classes * prior))`: logit adjustment (Menon et al., 2021) for a mixed prior.

        It is the Bayes rule for `(1 - balance) * accuracy + balance * mean recall`.
        """
        is_active = self.get_active_outputs(class_prior)
        shift = (1 - balance + balance / (class_prior * is_active.sum())).log()
        return (shift - shift[is_active].mean()).where(is_active, 0)

    def compute_correctness(self, logits: Tensor, targets: WeightedTargets) -> Tensor:
        return (targets.weights * (logits.argmax(1) == targets.targets)).sum(0)

    def compute_macro_f1(self, logits: Tensor, targets: WeightedTargets) -> Tensor:
        predictions, class_count = logits.argmax(1).expand_as(targets.targets).flatten(), logits.shape[1]
        classes, weights = targets.targets.flatten(), targets.weights.flatten()
        true_positives = sum_by_class(weights * (predictions == classes), classes, class_count)
        totals = sum_by_class(weights, classes, class_count) + sum_by_class(weights, predictions, class_count)
        return (2 * true_positives / totals).nanmean().nan_to_num()

    def shift_out_of_fold(self, outputs: DetectorOutputs, indices: Tensor, shift: Tensor) -> Tensor:
        return (outputs.out_of_fold[indices].float() + shift[outputs.candidates[indices].long()])[:, None]
