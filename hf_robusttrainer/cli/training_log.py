"""The progress bars and log lines of the commands that load a model."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import datasets
from tqdm.auto import tqdm
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, TrainerState
from transformers.utils import logging as transformers_logging

HEAD_WEIGHT = re.compile(r"classifier|score|pooler|head\.|sequence_summary|logits_proj")
UNLOADED_WEIGHT = re.compile(r"\|.*(MISSING|MISMATCH|CONVERSION)")
LOGGED_METRICS = {
    "loss": "loss",
    "eval_loss": "evaluation loss",
    "eval_accuracy": "evaluation accuracy",
    "eval_micro_f1": "evaluation micro-F1",
    "eval_rmse": "evaluation RMSE",
}


def _should_show_record(record: logging.LogRecord) -> bool:
    """Drop a load report that lists only head weights, since a newly initialized head is expected."""
    message = record.getMessage()
    unloaded_lines = [line for line in message.splitlines() if UNLOADED_WEIGHT.search(line)]
    return "LOAD REPORT" not in message or not all(map(HEAD_WEIGHT.search, unloaded_lines))


@contextmanager
def silence_libraries() -> Iterator[None]:
    """Hide load reports about the head, and progress bars unless stderr is a terminal."""
    with ExitStack() as cleanup:
        for handler in transformers_logging.get_logger().handlers:
            handler.addFilter(_should_show_record)
            cleanup.callback(handler.removeFilter, _should_show_record)
        if not sys.stderr.isatty():
            for library in (transformers_logging, datasets):
                if library.is_progress_bar_enabled():
                    library.disable_progress_bar()
                    cleanup.callback(library.enable_progress_bar)
        yield


class _LogLineCallback(TrainerCallback):
    def on_log(self, args: Any, state: TrainerState, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        metrics = [f"{name} {logs[key]:.3f}" for key, name in LOGGED_METRICS.items() if key in logs]
        if metrics and state.is_world_process_zero:
            tqdm.write(f"Epoch {state.epoch:.3g}: {', '.join(metrics)}", sys.stderr)


class _ProgressAndLogLineCallback(_LogLineCallback, ProgressCallback):
    pass


def remove_log_callbacks(trainer: Trainer) -> None:
    for callback_class in (PrinterCallback, ProgressCallback, _LogLineCallback):
        trainer.remove_callback(callback_class)


def add_log_callback(trainer: Trainer) -> None:
    """Print one readable line for each log entry, in place of the dictionaries that `Trainer` prints."""
    remove_log_callbacks(trainer)
    trainer.add_callback(_LogLineCallback if trainer.args.disable_tqdm else _ProgressAndLogLineCallback)
