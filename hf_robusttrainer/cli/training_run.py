"""The trainers of `train` and `audit`, built from the command's flags."""

from argparse import Namespace
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from transformers import IntervalStrategy
from transformers.trainer_utils import SaveStrategy

from ..arguments import RobustTrainingArguments
from ..metrics import logits_of
from ..recipe.encoding import add_label_column, get_max_characters
from ..recipe.flags import TextRecipeArguments
from ..recipe.markup import has_markup_rules
from ..recipe.training import Trained, create_trainer
from ..tasks import create_scorer
from .labelled_data import LabelledData
from .reports import get_dataset_name
from .terminal import print_message
from .training_log import add_log_callback


@dataclass(frozen=True)
class TrainingRun:
    """The flags, the training arguments and the model options of one command."""

    flags: Namespace
    args: RobustTrainingArguments
    model_options: TextRecipeArguments

    def print_message(self, text: str) -> None:
        if self.args.should_save:
            print_message(text)

    def create_robust_trainer(self, data: LabelledData, eval_rows: pd.DataFrame | None = None) -> Trained:
        trained = create_trainer(data.rows, eval_rows, self.model_options.build, self.args, add_labels=data.add_labels)
        add_log_callback(trained.trainer)
        return trained

    def create_plain_trainer(self, rows: pd.DataFrame) -> Trained:
        """Create a plain `Trainer` with the same model and budget, which saves and reports nothing."""
        args = copy(self.args)
        args.save_strategy, args.eval_strategy, args.report_to = SaveStrategy.NO, IntervalStrategy.NO, []
        trained = create_trainer(rows, None, self.model_options.build, args, plain=True)
        add_log_callback(trained.trainer)
        return trained


def compute_outputs(trained: Trained, rows: pd.DataFrame) -> tuple[np.ndarray, dict[str, float]]:
    """Return the model's outputs for labelled `rows`, and the trainer's own metrics."""
    output = trained.trainer.predict(add_label_column(trained.encode(rows), rows["label"]), metric_key_prefix="eval")
    scorer = create_scorer(trained.trainer.model.config)
    return scorer.compute_outputs(logits_of(output).astype(float)), output.metrics


def compute_truncated_fraction(trained: Trained) -> float:
    """Return the fraction of the training texts that reach the tokenizer's limit."""
    lengths = pc.list_value_length(trained.trainer.train_dataset.with_format("arrow")["input_ids"]).to_numpy()
    return float((lengths == trained.trainer.processing_class.model_max_length).mean())


def build_input_contract(trained: Trained, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the config attributes that say what the model reads, and what it was trained on."""
    tokenizer, source = trained.trainer.processing_class, settings["input_file"]
    return {
        "text_columns": settings["text_columns"],
        "text_separator": " ",
        "label_column": settings["label_column"],
        "max_characters": get_max_characters(tokenizer),
        "max_tokens": tokenizer.model_max_length,
        "skip_markup": has_markup_rules(tokenizer),
        "truncated_fraction": round(compute_truncated_fraction(trained), 4),
        "training_data": get_dataset_name(source),
    }
