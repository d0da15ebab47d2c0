"""Run tasks by methods by runs. Each result is saved as it ends, and a second call does only what is missing."""

import argparse
import tempfile
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.metrics import f1_score, roc_auc_score

from hf_robusttrainer.metrics import classification_scores
from hf_robusttrainer.metrics.uncertainty import compute_calibration

from .fitting import HAS_FAST_BF16, Fit, Outcome
from .methods import EVERY_METHOD, METHODS, is_applicable
from .results import RESULTS_DIR, append_result, read_results
from .tasks import TASKS, TUNING_RUN, Split, Task

QUICK_TASKS = ["herzig_bilstm", "yatish", "banking_clean", "banking_similar40", "trec"]
QUICK_METHODS = ["plain", "shallow", "paper", "auto"]


def compute_calibration_error(probabilities: np.ndarray, happened: np.ndarray) -> float:
    """The mean gap between probability and frequency, over ten bins of equal width."""
    return compute_calibration(probabilities, happened)[1]


def _compute_test_scores(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    logs, guesses = log_softmax(logits.astype(float), axis=1), logits.argmax(1)
    return classification_scores(logits, labels) | {
        "macro_f1": float(f1_score(labels, guesses, labels=range(logits.shape[1]), average="macro", zero_division=0)),
        "loss": float(-logs[np.arange(len(labels)), labels].mean()),
        "test_calibration_error": compute_calibration_error(np.exp(logs.max(1)), guesses == labels),
    }


def score_outcome(split: Split, outcome: Outcome) -> dict[str, float]:
    scores = {} if outcome.test_logits is None else _compute_test_scores(outcome.test_logits, split.test_labels)
    if outcome.flagged is not None and outcome.suspicion is not None:
        scores["flagged"] = float(outcome.flagged.mean())
        is_wrong = split.labels != split.true_labels
        scores["wrong"] = float(is_wrong.mean())
        if is_wrong.any():
            scores["flag_f1"] = float(f1_score(is_wrong, outcome.flagged))
            scores["top_precision"] = float(is_wrong[np.argsort(-outcome.suspicion, kind="stable")[:100]].mean())
            scores["flag_auc"] = float(roc_auc_score(is_wrong, outcome.suspicion))
    return scores


def run_missing(
    cells: Iterable[tuple[str, str, int]], data_dir: str, results: Path, tasks: dict[str, Task] = TASKS
) -> None:
    for task_name, method, run in cells:
        task = tasks[task_name]
        key: dict[str, Any] = {"task": task_name, "method": method, "run": run}
        if any(key.items() <= result.items() for result in read_results(results)):
            continue
        if not is_applicable(method, task):
            continue
        split = task.build(data_dir, run)
        if task.earlier:
            directory = tempfile.TemporaryDirectory()
            Fit(task.earlier, task.earlier.build(data_dir, run), run).trainer.save_model(directory.name)
            task = replace(task, backbone=directory.name)
        start = time.perf_counter()
        outcome = EVERY_METHOD[method](task, split, run)
        result = {**key, "seconds": time.perf_counter() - start, **score_outcome(split, outcome)}
        append_result(results, {**result, "precision": "bf16" if HAS_FAST_BF16 else "fp32"})
        print(
            *key.values(),
            *(f"{name}={result[name]:.3f}" for name in (*task.metrics, "flag_auc") if name in result),
            flush=True,
        )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True, help="holds herzig/, yatish/ and text/: see docs/benchmarks.md")
    parser.add_argument("--quick", action="store_true", help="one tuning run of a few tasks, for trying an idea")
    parser.add_argument("--tasks", nargs="+", choices=TASKS)
    parser.add_argument("--methods", nargs="+", choices=EVERY_METHOD)
    parser.add_argument("--runs", nargs="+", type=int, help="folds or seeds; by default all of a task's")
    parser.add_argument("--results", type=Path)
    args = parser.parse_args(argv)

    tasks = args.tasks or (QUICK_TASKS if args.quick else list(TASKS))
    methods = args.methods or (QUICK_METHODS if args.quick else list(METHODS))
    runs = args.runs or ([TUNING_RUN] if args.quick else None)
    results = args.results or (Path("out", "quick.jsonl") if args.quick else RESULTS_DIR / "quality.jsonl")
    cells = [(task, method, run) for task in tasks for run in runs or range(TASKS[task].runs) for method in methods]
    run_missing(cells, args.data_dir, results)


if __name__ == "__main__":
    main()
