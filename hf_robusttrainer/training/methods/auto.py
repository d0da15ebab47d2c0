"""`method="auto"`. Probes score the labels before the first step, and the model's logits refine that each epoch."""

import torch
from torch import Tensor

from ...detection import DetectorOutputs, LabelIssueDetector, LabelPosterior, SignalScores, memorization
from ...numerics import project_to_plane
from ...tasks import WeightedTargets
from ..balance import select_balance
from ..features import FeatureCache
from ..head import HeadCall
from ..refit import Head, RefitData
from ..setup import TrainingSetup
from ..stage_two import compute_inverse_temperature, compute_refit_weight, fit_initial_head, refit_head
from ..state import StateDict, add_prefix, load_fields, save_fields, strip_prefix
from ..validation import BestWeights, measure_evidence, select_validation_rows
from .base import BatchMetadata, Method, Progress
from .logit_signal import TrainingLogitSignal
from .probing import compute_probe_scores, use_unseen_weights

# Shorter runs have little time to overfit, and are spared a second copy of the weights.
MIN_EPOCHS_FOR_BEST_WEIGHTS = 5
# Without validation rows, the refit is tested on this fraction of the rows.
REFIT_TEST_FRACTION = 0.2


class AutoMethod(Method):
    """`detector` defaults to that of the task."""

    # How far training follows the posterior instead of the given labels, from 0 to 1.
    correction = 0.0

    def __init__(self, setup: TrainingSetup, detector: LabelIssueDetector | None = None) -> None:
        super().__init__(setup)
        self.detector = detector or self.task.create_detector()
        # The probes' scores, followed by the training logits as of the last detection.
        self.signals: list[SignalScores] = []
        self.logit_signal: TrainingLogitSignal | None = None
        # The detector's own result, and the fraction of each error probability that the model has overruled.
        self.detected = self.posterior
        self.cleared = torch.zeros_like(self.posterior.score)
        self.has_trained_head = self.has_seen_labels = False
        self.validation_rows = self.labels.sample[:0]
        self.best_weights = BestWeights(self.context.model, self.task)
        self.feature_cache: FeatureCache | None = None

    # Detection

    def audit(self, is_training_set: bool = True) -> None:
        self.context.broadcast_weights()
        self.feature_map = project_to_plane(self._probe(Progress(), is_training_set))

    def _probe(self, progress: Progress, is_training_set: bool = True) -> Tensor:
        with use_unseen_weights(self, is_training_set) as features:
            self.signals = [compute_probe_scores(self, features.values)]
        self.has_trained_head, self.has_seen_labels = features.has_trained_head, features.has_seen_labels
        self._run_detector()
        self.record_detection(self.detected, progress)
        return features.values[:, : self.setup.head.in_features]

    def _run_detector(self) -> None:
        with torch.no_grad():
            self.detected = self.context.broadcast_fields(self.detector.fit_predict(self.labels, self.signals))

    @property
    def is_guided(self) -> bool:
        """Whether verified rows or label sources decide the targets. The model would only echo them."""
        return self.detected.target.is_floating_point() or getattr(self.detector, "has_additional_evidence", False)

    @property
    def detector_outputs(self) -> DetectorOutputs | None:
        outputs: DetectorOutputs | None = getattr(self.detector, "outputs", None)
        return outputs and memorization.clear_outputs(outputs, self.cleared)

    @property
    def expected_values(self) -> Tensor | None:
        return getattr(self.detector, "expected_values", None)

    def _get_random_keys(self) -> Tensor:
        """Return a uniform number for each row, which its duplicates share."""
        groups = self.signals[0].groups
        assert groups is not None
        generator = torch.Generator().manual_seed(self.context.args.seed)
        return torch.rand(int(groups.max()) + 1, generator=generator).to(groups.device)[groups]

    def _get_validation_mask(self) -> Tensor:
        return torch.zeros_like(self.labels.is_labelled).index_fill_(0, self.validation_rows, True)

    def _get_control_group(self) -> Tensor:
        """Once the correction is complete, the control rows have nothing left to show, and train again."""
        return memorization.select_control_group(self.detected.flagged & (self.correction < 1), self._get_random_keys())

    def _get_corrected_posterior(self) -> LabelPosterior:
        """Return the given labels, corrected as far as the memorization test allows."""
        if self.is_guided or not self.options.select_clean:
            return self.selected_posterior
        # A custom loss takes one label for each row, so a flagged row can only lose weight.
        return memorization.scale_errors(self.posterior, self.correction, self.labels, self.setup.uses_task_loss)

    def _update_training_posterior(self) -> None:
        if not self.options.select_clean:
            return
        posterior = self._get_corrected_posterior()
        if self.logit_signal:
            posterior = posterior.exclude_positions(self._get_control_group())
        elif self.is_guided:
            posterior = posterior.upweight_annotated_positions(self.labels)
        self.training_posterior = posterior.exclude_positions(self._get_validation_mask())

    def _detect_with_training_logits(self, logit_signal: TrainingLogitSignal, progress: Progress) -> None:
        if self.options.select_clean and self.correction < 1:
            is_validation = self._get_validation_mask().view(-1, *[1] * (self.cleared.ndim - 1))
            correction, self.cleared = memorization.measure_memorization(
                logit_signal.pop_label_probabilities(),
                self.detected.flagged,
                self._get_control_group() | is_validation,
                2 if self.task.has_label_per_output else len(logit_signal.classes),
            )
            self.correction = max(self.correction, correction)
        self._update_logit_scores(logit_signal)
        self.record_detection(memorization.scale_errors(self.detected, 1 - self.cleared, self.labels), progress)

    def _update_logit_scores(self, logit_signal: TrainingLogitSignal) -> None:
        self.signals = [self.signals[0], logit_signal.compute_scores(None, self.labels)]
        self._run_detector()

    # Stage 1

    def begin(self, progress: Progress) -> None:
        if self.detection_step is None:
            features = self._probe(progress)
            self._create_logit_signal()
            if not (self.posterior.weight > 0).any():
                raise ValueError("The training set has no labels: all are -100 or NaN. Train on a labelled split.")
            if not progress.step:
                self._select_epoch_examples()
                self._warm_start(features)
        self._update_training_posterior()

    def _create_logit_signal(self) -> None:
        if len(self.signals[0].scores) and not (self.is_guided or self.has_seen_labels):
            self.logit_signal = TrainingLogitSignal(self.setup, self.signals[0])

    def _select_epoch_examples(self) -> None:
        if not self.options.select_clean:
            return
        is_trainable = (self.posterior.weight > 0).view(len(self.labels.given), -1).any(1) | self.labels.is_labelled
        if not (self.setup.custom_objective or self.has_seen_labels):
            groups = self.signals[0].groups
            assert groups is not None
            self.validation_rows = select_validation_rows(self.labels, is_trainable, groups, self._get_random_keys())
        self.epoch_examples = self.setup.positions.get_examples(
            (is_trainable & ~self._get_validation_mask()).nonzero()[:, 0]
        )

    def _warm_start(self, features: Tensor) -> None:
        # The features of a randomly initialized network change too much for a head on them to be of use.
        is_pretrained = bool(getattr(self.context.model, "name_or_path", None))
        if not (self.options.warm_start_head and is_pretrained) or self.has_trained_head or self.has_seen_labels:
            return
        data = self.create_refit_data(features, self.selected_posterior.exclude_positions(self._get_validation_mask()))
        if self.can_fit_head(data):
            self.set_head(fit_initial_head(self.get_head(), data))

    def before_step(self, progress: Progress) -> None:
        is_near_end = progress.step >= progress.max_steps - min(progress.steps_per_epoch, progress.max_steps // 3)
        supports_hooks = not self.context.is_compiled and self.context.args.n_gpu <= 1
        if self.feature_cache is None and is_near_end and supports_hooks:
            self.feature_cache = FeatureCache(self.labels, self.setup.head.in_features, self.context)

    def observe_logits(self, batch: BatchMetadata, logits: Tensor) -> None:
        if self.logit_signal:
            self.logit_signal.observe(batch.rows, logits)

    @property
    def needs_head_calls(self) -> bool:
        return self.feature_cache is not None

    def observe_head_call(self, batch: BatchMetadata, call: HeadCall) -> None:
        if self.feature_cache:
            self.feature_cache.add(batch.rows, call.features.to(batch.rows.device))

    def after_step(self, progress: Progress, is_epoch_end: bool) -> None:
        if not is_epoch_end or progress.step == self.detection_step:
            return
        is_long_run = progress.max_steps >= MIN_EPOCHS_FOR_BEST_WEIGHTS * progress.steps_per_epoch
        keeps_best_weights = is_long_run and not self.context.args.load_best_model_at_end
        if len(self.validation_rows) and (keeps_best_weights or self.logit_signal):
            logits = self._compute_validation_logits()
            if keeps_best_weights:
                self.best_weights.update(progress.epoch, logits, self._get_validation_targets())
            if self.logit_signal and self.context.accelerator.is_main_process:
                self.logit_signal.observe(self.validation_rows, logits)
        if self.logit_signal:
            self._detect_with_training_logits(self.logit_signal, progress)
            self._update_training_posterior()
        else:
            self.record_detection(self.posterior, progress)

    def _compute_validation_logits(self) -> Tensor:
        return self.context.broadcast(self.get_head()(self.setup.reader.read(self.validation_rows)).nan_to_num())

    def _get_validation_targets(self) -> WeightedTargets:
        targets, weights = self.posterior.get_soft_targets(self.labels, self.validation_rows)
        row_weights = self.labels.sample_weights[torch.searchsorted(self.labels.sample, self.validation_rows)]
        return WeightedTargets(targets, weights * row_weights.view(-1, *[1] * (weights.ndim - 2)), 1.0)

    # Stage 2

    def finish(self, progress: Progress, are_weights_recent: bool, best_metric: float | None) -> None:
        has_restored = bool(self.best_weights.epochs) and self._restore_best_weights()
        cache, self.feature_cache = self.feature_cache, None
        if cache and are_weights_recent and not has_restored:
            features = cache.read(self.setup.reader)
        else:
            features = self.setup.reader.read(self.labels.sample)
        self.feature_map = project_to_plane(features)
        data = self.create_refit_data(features, self.selected_posterior)
        if not self.can_fit_head(data):
            return
        head = self.get_head()
        weight = self._compute_refit_weight(head, data)
        if weight is None:
            return
        head = head.interpolate(refit_head(head, data), weight) if weight else head
        self.balance = self._select_balance(head, data)
        shift = self.task.compute_prior_shift(data.class_prior, self.balance or 0.0)
        thresholds = self.task.compute_thresholds(head(features), shift)
        head = head.add_to_logits(shift, data).scale_logits(self._compute_logit_scale(head, features))
        if self._replace_head(head, best_metric):
            self.decision_thresholds = thresholds

    def _compute_logit_scale(self, head: Head, features: Tensor) -> float:
        """Calibrate `head` on the validation rows. Their labels are corrected only as far as training's were."""
        if not len(self.validation_rows) or self.task.has_label_per_output:
            return 1.0
        data = self.create_refit_data(features, self._get_corrected_posterior())
        return compute_inverse_temperature(head, data.select_rows(self._get_validation_mask()[self.labels.sample]))

    def _restore_best_weights(self) -> bool:
        last_logits = self._compute_validation_logits()
        self.best_weights.swap()
        if (
            measure_evidence(self.task, self._compute_validation_logits(), last_logits, self._get_validation_targets())
            <= 1
        ):
            self.best_weights.swap()
            return False
        epochs = self.best_weights.epochs
        span = f"epoch {epochs[0]:g}" if len(epochs) == 1 else f"the mean of epochs {epochs[0]:g} to {epochs[-1]:g}"
        self.notes.append(f"The final weights are from {span}, which generalized better than the last epoch.")
        return True

    def can_fit_head(self, data: RefitData) -> bool:
        if self.options.refit_head and self.options.balance is None and self.setup.custom_objective:
            self.notes.append(f"The head is not refitted, so that your custom {self.setup.custom_objective} applies.")
            return False
        return super().can_fit_head(data)

    def _compute_refit_weight(self, head: Head, data: RefitData) -> float | None:
        """Return how far the evidence favours the refit, or `None` if no evidence can be had."""
        if self.options.balance is not None:
            return 1.0
        if len(self.validation_rows):
            return compute_refit_weight(head, data, self._get_validation_mask()[self.labels.sample])
        if self.has_trained_head or self.has_seen_labels:
            self.notes.append("The head is not refitted: it was already trained, and no unseen rows can test a refit.")
            return None
        return compute_refit_weight(head, data, self._get_random_keys()[self.labels.sample] < REFIT_TEST_FRACTION)

    def _select_balance(self, head: Head, data: RefitData) -> float | None:
        outputs = self.detector_outputs
        if self.options.balance is not None or not self.task.is_balanced_by_default or outputs is None:
            return self.options.balance
        return select_balance(head, data, outputs, self.labels)

    def _replace_head(self, head: Head, best_metric: float | None) -> bool:
        """Set `head`, unless that worsens the metric by which the user selects models."""
        previous_head = self.get_head()
        previous_metric = self.context.evaluate_user_metric(best_metric) if self.options.balance is None else None
        self.set_head(head)
        metric = None if previous_metric is None else self.context.evaluate_user_metric()
        if previous_metric is None or metric is None or metric >= previous_metric:
            return True
        self.set_head(previous_head)
        self.balance = None
        self.notes.append(f"The head is not refitted: that made {self.context.args.metric_for_best_model} worse.")
        # The log and the model card must end with the metrics of the model that is kept.
        self.context.evaluate_user_metric()
        return False

    # Checkpoints

    def state_dict(self) -> StateDict:
        state = super().state_dict() | add_prefix("best_weights", self.best_weights.state_dict())
        state |= {"cleared": self.cleared, "correction": self.correction, "validation_rows": self.validation_rows}
        state |= {"has_trained_head": self.has_trained_head, "has_seen_labels": self.has_seen_labels}
        for index, scores in enumerate(self.signals):
            state |= save_fields(f"signal_{index}", scores)
        if self.logit_signal:
            state |= add_prefix("logit_signal", self.logit_signal.state_dict())
        if self.feature_cache:
            state |= add_prefix("feature_cache", self.feature_cache.state_dict())
        return state

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        self.signals = [scores for index in (0, 1) if (scores := load_fields(f"signal_{index}", state, SignalScores))]
        if not self.signals:
            self.detection_step = None
            return
        self._run_detector()
        self.cleared, self.validation_rows = (
            state.get("cleared", self.cleared),
            state.get("validation_rows", self.validation_rows),
        )
        self.has_trained_head, self.has_seen_labels = state["has_trained_head"], state["has_seen_labels"]
        self.correction = state["correction"]
        self.best_weights.load_state_dict(strip_prefix("best_weights", state))
        self._create_logit_signal()
        if self.logit_signal:
            self.logit_signal.load_state_dict(strip_prefix("logit_signal", state))
        if cache_state := strip_prefix("feature_cache", state):
            self.feature_cache = FeatureCache(self.labels, self.setup.head.in_features, self.context)
            self.feature_cache.load_state_dict(cache_state)
