"""`method="auto"` on a stream. Its first rows are scored as a table is, and later rows by each step's own logits."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...detection import UNLABELLED
from ...detection.detectors import ClassNoiseDetector
from ...detection.signals import get_original_classes
from ...tasks import WeightedTargets
from ..batching.arrow import Batch
from ..batching.streams import hash_rows
from ..refit import RefitData
from ..setup import TrainingSetup
from ..state import StateDict, load_fields, save_fields
from .auto import AutoMethod
from .base import BatchMetadata, Progress
from .top_rows import StreamRows, get_leading_tokens

# The first rows represent the stream only if their class prior is within this total variation distance of it.
MAX_PRIOR_DRIFT = 0.1


@dataclass(frozen=True)
class StreamBatchMetadata(BatchMetadata):
    """`rows` is -1 for an example that is not among the first rows. `positions` are indices in the stream."""

    positions: Tensor
    tokens: Tensor


class StreamMethod(AutoMethod):
    detector: ClassNoiseDetector

    def __init__(self, setup: TrainingSetup) -> None:
        if not setup.task.has_one_class_per_example or setup.context.options.method != "auto":
            raise ValueError(
                "A streaming dataset takes method='auto' and one class for each row. For anything else, load it "
                "without streaming=True, or store a part with datasets.Dataset.from_list(list(stream.take(n)))."
            )
        super().__init__(setup)
        dataset, device = setup.dataset, self.context.device
        batches = (
            dataset.collate(indices.tolist()) for indices in torch.arange(len(dataset)).split(dataset.batch_size)
        )
        hashes = torch.cat([hash_rows(batch, dataset.label_key).to(device) for batch in batches])
        self.sorted_hashes, self.hashed_rows = hashes.sort(stable=True)
        self.log_transition = torch.eye(self.labels.num_classes, device=device).log()
        # Of the later rows in the first epoch: the top ones, and the labels and flags of each class on this process.
        self.top_rows: StreamRows | None = None
        self.later_counts = torch.zeros(2, self.labels.num_classes, device=device)
        self.example_count, self.is_first_epoch = 0, True
        # A step may run the model on a batch more than once.
        self._last_counted: BatchMetadata | None = None

    def begin(self, progress: Progress) -> None:
        super().begin(progress)
        if self.detector.probe_model:
            classes = get_original_classes(self.labels)
            self.log_transition[classes[:, None], classes] = self.detector.probe_model.log_transition

    def describe_batch(self, batch: Batch) -> StreamBatchMetadata:
        accelerator, device, key = self.context.accelerator, self.context.device, self.setup.dataset.label_key
        hashes = hash_rows(batch, key).to(device)
        sorted_indices = torch.searchsorted(self.sorted_hashes, hashes).clamp(max=len(self.sorted_hashes) - 1)
        first_position = self.example_count + accelerator.process_index * len(hashes)
        self.example_count += accelerator.num_processes * len(hashes)
        return StreamBatchMetadata(
            example_count=len(hashes),
            rows=self.hashed_rows[sorted_indices].where(self.sorted_hashes[sorted_indices] == hashes, -1),
            labels=self.task.flatten_labels(batch[key]).to(device),
            positions=first_position + torch.arange(len(hashes), device=device),
            tokens=get_leading_tokens(batch, len(hashes)).to(device),
        )

    def _score_labels(self, labels: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each label's error probability, the likeliest other class and its probability."""
        labels = labels.clamp(min=0)
        posterior = (logits.float().nan_to_num().log_softmax(1) + self.log_transition.T[labels]).softmax(1)
        alternative_probability, alternative = posterior.scatter(1, labels[:, None], 0).max(1)
        return 1 - posterior.gather(1, labels[:, None])[:, 0], alternative, alternative_probability

    def observe_logits(self, batch: BatchMetadata, logits: Tensor) -> None:
        super().observe_logits(batch, logits)
        if not self.is_first_epoch or batch is self._last_counted:
            return
        assert isinstance(batch, StreamBatchMetadata)
        self._last_counted = batch
        score, alternative, _ = self._score_labels(batch.labels, logits)
        is_later = (batch.labels != UNLABELLED) & (batch.positions >= len(self.sorted_hashes))
        listed_score = score.where(is_later & (batch.rows < 0), -1)
        self.top_rows = StreamRows(listed_score, batch.labels, alternative, batch.positions, batch.tokens).merge(
            self.top_rows
        )
        self.later_counts.index_add_(
            1, batch.labels.clamp(min=0), torch.stack([is_later, is_later & (score > 0.5)]).float()
        )

    def get_targets(self, batch: BatchMetadata, logits: Tensor | None) -> WeightedTargets | None:
        targets = super().get_targets(batch, logits)
        if targets is None or logits is None:
            return targets and replace(targets, weights=targets.weights * (batch.rows >= 0))
        score, alternative, alternative_probability = self._score_labels(batch.labels, logits)
        factor, is_labelled = self.correction, batch.labels != UNLABELLED
        classes = torch.stack([batch.labels.clamp(min=0), alternative])
        weights = torch.stack([1 - factor * score, factor * alternative_probability]) * is_labelled
        is_known = batch.rows >= 0
        return WeightedTargets(
            targets.targets.where(is_known, classes),
            targets.weights.where(is_known, weights),
            is_labelled.sum().clamp(min=1),
        )

    def after_step(self, progress: Progress, is_epoch_end: bool) -> None:
        self.is_first_epoch &= not is_epoch_end or progress.step >= progress.max_steps
        super().after_step(progress, is_epoch_end)

    @property
    def unscored_counts(self) -> tuple[int, int]:
        return int(self.later_counts[1].sum()), int(self.later_counts[0].sum())

    def gather_later_rows(self) -> tuple[StreamRows | None, Tensor]:
        """Return `top_rows` and `later_counts` over all processes."""
        rows = self.top_rows and StreamRows(*self.context.accelerator.gather(self.top_rows.get_columns())).keep_top()
        return rows, self.context.sum_across_processes(self.later_counts)

    def finish(self, progress: Progress, are_weights_recent: bool, best_metric: float | None) -> None:
        self.top_rows, self.later_counts = self.gather_later_rows()
        if self.later_counts[0].any() and self.logit_signal:
            # The model has changed since it saw the first rows.
            logits = self.get_head()(self.setup.reader.read(self.labels.sample))
            if self.context.accelerator.is_main_process:
                self.logit_signal.observe(self.labels.sample, logits)
            self._detect_with_training_logits(self.logit_signal, progress)
        super().finish(progress, are_weights_recent=False, best_metric=best_metric)

    def can_fit_head(self, data: RefitData) -> bool:
        first, whole = (
            counts / counts.sum() for counts in (self.labels.counts, self.labels.counts + self.later_counts[0])
        )
        if self.options.refit_head and (first - whole).abs().sum() / 2 > MAX_PRIOR_DRIFT:
            self.notes.append("The head is not refitted: the stream's first rows have other classes. Shuffle it.")
            return False
        return super().can_fit_head(data)

    def state_dict(self) -> StateDict:
        top_rows, later_counts = self.gather_later_rows()
        state = {
            "later_counts": later_counts,
            "example_count": self.example_count,
            "is_first_epoch": self.is_first_epoch,
        }
        return super().state_dict() | state | save_fields("top_rows", top_rows)

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        self.example_count, self.is_first_epoch = state["example_count"], state["is_first_epoch"]
        self.top_rows = load_fields("top_rows", state, StreamRows)
        if self.context.accelerator.is_main_process:
            self.later_counts = state["later_counts"]
        elif self.top_rows:
            self.top_rows.score.fill_(-1)
