"""Splitting rows, and training and scoring each split."""

import json
from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.model_selection import KFold

from ..arguments import RobustTrainingArguments
from ..files import atomic_path
from ..saving.directories import get_report_directory
from ..saving.private_files import move_private_files
from .training import Builder, check_output, lock_output, train_on

HOLDOUT_FOLDS = 10
FOLD_SEED = 42

Split = tuple[pd.DataFrame, pd.DataFrame]


def random_splits(rows: pd.DataFrame, folds: int | None) -> list[Split]:
    """Split `rows` at random, in the same way in every run.

    Args:
        rows (`pandas.DataFrame`): All rows.
        folds (`int` or `None`): The number of folds, each of which is held out in turn. `None` holds out one tenth.

    Returns:
        `list[tuple]`: The training rows and the test rows of each split.

    Example:

    ```python
    ((train, test),) = random_splits(demo_issues(), None)
    ```
    """
    if folds is not None and not 2 <= folds <= len(rows):
        raise ValueError(f"--folds {folds} must be from 2 to the number of rows, {len(rows)}.")
    splitter = KFold(folds or min(HOLDOUT_FOLDS, len(rows)), shuffle=True, random_state=FOLD_SEED)
    return [(rows.iloc[train], rows.iloc[test]) for train, test in splitter.split(rows)][: folds or 1]


def _validate_run(split_count: int, recipe: Any, args: RobustTrainingArguments) -> None:
    check_output(recipe, args)
    if args.resume_from_checkpoint and split_count > 1:
        raise ValueError("--resume_from_checkpoint continues one run, and this command trains several models.")


def run_splits(splits: Sequence[Split], build: Builder, recipe: Any, args: RobustTrainingArguments) -> None:
    """Train and test on each split. `output_dir` receives the scores, their means and the last split's model.

    Args:
        splits (`Sequence[tuple]`): The training rows and the test rows of each split.
        build (`Callable`): Takes the training rows, and returns a model, its tokenizer and its encoder.
        recipe ([`RecipeArguments`]): The recipe's flags.
        args ([`RobustTrainingArguments`]): The training arguments.

    Example:

    ```python
    run_splits(random_splits(demo_issues(), recipe.folds), recipe.build, recipe, args)
    ```
    """
    _validate_run(len(splits), recipe, args)
    results = {}
    with lock_output(args):
        for number, (train, test) in enumerate(splits[:-1], 1):
            directory, split_args = Path(str(args.output_dir), f"_split-{number}"), copy(args)
            split_args.output_dir, split_args.push_to_hub = str(directory), False
            results[str(number)] = train_on(train, build, recipe, split_args).test(test)
            if args.should_save and directory.is_dir() and not any(directory.iterdir()):
                directory.rmdir()
        train, test = splits[-1]
        trained = train_on(train, build, recipe, args)
        results[str(len(splits))] = trained.test(test)
        trained.save(write_scores=partial(_write_results, results))


def run_named_splits(
    splits: Mapping[str, Split],
    build: Builder,
    recipe: Any,
    args: RobustTrainingArguments,
    pool: pd.DataFrame | None = None,
) -> None:
    """As [`run_splits`], but each model is saved, in the subdirectory of `output_dir` that has its split's name.

    `pool` holds the training rows of all splits, if each split's n-gram model may learn from the other splits' rows.
    """
    _validate_run(len(splits), recipe, args)
    directory, results = Path(str(args.output_dir)), {}
    with lock_output(args):
        if args.should_save:
            move_private_files(directory)
        for name, (train, test) in splits.items():
            split_args = copy(args)
            split_args.output_dir = str(directory / name)
            split_args.hub_model_id = f"{args.hub_model_id or directory.resolve().name}-{name}"
            related = None if pool is None else pool.drop(train.index)
            trained = train_on(train, build, recipe, split_args, related)
            results[name] = trained.test(test)
            trained.save(get_report_directory(directory) / name)
        if args.should_save:
            _write_results(results, directory)


def _write_results(results: dict[str, dict[str, float]], directory: Path) -> None:
    table = pd.DataFrame(results).T.filter(regex=r"^eval_(?!.*(runtime|per_second|preparation))")
    with atomic_path(directory / "all_results.json") as temporary_path:
        temporary_path.write_text(json.dumps(json.loads(table.mean().to_json()), indent=2))
    with atomic_path(directory / "split_results.csv") as temporary_path:
        table.to_csv(temporary_path, index_label="split")
    print(table.mean().round(4).to_string())
