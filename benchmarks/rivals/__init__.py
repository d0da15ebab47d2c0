"""The rivals of the two papers, each written from its own paper. Standard cross-entropy is the runner's `plain`."""

from functools import partial

from ..fitting import Method
from .fast_text import run_fast_text
from .imbalance import run_decoupling, run_ldam, run_smote
from .twins import compute_co_teaching_loss, compute_jocor_loss, train_twins

RIVALS: dict[str, Method] = {
    "co_teaching": partial(train_twins, pair_loss=compute_co_teaching_loss),
    "jocor": partial(train_twins, pair_loss=compute_jocor_loss),
    "ldam": run_ldam,
    "decoupling": run_decoupling,
    "smote": run_smote,
    "fasttext": run_fast_text,
}
