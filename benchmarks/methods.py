"""The methods compared. Each takes a task, its split and the run number, and returns an `Outcome`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from transformers import Trainer

import hf_robusttrainer
from hf_robusttrainer.backbones import DEFECT_PRIOR

from .fitting import Auditor, Fit, Method, Outcome, get_grouping_settings
from .rivals import RIVALS
from .tasks import Split, Task

CLEANLAB_FOLDS = 3


def run_baseline(task: Task, split: Split, run: int) -> Outcome:
    return Outcome(Fit(task, split, run).predict_logits(split.test_inputs))


def run_on_true_labels(task: Task, split: Split, run: int) -> Outcome:
    return Outcome(
        Fit(task, replace(split, labels=split.true_labels), run, **get_grouping_settings(task)).predict_logits(
            split.test_inputs
        )
    )


def _create_weighted_trainer_class(split: Split) -> Any:
    counts = torch.bincount(torch.tensor(split.labels), minlength=split.num_classes)
    weights = len(split.labels) / (split.num_classes * counts.clamp(min=1))

    def loss(outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = None) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(outputs.logits, labels, weight=weights.to(labels.device))

    return partial(Trainer, compute_loss_func=loss)


def fit_rows(rows: np.ndarray | slice, task: Task, split: Split, run: int, is_weighted: bool = False) -> Fit:
    part = replace(split, inputs=split.inputs[rows], labels=split.labels[rows])
    return Fit(
        task, part, run, _create_weighted_trainer_class(part) if is_weighted else Trainer, **get_grouping_settings(task)
    )


def run_class_weights(task: Task, split: Split, run: int) -> Outcome:
    return Outcome(fit_rows(slice(None), task, split, run, is_weighted=True).predict_logits(split.test_inputs))


def find_cleanlab_issues(
    task: Task, split: Split, run: int, is_weighted: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Suspicion and flags, from the cross-validated probabilities of the task's own model."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    probabilities = np.zeros((len(split.labels), split.num_classes))
    for train_rows, held_out in KFold(CLEANLAB_FOLDS, shuffle=True, random_state=run).split(split.labels):
        probabilities[held_out] = softmax(
            fit_rows(train_rows, task, split, run, is_weighted).predict_logits(split.inputs[held_out]), axis=1
        )
    flagged = find_label_issues(split.labels, probabilities, n_jobs=1)
    return 1 - get_label_quality_scores(split.labels, probabilities), flagged


def run_cleanlab(task: Task, split: Split, run: int, is_weighted: bool = False) -> Outcome:
    """A refit without the rows that cleanlab flags."""
    suspicion, flagged = find_cleanlab_issues(task, split, run, is_weighted)
    return Outcome(
        fit_rows(~flagged, task, split, run, is_weighted).predict_logits(split.test_inputs), suspicion, flagged
    )


def run_shallow_model(task: Task, split: Split, run: int) -> Outcome:
    """Class-balanced boosting for tables. For text, TF-IDF with logistic regression, tuned on the noisy labels."""
    if task.is_tabular:
        model = HistGradientBoostingClassifier(class_weight="balanced", random_state=run)
    else:
        grid = {"C": [1, 3, 10, 30], "class_weight": [None, "balanced"]}
        model = make_pipeline(
            TfidfVectorizer(sublinear_tf=True),
            GridSearchCV(LogisticRegression(max_iter=300), grid, scoring="f1_macro", cv=KFold(3)),
        )
    model.fit(split.inputs, split.labels)
    probabilities = np.zeros((len(split.test_inputs), split.num_classes))
    probabilities[:, np.unique(split.labels)] = model.predict_proba(split.test_inputs)
    return Outcome(np.log(probabilities + 1e-12))


def run_robust_trainer(task: Task, split: Split, run: int, **settings: Any) -> Outcome:
    fit = Fit(task, split, run, hf_robusttrainer.RobustTrainer, hf_robusttrainer.RobustTrainingArguments, **settings)
    report = fit.trainer.label_report().to_pandas()
    return Outcome(fit.predict_logits(split.test_inputs), report["score"].to_numpy(), report["flagged"].to_numpy())


def run_on_stream(task: Task, split: Split, run: int) -> Outcome:
    def trainer(train_dataset: Any, **parts: Any) -> Any:
        stream = train_dataset.to_iterable_dataset().shuffle(seed=run)
        return hf_robusttrainer.RobustTrainer(train_dataset=stream, **parts)

    steps = task.settings["num_train_epochs"] * -(-len(split.labels) // task.settings["per_device_train_batch_size"])
    return Outcome(Fit(task, split, run, trainer, max_steps=steps).predict_logits(split.test_inputs))


def run_audit(task: Task, split: Split, run: int) -> Outcome:
    report = Fit(task, split, run, Auditor).trainer.label_report().to_pandas()
    return Outcome(None, report["score"].to_numpy(), report["flagged"].to_numpy())


METHODS: dict[str, Method] = {
    "plain": run_baseline,
    "class_weights": run_class_weights,
    "cleanlab": run_cleanlab,
    "cleanlab_weighted": partial(run_cleanlab, is_weighted=True),
    "shallow": run_shallow_model,
    "paper": partial(run_robust_trainer, method="paper"),
    "auto": run_robust_trainer,
    "audit": run_audit,
    "verified": run_on_true_labels,
}
ABLATIONS: dict[str, Method] = {
    "auto_no_selection": partial(run_robust_trainer, select_clean=False),
    "auto_no_refit": partial(run_robust_trainer, refit_head=False),
    "auto_no_warm_start": partial(run_robust_trainer, warm_start_head=False),
    "auto_random_batches": partial(run_robust_trainer, fast_batches=False),
    "auto_stream": run_on_stream,
    "paper_noM": partial(run_robust_trainer, method="paper", select_clean=False),
    "paper_noR": partial(run_robust_trainer, method="paper", contrastive_weight=0),
    "paper_noC": partial(run_robust_trainer, method="paper", refit_head=False),
}
EVERY_METHOD = METHODS | ABLATIONS | RIVALS | {"sdp_recipe": partial(run_robust_trainer, class_prior=DEFECT_PRIOR)}


def is_applicable(method: str, task: Task) -> bool:
    """SMOTE needs numbers and fastText words. A task with a clean twin takes `verified` from that twin."""
    return {"smote": task.is_tabular, "fasttext": not task.is_tabular, "verified": not task.clean_twin}.get(
        method, True
    )
