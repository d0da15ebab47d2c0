"""Training, testing and saving one model as a recipe's flags say."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from datasets import Dataset
from sklearn.utils.class_weight import compute_sample_weight
from transformers import Trainer, set_seed

from ..arguments import RobustTrainingArguments
from ..data.column_names import VERIFIED_LABEL
from ..files import PAGE_FILE
from ..models.ngram_blend.fitting import blend_with_ngrams
from ..saving.directories import check_writable, get_report_directory
from ..saving.lock import lock_output_directory
from ..saving.model import save_with_card
from ..tasks import find_file_column, get_class_names, get_scorer_class
from ..trainer import RobustTrainer
from .encoding import Encoder, add_label_column
from .flags import checkpoint_to_resume

# The blend is for small sets, and it holds its rows' n-grams in memory.
MAX_NGRAM_ROWS = 20_000
RELATED_ROW_WEIGHT = 0.3

# Takes the training rows. Returns the model, its tokenizer if any, and a function from rows to the model's inputs.
Builder = Callable[[pd.DataFrame], tuple[Any, Any, Encoder]]


@dataclass(frozen=True)
class Trained:
    """A trainer with what it takes to test and save its model.

    Args:
        trainer (`Trainer`): A `Trainer` or a `RobustTrainer`.
        encode (`Callable`): Converts rows to the model's inputs.
        rows (`pandas.DataFrame`): The training rows.
    """

    trainer: Trainer
    encode: Encoder
    rows: pd.DataFrame

    def unflagged_rows(self) -> pd.DataFrame:
        """Return the training rows whose label was not flagged."""
        if isinstance(self.trainer, RobustTrainer) and self.trainer.args.select_clean:
            return self.rows[~self.trainer.label_report().rows["flagged"].to_numpy()]
        return self.rows

    def blend(self, share: float, related: pd.DataFrame | None = None) -> None:
        """Replace the trainer's model with a blend of it and an n-gram model, whose weight is `share`."""
        if len(self.rows) > MAX_NGRAM_ROWS:
            print(f"No n-gram model is blended in: it is for {MAX_NGRAM_ROWS:,} rows or fewer.", file=sys.stderr)
            return
        trainer, training_rows = self.trainer, self.unflagged_rows().dropna(subset="label")
        rows = training_rows if related is None else pd.concat([training_rows, related])
        labels = rows["label"].cat.codes.to_numpy()
        is_balanced = isinstance(trainer, RobustTrainer) and trainer.args.class_prior == "balanced"
        weights = compute_sample_weight("balanced" if is_balanced else None, labels)
        weights[len(training_rows) :] *= RELATED_ROW_WEIGHT
        blend = blend_with_ngrams(trainer.model, self.encode(rows)["input_ids"][:], labels, weights, share)
        trainer.model = trainer.model_wrapped = blend
        trainer.model_accepts_loss_kwargs = False

    def test(self, rows: pd.DataFrame) -> dict[str, float]:
        """Score the model on `rows`: against their `verified_label` if any has one, and otherwise their `label`."""
        has_verified_labels = VERIFIED_LABEL in rows and rows[VERIFIED_LABEL].notna().any()
        labels = rows[VERIFIED_LABEL if has_verified_labels else "label"].dropna()
        return self.trainer.evaluate(add_label_column(self.encode(rows.loc[labels.index]), labels))

    def save(self, report_dir: Path | None = None, write_scores: Callable[[Path], None] | None = None) -> None:
        """Save the model and its card in `output_dir`, and push them if asked to.

        Args:
            report_dir (`Path`, *optional*): For the report with its text and its page. By default, `OUTPUT_DIR-report`.
            write_scores (`Callable`, *optional*): Writes the model's scores into the directory that it is given.
        """
        trainer, args = self.trainer, self.trainer.args
        save_with_card(trainer, write_scores)
        if isinstance(trainer, RobustTrainer) and args.should_save:
            directory = trainer.label_report().save(report_dir or get_report_directory(Path(args.output_dir)))
            print(f"Review the flagged labels in {directory / PAGE_FILE}", file=sys.stderr)
        if args.push_to_hub:
            trainer.push_to_hub()
        trainer.accelerator.wait_for_everyone()


def check_output(recipe: Any, args: RobustTrainingArguments) -> None:
    """Raise before training if the model or its report could not be written."""
    directory = Path(str(args.output_dir))
    if args.should_save:
        check_writable(directory, "--output_dir")
        if not recipe.plain:
            check_writable(get_report_directory(directory), "--output_dir")


def lock_output(args: RobustTrainingArguments) -> AbstractContextManager[None]:
    """Lock `output_dir` on the main process."""
    if args.process_index != 0:
        return nullcontext()
    return lock_output_directory(Path(str(args.output_dir)), "--output_dir")


def create_trainer(
    rows: pd.DataFrame,
    eval_rows: pd.DataFrame | None,
    build: Builder,
    args: RobustTrainingArguments,
    plain: bool = False,
    class_scores: bool = False,
    add_labels: Callable[[Dataset], Dataset] | None = None,
) -> Trained:
    """Create a trainer with a new model. `add_labels` adds label columns to the inputs, in place of the rows' own."""
    set_seed(args.seed)
    model, tokenizer, encode = build(rows)
    scorer_class = get_scorer_class(find_file_column(rows["label"]).task)
    trainer = (Trainer if plain else RobustTrainer)(
        model=model,
        args=args,
        train_dataset=add_labels(encode(rows)) if add_labels else add_label_column(encode(rows), rows["label"]),
        eval_dataset=None if eval_rows is None else add_label_column(encode(eval_rows), eval_rows["label"]),
        processing_class=tokenizer,
        compute_metrics=scorer_class.get_compute_metrics(get_class_names(rows) if class_scores else ()),
    )
    if isinstance(trainer, RobustTrainer):
        trainer.save_report = False
    return Trained(trainer, encode, rows)


def _get_data_name(recipe: Any) -> str | None:
    """Return what the model card calls the recipe's data."""
    if train_file := getattr(recipe, "train_file", None):
        return Path(train_file).name
    return f"the {recipe.dataset} dataset" if hasattr(recipe, "dataset") else None


def train_on(
    rows: pd.DataFrame,
    build: Builder,
    recipe: Any,
    args: RobustTrainingArguments,
    related: pd.DataFrame | None = None,
) -> Trained:
    """Train one model.

    Args:
        rows (`pandas.DataFrame`): The training rows. Their `verified_label` is not trained on.
        build (`Callable`): Takes the training rows, and returns a model, its tokenizer and its encoder.
        recipe ([`RecipeArguments`]): The recipe's flags.
        args ([`RobustTrainingArguments`]): The training arguments.
        related (`pandas.DataFrame`, *optional*): Further rows for the n-gram model, at a lower weight.

    Returns:
        [`Trained`]: The trained model, which has not been saved yet.

    Example:

    ```python
    train_on(demo_issues(), recipe.build, recipe, args).save()
    ```
    """
    check_output(recipe, args)
    # Selecting an epoch by the test rows would bias their score, so validation rows come from the training rows.
    validation_fraction = 0 if args.eval_strategy == "no" else recipe.validation_share
    validation_rows = rows.sample(frac=validation_fraction, random_state=args.seed)
    eval_rows = validation_rows if len(validation_rows) else None
    trained = create_trainer(
        rows.drop(validation_rows.index), eval_rows, build, args, recipe.plain, recipe.class_scores
    )
    trained.trainer.train(resume_from_checkpoint=checkpoint_to_resume(args))
    if ngram_share := getattr(recipe, "ngram_share", 0):
        trained.blend(ngram_share, related)
    if config := getattr(trained.trainer.model, "config", None):
        config.training_data = _get_data_name(recipe)
    return trained
