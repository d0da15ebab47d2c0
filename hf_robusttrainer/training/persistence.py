"""The overrides of `Trainer` that save, checkpoint and push a model."""

import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from transformers import Trainer
from transformers.utils import logging

from ..files import REPORT_FILE, explain_full_disk
from ..saving.config_attributes import remove_run_attributes
from ..saving.directories import WEIGHTS, check_writable, get_report_directory, is_checkpoint
from ..saving.lock import lock_output_directory
from ..saving.model import find_older_files, replace_model
from ..saving.overrides import configure_save_pretrained, omit_hub_token
from ..saving.private_files import check_pushable, move_private_files
from ..saving.provenance import (
    Provenance,
    copy_example_records,
    create_run_provenance,
    read_provenance,
    record_examples,
)
from ..saving.report import archive_reviewed_report, log_report_errors
from ..saving.runs import clear_earlier_checkpoint, mark_earlier_checkpoints
from ..saving.swap import get_destination_directory
from .callback import MethodCallback
from .checkpoints import find_last_complete_checkpoint

logger = logging.get_logger(f"transformers.{__name__}")


class PersistenceMixin(Trainer):
    """Saving for `RobustTrainer`.

    Attributes:
        save_report (`bool`): Whether to write the label report, which holds the training text, beside a saved model
            and beside the checkpoints of a finished run.
    """

    save_report: bool = True

    # Set by `RobustTrainer`.
    _callback: MethodCallback | None = None
    _began: float

    # The state of the latest run.
    _trained_on: Any = None
    _provenance: Provenance | None = None
    _has_saved_checkpoint: bool = False
    _written_directories: frozenset[Path] = frozenset()

    @property
    def _has_report(self) -> bool:
        raise NotImplementedError

    @property
    def _output_directory(self) -> Path:
        return Path(self.args.output_dir or ".")

    @property
    def _model_config(self) -> Any:
        return getattr(self.accelerator.unwrap_model(self.model, keep_torch_compile=False), "config", None)

    def _begin_run(self, resume_from_checkpoint: str | bool | None, trial: Any, cleanup: ExitStack) -> str | None:
        """Prepare `output_dir` and return the checkpoint to resume from. `cleanup` is closed when `train` ends."""
        args, directory = self.args, self._output_directory
        cleanup.enter_context(omit_hub_token(args))
        cleanup.enter_context(self._explain_checkpoint_errors())
        owns_directory = args.should_save and trial is None
        if owns_directory and (args.save_strategy != "no" or args.push_to_hub):
            check_writable(directory, "output_dir")
            if self.is_world_process_zero():
                cleanup.enter_context(lock_output_directory(directory))
            if args.push_to_hub:
                check_pushable(directory)
        if resume_from_checkpoint is True:
            resume_from_checkpoint = find_last_complete_checkpoint(args, self.accelerator)
        checkpoint = resume_from_checkpoint or None
        if owns_directory:
            mark_earlier_checkpoints(directory, checkpoint)
        # Between the trials of a hyperparameter search there is no model.
        if self.model is not None:
            remove_run_attributes(self._model_config)
        self._began, self._trained_on = time.time(), self.train_dataset
        self._provenance, self._written_directories = None, frozenset()
        self._has_saved_checkpoint = checkpoint is not None and args.save_strategy != "no"
        return checkpoint

    @contextmanager
    def _explain_checkpoint_errors(self) -> Iterator[None]:
        """Explain a full disk only while a checkpoint is being written, since shared memory can fill up too."""
        try:
            yield
        except Exception:
            if not self.control.should_save:
                raise
            with explain_full_disk(self._output_directory):
                raise

    def _end_run(self, trial: Any) -> None:
        """Called after a successful `train`."""
        self._write_provenance()
        if trial is not None:
            return
        if self._has_saved_checkpoint:
            self._save_private_files(self._output_directory)
        if self.args.push_to_hub:
            self._push_final_weights()

    def _write_provenance(self) -> None:
        """Record the base model and the training runs in the model's config."""
        config = self._model_config
        if not hasattr(config, "to_json_file"):
            return
        if self._trained_on is None:
            self._provenance = read_provenance(config)
        elif self._provenance is None:
            self._provenance = create_run_provenance(config)
        if self._provenance.run_ids:
            self._provenance.write_to_config(config)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save an ordinary Transformers model atomically, and then its label report beside it.

        Args:
            output_dir (`str`, *optional*): The model's directory, by default `args.output_dir`. The report goes to
                `OUTPUT_DIR-report`. If it fails, the error is logged and the model is still saved.

        Example:

        ```python
        trainer.save_model("model")  # Then: robusttrainer review model-report
        ```
        """
        directory = Path(output_dir) if output_dir else self._output_directory
        self._write_provenance()
        if self._callback and _internal_call and is_checkpoint(directory):
            self._save_model_in_checkpoint(self._callback, directory)
            return
        self._replace_model(directory)
        destination = get_destination_directory(directory)
        # An internal call that names any other directory makes a temporary copy.
        is_final = not _internal_call or destination == self._output_directory
        if is_final and not self._callback:
            self._save_private_files(destination)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub(commit_message="Model save", revision=self.args.hub_revision)

    def _write_model_files(self, directory: Path, is_checkpoint: bool) -> None:
        with (
            omit_hub_token(self.args),
            configure_save_pretrained(self.model, is_checkpoint, self.args.save_on_each_node),
        ):
            super().save_model(str(directory), _internal_call=True)

    def _replace_model(self, directory: Path) -> None:
        with replace_model(directory, self.args.should_save, self._began) as staging_directory:
            self._write_model_files(staging_directory, is_checkpoint=False)

    def _save_private_files(self, model_directory: Path) -> None:
        """Write the label report and the hashes of the training examples to the model's report directory."""
        if not self.args.should_save:
            return
        with log_report_errors():
            directory = get_report_directory(model_directory).resolve()
            if directory in self._written_directories and directory.exists():
                return
            if self._provenance:
                copy_example_records(self._provenance, directory)
            is_trained = self._trained_on is not None
            # An audit does not replace the report from training.
            if not self._has_report or (not is_trained and (directory / REPORT_FILE).exists()):
                return
            report = self.label_report()
            if is_trained and self._provenance:
                record_examples(self._provenance, directory, self._trained_on, report.text_columns)
            if self.save_report:
                archive_reviewed_report(directory)
                report.save(directory)
                logger.warning(f"To review the labels, run: robusttrainer review {shlex.quote(str(directory))}")
            self._written_directories |= {directory}

    def _save_model_in_checkpoint(self, callback: MethodCallback, directory: Path) -> None:
        args = self.args
        if args.should_save:
            clear_earlier_checkpoint(directory)
            if args.push_to_hub:
                check_pushable(directory.parent)
            else:
                move_private_files(directory.parent)
        self.accelerator.wait_for_everyone()
        callback.checkpointer.save(directory)
        self._write_model_files(directory, is_checkpoint=True)
        self._has_saved_checkpoint = True
        is_pushed = args.push_to_hub and args.hub_strategy != "end" and args.should_save
        if is_pushed and find_older_files(directory.parent, self._began, *WEIGHTS):
            # Trainer is about to copy this checkpoint over an earlier model, file by file.
            self._replace_model(directory.parent)

    def save_metrics(self, split: str, metrics: dict[str, float], combined: bool = True) -> None:
        """As in `Trainer`, but the metrics of a model from before this run are not merged into `all_results.json`."""
        if combined and self._trained_on is not None and self.is_world_process_zero():
            for path in find_older_files(self._output_directory, self._began, "all_results.json"):
                path.unlink()
        super().save_metrics(split, metrics, combined)

    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        """Upload `output_dir` as `Trainer` does, after checking that it holds no report."""
        if self.args.should_save:
            check_pushable(self._output_directory)
        return super().push_to_hub(*args, **kwargs)

    def _push_final_weights(self) -> None:
        """Pushes during training precede the head refit. As with those, a failure does not end the script."""
        try:
            self.push_to_hub()
        except Exception as error:
            logger.error(f"The final model could not be pushed ({error}). Call push_to_hub() to try again.")
