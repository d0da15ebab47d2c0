"""The training arguments of `train` and `audit`, and their defaults."""

import math
import sys
from argparse import Namespace
from typing import Any

import numpy as np
from transformers import HfArgumentParser

from ..arguments import RobustTrainingArguments
from ..backbones import BILSTM, text_settings
from ..errors import explain_errors
from ..recipe.flags import get_quiet_defaults

# The usual schedule for BERT-base on a set of this size, from which the defaults are scaled.
REFERENCE_ROW_COUNT = 10_000
REFERENCE_EPOCHS = 3
REFERENCE_LEARNING_RATE = 5e-5
REFERENCE_HIDDEN_SIZE = 768
MIN_EPOCHS, MAX_EPOCHS = 1, 8
MAX_LEARNING_RATE = 5e-4
# The value of an argument that `apply_default_schedule` sets once the rows have been read.
UNSET = math.nan


def _validate(flags: Namespace, args: RobustTrainingArguments) -> None:
    if flags.command == "audit":
        if args.push_to_hub:
            raise ValueError("audit trains no model, and reports are never pushed. Drop --push_to_hub.")
        if args.resume_from_checkpoint:
            raise ValueError("audit trains no model, so it has nothing to resume. Drop --resume_from_checkpoint.")
    elif args.eval_strategy != "no" and not flags.eval_file:
        raise ValueError("--eval_strategy needs an --eval_file, since held-out rows must not steer the training.")
    elif flags.compare and args.load_best_model_at_end:
        raise ValueError("--load_best_model_at_end picks a model by the rows that --compare scores. Drop one of them.")


def parse_training_arguments(flags: Namespace, training_flags: list[str]) -> RobustTrainingArguments:
    defaults = get_quiet_defaults() | text_settings(flags.model_name_or_path)
    if flags.model_name_or_path != BILSTM:
        defaults |= {"learning_rate": UNSET, "num_train_epochs": UNSET}
    parser = HfArgumentParser(RobustTrainingArguments, prog="robusttrainer", usage="robusttrainer COMMAND --help")
    parser.set_defaults(**defaults, output_dir=flags.output_dir, save_total_limit=2)
    parser.set_defaults(disable_tqdm=not sys.stderr.isatty())
    with explain_errors("The training arguments are not valid"):
        args, unknown_flags = parser.parse_args_into_dataclasses(
            training_flags, return_remaining_strings=True, look_for_args_file=False
        )
    if unknown_flags:
        raise ValueError(f"Unknown arguments: {' '.join(unknown_flags)}. See robusttrainer {flags.command} --help.")
    _validate(flags, args)
    return args


def apply_default_schedule(args: RobustTrainingArguments, config: Any, row_count: int) -> None:
    """Set the epochs and the learning rate that the user left unset.

    With `size = row_count / REFERENCE_ROW_COUNT`, the epochs scale as `size ** -1/4`. The learning rate scales as
    `1 / hidden_size` (Yang et al. 2022, for Adam), and also as `size ** -1/4` on sets above the reference size.
    """
    size_factor = (REFERENCE_ROW_COUNT / row_count) ** 0.25
    if math.isnan(args.num_train_epochs):
        args.num_train_epochs = int(np.clip(round(REFERENCE_EPOCHS * size_factor), MIN_EPOCHS, MAX_EPOCHS))
    if math.isnan(args.learning_rate):
        width_factor = REFERENCE_HIDDEN_SIZE / getattr(config, "hidden_size", REFERENCE_HIDDEN_SIZE)
        learning_rate = REFERENCE_LEARNING_RATE * width_factor * min(1, size_factor)
        args.learning_rate = float(f"{min(learning_rate, MAX_LEARNING_RATE):.2g}")
