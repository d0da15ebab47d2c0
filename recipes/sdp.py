"""Cross-project defect prediction: each project is held out in turn.

accelerate launch recipes/sdp.py --output_dir out
"""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd
from datasets import Dataset
from sklearn.model_selection import GroupKFold

from hf_robusttrainer import FNNForTabularClassification
from hf_robusttrainer.backbones import DEFECT_PRIOR, DEFECT_SETTINGS, DEFECT_STEPS, table_model
from hf_robusttrainer.data.demo import demo_files
from hf_robusttrainer.data.features import align_projects, feature_matrix, read_feature_table
from hf_robusttrainer.data.public import load_yatish
from hf_robusttrainer.recipe import (
    RecipeArguments,
    class_names,
    flag,
    parse_flags,
    plain_errors,
    random_splits,
    run_splits,
)


@dataclass
class Arguments(RecipeArguments):
    dataset: str = flag("yatish", "Yatish's nine projects, or generated ones.", choices=["yatish", "demo"])
    model_name_or_path: str | None = flag(None, "A saved FNN to start from.")
    project_column: str | None = flag(None, "The column of train_file that names each row's project.")
    ignore_columns: list[str] | None = flag(None, "Columns of train_file that are not features.")


def main() -> None:
    recipe, args = parse_flags(
        Arguments, lambda flags: DEFECT_SETTINGS | {"class_prior": DEFECT_PRIOR, "num_train_epochs": 0}
    )
    if recipe.train_file:
        files = read_feature_table(
            recipe.train_file, recipe.label_column, recipe.project_column, recipe.ignore_columns, recipe.encoding
        )
    else:
        files = demo_files() if recipe.dataset == "demo" else load_yatish(recipe.data_dir)
    # A small table takes more epochs for as many steps.
    args.num_train_epochs = args.num_train_epochs or math.ceil(
        DEFECT_STEPS / math.ceil(len(files) / args.train_batch_size)
    )
    metrics = files.select_dtypes("number").columns.tolist()

    if "project" in files and files["project"].nunique() > 1:
        files[metrics] = align_projects(files[metrics], files["project"])
        folds = GroupKFold(recipe.folds or files["project"].nunique()).split(files, groups=files["project"])
        splits = [(files.iloc[train], files.iloc[test]) for train, test in folds]
    else:
        splits = random_splits(files, recipe.folds)

    def build(train: pd.DataFrame) -> tuple[Any, None, Any]:
        if recipe.model_name_or_path:
            model = FNNForTabularClassification.from_pretrained(recipe.model_name_or_path)
        else:
            model = table_model(feature_matrix(train, metrics), class_names(train), metrics)
        names = model.config.feature_names or metrics
        return model, None, lambda rows: Dataset.from_dict({"features": feature_matrix(rows, names)})

    run_splits(splits, build, recipe, args)


if __name__ == "__main__":
    with plain_errors():
        main()
