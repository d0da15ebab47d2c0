"""The recipes' flags, and the text model that they describe."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from datasets import Dataset
from transformers import HfArgumentParser

from ..arguments import RobustTrainingArguments, flag
from ..backbones import BILSTM, freeze_lower_layers, text_model
from ..data.example_reader import ExampleReader
from ..errors import explain_errors
from ..tasks import find_file_column, get_class_names, get_file_column
from .encoding import Encoder, add_token_columns, build_identity_dataset
from .markup import add_markup_rules


@dataclass
class RecipeArguments:
    """The flags of every recipe. A recipe subclasses this to add its own."""

    data_dir: str | None = flag(None, "A directory that holds the dataset. Without it, the dataset is downloaded.")
    train_file: str | None = flag(None, "Your own table, in place of the dataset.")
    label_column: str | None = flag(None, "The column of labels in train_file.")
    encoding: str | None = flag(None, "The encoding of train_file, such as cp1251, if it is not Unicode.")
    folds: int | None = flag(None, "Cross-validate in this many folds, and report the means.")
    plain: bool = flag(False, "Train with plain Trainer, for comparison.")
    validation_share: float = flag(0.1, "The fraction of the training rows held out when eval_strategy is set.")
    class_scores: bool = flag(False, "Also report each class's precision, recall and F1, and their micro average.")


@dataclass
class TextRecipeArguments(RecipeArguments):
    """The flags of a recipe that classifies text."""

    model_name_or_path: str = flag(BILSTM, "'bilstm', a Hub name, or a checkpoint's directory or archive.")
    base_model: str | None = flag(None, "The Hub name that the model card credits when the model is a local one.")
    text_columns: list[str] | None = flag(None, "The columns of text in train_file.")
    max_length: int = flag(128, "The most tokens to read of each text.")
    skip_markup: bool = flag(False, "Have the tokenizer skip Markdown's comments, code blocks, URLs and punctuation.")
    frozen_share: float = flag(0.0, "Freeze this fraction of a Transformer's layers, from the embeddings up.")
    ngram_share: float = flag(0.0, "Blend in a linear model of token n-grams, with this weight in the logits.")

    def __post_init__(self) -> None:
        if not 0 <= self.ngram_share <= 1:
            raise ValueError(f"--ngram_share {self.ngram_share} must be from 0 to 1.")

    def read_train_file(self) -> pd.DataFrame:
        """Return the labelled rows of `train_file`, with `text`, `label` and any `id` and `verified_label`."""
        reader = ExampleReader(
            file_column=get_file_column("single_label"),
            text_columns=self.text_columns,
            label_column=self.label_column,
            encoding=self.encoding,
        )
        examples = reader.get_training_examples(reader.read_table(str(self.train_file)))
        print(examples.describe(), file=sys.stderr)
        return examples.rows.dropna(subset="label")

    def build(self, train: pd.DataFrame, stored: Dataset | None = None) -> tuple[Any, Any, Encoder]:
        """Build the model that these flags describe.

        Args:
            train (`pandas.DataFrame`): The training rows.
            stored (`datasets.Dataset`, *optional*): The texts, if the rows have none. The rows' index points into it,
                and the tokens stay on disk too.

        Returns:
            The model, its tokenizer, and a function from rows to the model's inputs.

        Example:

        ```python
        run_splits(random_splits(rows, recipe.folds), recipe.build, recipe, args)
        ```
        """
        texts = train["text"] if stored is None else stored.select(train.index)["text"]
        problem_type = find_file_column(train["label"]).problem_type
        model, tokenizer = text_model(
            self.model_name_or_path, texts, get_class_names(train), self.max_length, problem_type
        )
        if self.base_model:
            model.config.name_or_path = self.base_model
        freeze_lower_layers(model, self.frozen_share)
        if self.skip_markup:
            tokenizer = add_markup_rules(tokenizer)

        def encode(rows: pd.DataFrame) -> Dataset:
            if stored is None:
                return add_token_columns(build_identity_dataset(rows), tokenizer)
            return add_token_columns(stored.select(rows.index), tokenizer, remove_columns="text")

        return model, tokenizer, encode


def get_quiet_defaults() -> dict[str, Any]:
    # Without a GPU, pinning memory only prints a warning.
    return {"logging_strategy": "epoch", "dataloader_pin_memory": torch.cuda.is_available()}


def parse_flags(recipe_class: Any, settings: Callable[[Any], dict[str, Any]]) -> tuple[Any, RobustTrainingArguments]:
    """Parse the command line.

    Args:
        recipe_class (`type`): A dataclass of the recipe's own flags.
        settings (`Callable`): Takes the parsed flags, and returns defaults for those that were not given.

    Returns:
        An instance of `recipe_class`, and the training arguments.

    Example:

    ```python
    recipe, args = parse_flags(TextRecipeArguments, lambda flags: text_settings(flags.model_name_or_path))
    ```
    """
    parser = HfArgumentParser([recipe_class, RobustTrainingArguments])
    parser.set_defaults(**get_quiet_defaults() | {"save_strategy": "no"} | settings(parser.parse_args()))
    with explain_errors("The arguments are not valid"):
        recipe, args = parser.parse_args_into_dataclasses()
    return recipe, args


def checkpoint_to_resume(args: RobustTrainingArguments) -> str | bool | None:
    """Return the argument for `train`. `--resume_from_checkpoint true` means the last checkpoint."""
    checkpoint = args.resume_from_checkpoint
    if str(checkpoint).lower() == "true":
        return True
    if checkpoint and not Path(checkpoint).is_dir():
        raise FileNotFoundError(f"{checkpoint} is no checkpoint. Give --resume_from_checkpoint a directory, or true.")
    return checkpoint
