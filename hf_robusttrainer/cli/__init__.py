"""The implementation of the `robusttrainer` command. Its parser is in the top-level package of that name.

Each subcommand's module is imported only when it runs: `review`, `apply` and `annotate` do not need Transformers.
"""

import io
import os
import sys
from argparse import Namespace
from importlib import import_module

from ..errors import plain_errors

TRAINING_COMMANDS = ("train", "audit")
INFERENCE_COMMANDS = ("evaluate", "predict")


def _run_subcommand(flags: Namespace) -> None:
    """Call the function `<command>` of the module `cli.<command>`."""
    module = import_module(f".{flags.command}", __name__)
    getattr(module, flags.command)(flags)


def _run_model_command(flags: Namespace, training_flags: list[str]) -> None:
    from accelerate import PartialState

    from .training_log import silence_libraries

    with silence_libraries():
        if flags.command in TRAINING_COMMANDS:
            from .train import train_or_audit

            train_or_audit(flags, training_flags)
        elif PartialState().is_main_process:
            _run_subcommand(flags)


def run(flags: Namespace, training_flags: list[str]) -> None:
    """Run the subcommand `flags.command`. Under a distributed launcher, only training uses ranks other than 0."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    with plain_errors():
        if flags.command in TRAINING_COMMANDS + INFERENCE_COMMANDS:
            _run_model_command(flags, training_flags)
        elif os.environ.get("RANK", "0") == "0":
            _run_subcommand(flags)
