"""`method="paper"`: a warm-up, then epochs over the clean rows with a contrastive loss (RobustTrainer, ASE'22)."""

import torch
from torch import Tensor

from ...detection import DetectionData
from ...detection.interface import Transform
from ...detection.paper import MixtureDetector, Prototypes, PrototypeSignal
from ...numerics import project_to_plane
from ..head import HeadCall
from ..refit import fit_head_by_sampling
from ..setup import TrainingSetup
from ..state import StateDict, add_prefix, load_fields, save_fields, strip_prefix
from .base import BatchMetadata, Method, Progress
from .contrastive import Projection, compute_prototypical_loss
from .probing import use_unseen_weights

# After a longer warm-up, the model has memorized the wrong labels and the detector finds none.
WARMUP_FRACTION, MAX_WARMUP_EPOCHS = 0.1, 3


def compute_warmup_steps(fraction: float | None, max_steps: int, steps_per_epoch: int) -> int:
    """Return about `fraction` of the run in whole epochs. A short run gets one epoch, or at most half its steps."""
    if fraction is None:
        fraction = min(WARMUP_FRACTION, MAX_WARMUP_EPOCHS * steps_per_epoch / max_steps)
    if fraction == 0:
        return 0
    whole_epoch_steps = max(1, round(fraction * max_steps / steps_per_epoch)) * steps_per_epoch
    return min(whole_epoch_steps, max(max_steps // 2, int(fraction * max_steps)))


class PaperMethod(Method):
    def __init__(self, setup: TrainingSetup) -> None:
        if setup.task.has_label_per_output or setup.statistics.positions:
            raise ValueError(
                f"method='paper' is for one class a row, and these labels are for {setup.task.name}. Use 'auto'."
            )
        if setup.labels.sources is not None:
            raise ValueError("method='paper' reads one label for each row. For label sources, use method='auto'.")
        if not len(setup.labels.labelled_indices):
            raise ValueError("The training set has no labels: all are -100 or NaN. Train on a labelled split.")
        super().__init__(setup)
        self.prototypes: Prototypes | None = None
        self.projection = None
        if self.options.contrastive_weight:
            self.projection = Projection(setup.head.in_features, self.context.device, self.context.args.seed)
        if self.options.select_clean:
            self.epoch_examples = self.kept_examples

    def _read_projected(self, rows: Tensor, transform: Transform) -> Tensor:
        def project(features: Tensor) -> Tensor:
            return transform(self.projection.layers(features) if self.projection else features)

        return self.validate_features(self.setup.reader.read(rows, project), rows)

    def _detect(self, progress: Progress) -> None:
        signal = PrototypeSignal()
        with torch.no_grad():
            scores = signal.compute_scores(DetectionData(self._read_projected), self.labels)
            posterior = MixtureDetector().fit_predict(self.labels, [scores])
        self.record_detection(self.context.broadcast_fields(posterior), progress)
        is_kept = self.labels.is_labelled & ~self.selected_posterior.flagged
        self.prototypes = self.context.broadcast_fields(signal.fit_prototypes(self.labels, is_kept))
        self.training_posterior = self.posterior if self.options.select_clean else None

    def audit(self, is_training_set: bool = True) -> None:
        self.context.broadcast_weights()
        with use_unseen_weights(self, is_training_set) as features:
            self._detect(Progress())
        self.feature_map = project_to_plane(features.values[:, : self.setup.head.in_features])

    def begin(self, progress: Progress) -> None:
        if self.detection_step is None:
            self.after_step(progress, is_epoch_end=progress.step % progress.steps_per_epoch == 0)
        elif self.options.select_clean:
            self.training_posterior = self.posterior

    @property
    def needs_head_calls(self) -> bool:
        return self.projection is not None

    def observe_head_call(self, batch: BatchMetadata, call: HeadCall) -> None:
        """Differentiate the contrastive loss now, and add its gradient to the model's at the head's input."""
        if self.projection is None or self.prototypes is None:
            return
        # In half precision, a small gradient would underflow before the scaler has multiplied it.
        head_input = call.input.detach().float().requires_grad_()
        points = self.projection.layers(call.select_rows(head_input).to(batch.rows.device))
        losses = compute_prototypical_loss(points, self.labels.given[batch.rows], self.prototypes)
        losses = losses * self.selected_posterior.weight[batch.rows]
        pass_count = self.context.args.gradient_accumulation_steps * max(1, self.context.args.n_gpu)
        (self.options.contrastive_weight * losses.mean() / pass_count).backward()
        scaler, gradient = self.context.accelerator.scaler, head_input.grad
        assert gradient is not None
        if call.input.requires_grad:
            call.input.register_hook((scaler.scale(gradient) if scaler else gradient).to(call.input).add)

    def before_optimizer_step(self, learning_rate: float) -> None:
        if self.projection:
            self.projection.step(learning_rate, self.context.sum_across_processes)

    def after_step(self, progress: Progress, is_epoch_end: bool) -> None:
        warmup_steps = compute_warmup_steps(self.options.selection_warmup, progress.max_steps, progress.steps_per_epoch)
        if progress.step < warmup_steps or progress.step == self.detection_step:
            return
        if self.detection_step is None or (is_epoch_end and progress.step < progress.max_steps):
            self._detect(progress)
            if self.options.select_clean and is_epoch_end:
                self.epoch_examples = self.kept_examples

    def finish(self, progress: Progress, are_weights_recent: bool, best_metric: float | None) -> None:
        if self.detection_step is None:
            self._detect(progress)
        features = self.setup.reader.read(self.labels.sample)
        self.feature_map = project_to_plane(features)
        data = self.create_refit_data(features, self.selected_posterior)
        if self.can_fit_head(data):
            self.balance = 1.0 if self.options.balance is None else self.options.balance
            data, seed = data.balance_classes(self.balance), self.context.args.seed
            self.set_head(fit_head_by_sampling(self.get_head(), data, len(self.kept_examples), seed))

    def state_dict(self) -> StateDict:
        projection_state = self.projection.state_dict() if self.projection else {}
        return (
            super().state_dict()
            | save_fields("prototypes", self.prototypes)
            | add_prefix("projection", projection_state)
        )

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        self.prototypes, projection_state = (
            load_fields("prototypes", state, Prototypes),
            strip_prefix("projection", state),
        )
        if bool(projection_state) != bool(self.projection):
            raise ValueError("The checkpoint was written with another contrastive_weight. Resume with the same one.")
        if self.projection:
            self.projection.load_state_dict(projection_state)
