"""Removes one mechanism of `method="auto"` at a time, on injected noise, real noise and clean tasks."""

import argparse
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch
from scipy.stats import t as student_t

from hf_robusttrainer.training.refit import fit_head

from .formatting import load_results
from .harm import HARM_TASKS
from .methods import run_robust_trainer
from .results import RESULTS_DIR, append_result, read_results
from .run import score_outcome
from .tasks import TASKS

ALL_TASKS = TASKS | HARM_TASKS
ABLATION_TASKS = [
    "banking_similar40",
    "banking_one_epoch",
    "trec",
    "herzig_tiny",
    "prefix_negation",
    "questions",
    "titles",
    "rare_class",
    "overlap_long",
]


@dataclass(frozen=True)
class Ablation:
    """`patches` maps names within the package to their replacements, and `settings` are training arguments."""

    patches: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)

    def apply(self) -> AbstractContextManager[Any]:
        return next((patch(f"hf_robusttrainer.{name}", value) for name, value in self.patches.items()), nullcontext())


def _return_first(value: Any, *_: Any) -> Any:
    return value


def _fit_without_balancing(head: Any, data: Any, penalty: float, *_: Any) -> Any:
    return fit_head(head, data, penalty)


def _return_constant(value: Any) -> Callable[..., Any]:
    return lambda *_: value


ABLATIONS = {
    "full": Ablation(),
    "token probe": Ablation({"detection.signals.MAX_TOKEN_PROBE_COST": 0}),
    "interaction probe": Ablation({"detection.signals.MAX_INTERACTION_CLASSES": 0}),
    "mean hidden states": Ablation({"training.features.MAX_HIDDEN_SIZE": 0}),
    "duplicate groups": Ablation(
        {"detection.signals.group_duplicates": lambda classes, *_: torch.arange(len(classes)).to(classes)}
    ),
    "class protection": Ablation({"detection.detectors.protect_classes": _return_first}),
    "training logits": Ablation({"training.methods.auto.AutoMethod._update_logit_scores": _return_constant(None)}),
    "soft targets": Ablation(settings={"select_clean": False}),
    "memorization test": Ablation({"training.methods.auto.AutoMethod.correction": 1.0}),
    "warm start": Ablation(settings={"warm_start_head": False}),
    "best weights": Ablation({"training.methods.auto.MIN_EPOCHS_FOR_BEST_WEIGHTS": torch.inf}),
    "temperature": Ablation({"training.methods.auto.compute_inverse_temperature": _return_constant(1.0)}),
    "head refit": Ablation({"training.methods.auto.compute_refit_weight": _return_constant(0.0)}),
    "test of the refit": Ablation({"training.methods.auto.compute_refit_weight": _return_constant(1.0)}),
    "balanced fit": Ablation({"training.stage_two._fit_with_balanced_classes": _fit_without_balancing}),
    "prior shift": Ablation({"training.methods.auto.select_balance": _return_constant(0.0)}),
}


def run_ablation(task_name: str, ablation_name: str, run: int, data_directory: str, results: Path) -> None:
    key = {"task": task_name, "method": ablation_name, "run": run}
    if any(key.items() <= result.items() for result in read_results(results)):
        return
    task, ablation = ALL_TASKS[task_name], ABLATIONS[ablation_name]
    split = task.build(data_directory, run)
    with ablation.apply():
        append_result(results, key | score_outcome(split, run_robust_trainer(task, split, run, **ablation.settings)))


def _format_gain(gains: pd.Series) -> str:
    """Format the mean of paired differences with its 90% interval."""
    gains = gains.dropna()
    return f"{gains.mean():+.3f} ± {student_t.ppf(0.95, len(gains) - 1) * gains.sem():.3f}" if len(gains) > 1 else ""


def build_table(metric: str) -> pd.DataFrame:
    """Return the change in `metric` that each mechanism makes on each task with at least two runs."""
    scores = load_results("ablation").pivot(index=["task", "run"], columns="method", values=metric)
    gains = scores.rsub(scores["full"], axis=0).groupby("task").agg(_format_gain)
    table = gains.reindex(index=ABLATION_TASKS, columns=[name for name in ABLATIONS if name != "full"]).T
    return table.rename(index=str.capitalize, columns="`{}`".format).rename_axis("Mechanism").reset_index()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--tasks", nargs="+", choices=ALL_TASKS, default=ABLATION_TASKS)
    parser.add_argument("--ablations", nargs="+", choices=ABLATIONS, default=list(ABLATIONS))
    parser.add_argument("--runs", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=RESULTS_DIR / "ablation.jsonl")
    flags = parser.parse_args(argv)
    for run in flags.runs:
        for task_name in flags.tasks:
            for ablation_name in flags.ablations:
                run_ablation(task_name, ablation_name, run, flags.data_dir, flags.results)


if __name__ == "__main__":
    main()
