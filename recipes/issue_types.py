"""Issue types: bug, enhancement or question, from an issue's title and body.

accelerate launch recipes/issue_types.py --output_dir out
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from hf_robusttrainer import RobustTrainingArguments
from hf_robusttrainer.backbones import BILSTM, BILSTM_SETTINGS, PRETRAINED_SETTINGS
from hf_robusttrainer.data.demo import demo_issues
from hf_robusttrainer.data.nlbse import load_nlbse22, load_nlbse24
from hf_robusttrainer.recipe import (
    TextRecipeArguments,
    flag,
    parse_flags,
    plain_errors,
    random_splits,
    run_named_splits,
    run_splits,
    train_on,
)

BEST_SETTINGS = PRETRAINED_SETTINGS | {
    "skip_markup": True,
    "frozen_share": 0.5,
    "ngram_share": 0.5,
    "learning_rate": 1e-4,
    "num_train_epochs": 2,
}
SEBERT_PROTOCOL = {
    "plain": True,
    "separate": True,
    "validation_share": 0.2,
    "num_train_epochs": 5,
    "learning_rate": 5e-5,
    "weight_decay": 0.0,
    "eval_strategy": "epoch",
    "save_strategy": "epoch",
    "save_total_limit": 1,
    "load_best_model_at_end": True,
    "metric_for_best_model": "accuracy",
}


@dataclass
class Arguments(TextRecipeArguments):
    dataset: str = flag("nlbse24", "A competition's issues, or generated ones.", choices=["nlbse24", "nlbse22", "demo"])
    model_name_or_path: str = flag("sentence-transformers/all-mpnet-base-v2", "A Hub name, directory or archive.")
    sebert_protocol: bool = flag(False, "Train as the seBERT paper did, with plain Trainer.")
    separate: bool = flag(False, "NLBSE'24: each repository's classifier sees no other repository's issues.")
    repository_epochs: float = flag(1.0, "NLBSE'24: the epochs on one repository that follow those on all five.")


def get_default_settings(flags: Arguments) -> dict[str, Any]:
    settings = BILSTM_SETTINGS if flags.model_name_or_path == BILSTM else BEST_SETTINGS
    return {"class_scores": True} | (SEBERT_PROTOCOL if flags.sebert_protocol else settings)


def train_by_repository(
    train: pd.DataFrame, test: pd.DataFrame, recipe: Arguments, args: RobustTrainingArguments
) -> None:
    """One classifier for each repository, tested on that repository."""
    if not recipe.separate:
        shared = train_on(train, recipe.build, recipe, args)
        shared.save()
        train = shared.unflagged_rows()
        # That model has fitted these labels and cannot score them again, so the unflagged rows go to plain Trainer.
        recipe = replace(recipe, model_name_or_path=str(args.output_dir), skip_markup=False, plain=True)
        recipe.base_model = shared.trainer.model.config.name_or_path
        args = copy(args)
        args.num_train_epochs, args.resume_from_checkpoint = recipe.repository_epochs, None
        # A few hundred rows would overfit, so the learning rate and the trainable layers are halved.
        args.learning_rate, recipe.frozen_share = args.learning_rate / 2, (1 + recipe.frozen_share) / 2
        args.train_sampling_strategy = "group_by_length"
    splits = {
        str(name).split("/")[-1]: (rows, test[test["repository"] == name])
        for name, rows in train.groupby("repository", sort=False)
    }
    run_named_splits(splits, recipe.build, recipe, args, pool=None if recipe.separate else train)


def main() -> None:
    recipe, args = parse_flags(Arguments, get_default_settings)
    if recipe.train_file or recipe.dataset == "demo":
        issues = recipe.read_train_file() if recipe.train_file else demo_issues(num_classes=3)
        run_splits(random_splits(issues, recipe.folds), recipe.build, recipe, args)
    elif recipe.dataset == "nlbse22":
        train, test, texts = load_nlbse22(recipe.data_dir)
        splits = random_splits(train, recipe.folds) if recipe.folds else [(train, test)]
        run_splits(splits, partial(recipe.build, stored=texts), recipe, args)
    elif recipe.folds:
        # A way to choose settings: the test file plays no part.
        run_splits(random_splits(load_nlbse24(recipe.data_dir)[0], recipe.folds), recipe.build, recipe, args)
    else:
        train_by_repository(*load_nlbse24(recipe.data_dir), recipe, args)


if __name__ == "__main__":
    with plain_errors():
        main()
