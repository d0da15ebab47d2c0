"""Bug report classification: train on a tracker's labels, test on verified ones.

accelerate launch recipes/brc.py --output_dir out
"""

from dataclasses import dataclass

from hf_robusttrainer.backbones import text_settings
from hf_robusttrainer.data.demo import demo_issues
from hf_robusttrainer.data.public import load_herzig
from hf_robusttrainer.recipe import TextRecipeArguments, flag, parse_flags, plain_errors, random_splits, run_splits


@dataclass
class Arguments(TextRecipeArguments):
    dataset: str = flag("herzig", "Herzig's issues, or generated ones.", choices=["herzig", "demo"])


def main() -> None:
    recipe, args = parse_flags(Arguments, lambda flags: text_settings(flags.model_name_or_path))
    if recipe.train_file:
        issues = recipe.read_train_file()
    else:
        issues = demo_issues() if recipe.dataset == "demo" else load_herzig(recipe.data_dir)
    run_splits(random_splits(issues, recipe.folds), recipe.build, recipe, args)


if __name__ == "__main__":
    with plain_errors():
        main()
