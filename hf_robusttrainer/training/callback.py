"""The callback that forwards `Trainer`'s events to a `Method`."""

import math
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import has_length

from .batching.samplers import EpochSampler
from .checkpoints import Checkpointer
from .methods.base import Method, Progress

# The final weights are close to those of the last steps if the learning rate has decayed to this fraction.
MAX_FINAL_LEARNING_RATE_FRACTION = 0.1


class MethodCallback(TrainerCallback):
    """Runs before all other callbacks, so that they see each detection and the final head."""

    method: Method
    checkpointer: Checkpointer

    def __init__(self, checkpoint: str | None) -> None:
        self.checkpoint = checkpoint

    def attach(self, method: Method, sampler: EpochSampler | None) -> None:
        self.method, self.sampler, self.checkpointer = method, sampler, Checkpointer(method)

    def _get_progress(self, state: TrainerState) -> Progress:
        return Progress(state.global_step, state.epoch or 0.0, state.max_steps, self.steps_per_epoch)

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kw: Any) -> None:
        loader, self.steps_per_epoch = kw["train_dataloader"], state.max_steps
        if has_length(loader):
            self.steps_per_epoch = max(1, math.ceil(len(loader) / args.gradient_accumulation_steps))
        self.next_epoch = state.global_step // self.steps_per_epoch
        if self.checkpoint:
            self.checkpointer.restore(Path(self.checkpoint))
        self.method.begin(self._get_progress(state))

    def on_epoch_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kw: Any) -> None:
        # Accelerate's `set_epoch` does not reach the sampler of a sharded loader that has skipped batches.
        if self.sampler:
            self.sampler.start_epoch(self.next_epoch, self.method.epoch_examples)
        self.next_epoch += 1

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kw: Any) -> None:
        self.method.before_step(self._get_progress(state))

    def on_pre_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kw: Any
    ) -> None:
        self.method.before_optimizer_step(float(kw["optimizer"].param_groups[0]["lr"]))

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kw: Any) -> None:
        # Detecting here, and not only in `on_epoch_end`, puts the result into a checkpoint of this step.
        self.method.after_step(self._get_progress(state), is_epoch_end=float(state.epoch or 0).is_integer())

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kw: Any) -> None:
        self.method.after_step(self._get_progress(state), is_epoch_end=True)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kw: Any) -> None:
        optimizer = kw["optimizer"]
        # A schedule-free optimizer puts its averaged weights into the model here.
        if callable(getattr(optimizer, "eval", None)):
            optimizer.eval()
        has_loaded_best = args.load_best_model_at_end and state.best_global_step not in (None, state.global_step)
        has_decayed = all(
            group["lr"] <= MAX_FINAL_LEARNING_RATE_FRACTION * group.get("initial_lr", 0)
            for group in optimizer.param_groups
        )
        best_metric, log_count = state.best_metric if args.load_best_model_at_end else None, len(state.log_history)
        self.method.finish(self._get_progress(state), has_decayed and not has_loaded_best, best_metric)
        self._write_thresholds()
        # Scripts expect the run's summary at the end of the log, so only stage 2's last evaluation stays, before it.
        summary, evaluations = state.log_history[log_count - 1 : log_count], state.log_history[log_count:]
        state.log_history[log_count - 1 :] = [*evaluations[-1:], *summary]

    def _write_thresholds(self) -> None:
        config = getattr(self.method.context.model, "config", None)
        if config is not None and self.method.decision_thresholds is not None:
            config.decision_thresholds = self.method.decision_thresholds
        elif hasattr(config, "decision_thresholds"):
            # They belong to the previous weights.
            delattr(config, "decision_thresholds")
