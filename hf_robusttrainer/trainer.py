"""`RobustTrainer`: the overrides of `Trainer` that connect its loop to a training method."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial, wraps
from pathlib import Path
from typing import Any

import datasets
from torch import nn
from torch.utils.data import DataLoader, Subset
from transformers import Trainer
from transformers.trainer_utils import TrainOutput
from transformers.utils import logging

from .annotations.preparation import prepare_labels
from .arguments import RobustOptions
from .review.report import LabelReport
from .saving.overrides import override_attribute
from .saving.report import log_report_errors
from .tasks import guess_task_name
from .training.batching.loader import create_training_loader
from .training.batching.streams import is_stream, read_first_rows
from .training.callback import MethodCallback
from .training.class_names import get_class_names
from .training.compatibility import validate_dataset, validate_parallelism
from .training.context import TrainerContext
from .training.head import get_logits
from .training.inspection.inspector import DataInspector
from .training.isolation import isolate_compute_loss
from .training.methods import create_method
from .training.methods.base import Method, RandomLabelMethod
from .training.methods.streaming import StreamMethod
from .training.model_card import add_to_model_card
from .training.persistence import PersistenceMixin
from .training.reporting import add_predictions, build_report, create_inspector
from .training.setup import TrainingSetup
from .training.steps import StepRunner
from .training.summary import count_kept_rows, describe_choices, describe_run

logger = logging.get_logger(f"transformers.{__name__}")


class RobustTrainer(PersistenceMixin):
    """A `Trainer` for classes, tags and numbers whose training labels are partly wrong and imbalanced.

    Stage 1 trains on soft targets, which are estimated again after each epoch. Stage 2 refits the head. The arguments
    are those of `Trainer`, and `args` may be `TrainingArguments` or [`RobustTrainingArguments`].

    Example:

    ```python
    trainer = RobustTrainer(model=model, args=args, train_dataset=train, processing_class=tokenizer)
    trainer.train()
    print(trainer.label_report().suspects(20))
    ```
    """

    _method: Method | None = None
    _inspector: DataInspector
    _steps: StepRunner | None = None

    @wraps(Trainer.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        attributes_before = set(vars(self))
        super().__init__(*args, **kwargs)
        self._trainer_attributes = set(vars(self)) - attributes_before - {"compute_loss_func"}
        self._began = time.time()
        options = RobustOptions.from_arguments(self.args)
        if not self._overrides_compute_loss and (options.select_clean or options.refit_head or options.fast_batches):
            # Classifiers return a mean and ignore `num_items_in_batch`, so Trainer must divide by the accumulation.
            self.model_accepts_loss_kwargs = False

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """In a training step, return the task's loss against the method's weighted soft targets.

        Evaluation, and training under a custom loss, use the loss that `Trainer` would.
        """
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, num_items_in_batch=num_items_in_batch)
        steps = self._steps
        if steps and steps.batch and steps.setup.uses_task_loss and (logits := get_logits(outputs)) is not None:
            method, batch = steps.method, steps.batch
            logits = method.task.flatten_logits(logits)
            method.observe_logits(batch, logits.detach())
            if targets := method.get_targets(batch, logits.detach()):
                loss = method.task.compute_loss(logits, targets)
        return (loss, outputs) if return_outputs else loss

    def train(
        self,
        resume_from_checkpoint: str | bool | None = None,
        trial: Any = None,
        ignore_keys_for_eval: list[str] | None = None,
    ) -> TrainOutput:
        """Run both stages.

        Args:
            resume_from_checkpoint (`str` or `bool`, *optional*): A checkpoint, or `True` for the last complete one.
            trial (*optional*): The trial of a hyperparameter search.
            ignore_keys_for_eval (`list[str]`, *optional*): The model outputs that evaluation ignores.

        Returns:
            `TrainOutput`: As in `Trainer`.

        Example:

        ```python
        trainer.train(resume_from_checkpoint=True)
        ```
        """
        validate_dataset(self.train_dataset)
        validate_parallelism(self.model, self.args, self.accelerator)
        with ExitStack() as run_cleanup:
            checkpoint = self._begin_run(resume_from_checkpoint, trial, run_cleanup)
            callback = MethodCallback(checkpoint)
            with ExitStack() as cleanup:
                self.callback_handler.callbacks.insert(0, callback)
                cleanup.callback(self.remove_callback, callback)
                # These wrappers are instance attributes, so that they also wrap a subclass's overrides.
                get_loader = partial(
                    self._create_loader,
                    self.get_train_dataloader,
                    ignore_keys_for_eval,
                    cleanup.enter_context(ExitStack()),
                )
                overrides = {
                    "_callback": callback,
                    "train_dataset": self._prepare_labels(self.train_dataset),
                    "get_train_dataloader": get_loader,
                }
                for name, value in overrides.items():
                    cleanup.enter_context(override_attribute(self, name, value))
                output = super().train(checkpoint, trial, ignore_keys_for_eval)
            if trial is None and self.save_report and self.is_world_process_zero():
                with log_report_errors():
                    logger.warning(describe_run(callback.method, self._inspector))
            self._end_run(trial)
        return output

    @property
    def _overrides_compute_loss(self) -> bool:
        owners = [owner for owner in type(self).__mro__ if "compute_loss" in vars(owner)]
        return owners != [RobustTrainer, Trainer] or "compute_loss" in vars(self)

    def _prepare_labels(self, dataset: Any) -> Any:
        options, class_names = (
            RobustOptions.from_arguments(self.args),
            get_class_names(self.model, dataset, self.label_names),
        )
        return prepare_labels(
            dataset, options.label_source_columns, class_names, guess_task_name(self.model), options.verified_column
        )

    def _create_method(self, loader: DataLoader[Any], dataset: Any, ignore_keys: list[str] | None = None) -> Method:
        is_training_set, is_streaming = dataset is self.train_dataset, is_stream(dataset)
        if is_streaming:
            loader, dataset = read_first_rows(dataset, loader, self.args, self.accelerator)
        has_custom_loss_code = bool(self._overrides_compute_loss or self.compute_loss_func or self.label_smoother)
        self._method = None
        context = TrainerContext(
            model=self.model,
            args=self.args,
            options=RobustOptions.from_arguments(self.args),
            accelerator=self.accelerator,
            compute_loss=isolate_compute_loss(self, self._trainer_attributes)
            if has_custom_loss_code
            else self.compute_loss,
            label_names=self.label_names,
            dataset=dataset,
            processing_class=self.processing_class,
            has_custom_loss_code=has_custom_loss_code,
            has_custom_training_step=type(self).training_step is not Trainer.training_step,
            evaluate=None if self.eval_dataset is None else partial(self.evaluate, ignore_keys=ignore_keys),
        )
        setup = TrainingSetup(context, loader)
        if is_streaming:
            self._method = StreamMethod(setup)
        else:
            self._method = RandomLabelMethod(setup) if setup.dataset.has_random_labels() else create_method(setup)
        self._inspector = create_inspector(self._method, self.eval_dataset if is_training_set else None)
        return self._method

    def _create_loader(
        self, get_loader: Callable[[], DataLoader[Any]], ignore_keys: list[str] | None, cleanup: ExitStack
    ) -> DataLoader[Any]:
        """Set up the method, and return a loader whose batches carry their example indices."""
        loader, callback = get_loader(), self._callback
        # Only a retry with a smaller batch starts over. Any other second call comes from the user's own code.
        if callback is None or (self._steps and not self.args.auto_find_batch_size):
            return loader
        cleanup.close()
        method, sampler = self._create_method(loader, self.train_dataset, ignore_keys), None
        if not isinstance(method, StreamMethod):
            loader, sampler = create_training_loader(
                loader, method.setup.dataset, method.setup.grouping_keys, method.context
            )
        callback.attach(method, sampler)
        steps = StepRunner(method, cleanup)
        cleanup.enter_context(override_attribute(self, "_steps", steps))
        cleanup.enter_context(override_attribute(self, "training_step", partial(steps.run_step, self.training_step)))
        return loader

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: Any) -> tuple[list[Any], Any]:
        if self._steps:
            epoch_iterator = map(self._steps.prepare_batch, epoch_iterator)
            # Trainer would take one more step when it resumes from the last step of a run that ended within an epoch.
            num_batches = 0 if self.state.global_step >= self.state.max_steps else num_batches
        return super().get_batch_samples(epoch_iterator, num_batches, device)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if self._method and not isinstance(self._method, StreamMethod) and ("loss" in logs or "train_loss" in logs):
            logs.update(count_kept_rows(self._method))
        super().log(logs, start_time)

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """Write `Trainer`'s model card, with the method and what it found in the labels."""
        super().create_model_card(*args, **kwargs)
        if self._method and self._has_report and self.is_world_process_zero():
            path, choices = Path(self.args.output_dir or ".", "README.md"), " ".join(describe_choices(self._method))
            with log_report_errors():
                add_to_model_card(path, self._method.options, self.label_report(), self.model, choices)

    def audit(self, dataset: Any = None) -> LabelReport:
        """Score labels in one forward pass, without training.

        Weights that were trained on these rows are never used: after `train()` this returns the report from training,
        and a model that was fine-tuned earlier is replaced by its base model for the pass.

        Args:
            dataset (*optional*): Rows to score in place of the training set, such as a test set. Their report also has
                the model's `prediction`, and `in_training` marks those with a duplicate in the training set.

        Returns:
            [`LabelReport`]: The scores of the rows.

        Example:

        ```python
        report = trainer.audit()
        print(report.to_check(100))
        ```
        """
        is_other = dataset is not None and dataset is not self.train_dataset
        validate_dataset(dataset if is_other else self.train_dataset)
        is_trained = self._trained_on is not None and self._has_report
        if is_trained and not is_other and self.train_dataset is self._trained_on:
            logger.warning("The model has fitted these labels, so audit() returns the report from its training.")
            return self.label_report()
        with ExitStack() as cleanup:
            if is_trained or is_other:
                cleanup.enter_context(override_attribute(self, "_method", None))
                cleanup.enter_context(override_attribute(self, "_inspector", None))
            dataset = self._prepare_labels(dataset if is_other else self.train_dataset)
            if not is_other:
                cleanup.enter_context(override_attribute(self, "train_dataset", dataset))
            method = self._create_method(
                self.get_test_dataloader(dataset) if is_other else self.get_train_dataloader(), dataset
            )
            method.audit(is_training_set=not is_other)
            report = self.label_report()
            if is_other:
                add_predictions(report, method, self._inspector.find_overlap(self.train_dataset))
            return report

    @property
    def _has_report(self) -> bool:
        return self._method is not None and self._method.detection_step is not None

    def _get_scored_method(self) -> Method:
        if self._method is None or not self._has_report:
            raise RuntimeError("No rows have been scored yet. Call train() or audit() first.")
        return self._method

    def label_report(self) -> LabelReport:
        """Return the latest scores of the training labels.

        Returns:
            [`LabelReport`]: One row for each training example.

        Example:

        ```python
        trainer.label_report().suspects(20)
        ```
        """
        return build_report(self._get_scored_method(), self._inspector)

    @property
    def clean_dataset(self) -> Any:
        """The unflagged training examples with their own labels: a `datasets.Dataset`, or a torch `Subset`."""
        if isinstance(method := self._get_scored_method(), StreamMethod):
            raise ValueError(
                "A stream's rows are not kept. label_report() has its first rows and the worst of the rest."
            )
        dataset, indices = method.setup.user_dataset, method.kept_examples.tolist()
        return dataset.select(indices) if isinstance(dataset, datasets.Dataset) else Subset(dataset, indices)
