"""What the recipes share: their flags, their splits, and training and scoring each split."""

from ..arguments import flag
from ..errors import plain_errors
from ..tasks import get_class_names as class_names
from .flags import RecipeArguments, TextRecipeArguments, checkpoint_to_resume, parse_flags
from .splits import random_splits, run_named_splits, run_splits
from .training import Trained, check_output, train_on

__all__ = [
    "RecipeArguments",
    "TextRecipeArguments",
    "Trained",
    "check_output",
    "checkpoint_to_resume",
    "class_names",
    "flag",
    "parse_flags",
    "plain_errors",
    "random_splits",
    "run_named_splits",
    "run_splits",
    "train_on",
]
