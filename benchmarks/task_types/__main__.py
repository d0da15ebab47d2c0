"""Run each kind's tasks by methods by runs. A second call does only what is missing."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from scipy.special import logit
from sklearn.metrics import average_precision_score, precision_recall_curve
from sklearn.model_selection import KFold
from torch.nn.functional import binary_cross_entropy_with_logits, huber_loss
from transformers import PrinterCallback, Trainer, TrainingArguments, set_seed

from hf_robusttrainer import LabelReport, RobustTrainer, apply_decisions

from ..embeddings import prune_embeddings
from ..fitting import HAS_FAST_BF16
from ..methods import CLEANLAB_FOLDS
from ..results import RESULTS_DIR, append_result, read_results
from ..review import CHECKS, simulate_checks
from .problems import Emotions, Entities, Problem, Ratings

Result = dict[str, float]
TUNING_FRACTION = 0.1


def build_trainer(problem: Problem, rows: Dataset, run: int, trainer_class: Any = Trainer, **parts: Any) -> Any:
    set_seed(run)
    settings = {"bf16": HAS_FAST_BF16, "use_cpu": not torch.cuda.is_available(), "per_device_eval_batch_size": 128}
    args = TrainingArguments(
        tempfile.gettempdir(), seed=run, save_strategy="no", disable_tqdm=True, **settings | problem.settings
    )
    trainer = trainer_class(
        args=args, train_dataset=rows, processing_class=problem.tokenizer, **problem.parts(), **parts
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def train_model(*args: Any, **parts: Any) -> Any:
    trainer = build_trainer(*args, **parts)
    with prune_embeddings(trainer.model, trainer.train_dataset):
        trainer.train()
    return trainer


def _score_model(problem: Problem, trainer: Any, logit_thresholds: Any = 0) -> Result:
    if thresholds := getattr(trainer.model.config, "decision_thresholds", None):
        logit_thresholds = logit(thresholds)
    return {"score": problem.score(trainer.predict(problem.test).predictions - logit_thresholds)}


def _score_ranking(problem: Problem, suspicion: Any) -> Result:
    return (
        {"average_precision": float(average_precision_score(problem.is_wrong, suspicion))}
        if problem.is_wrong.any()
        else {}
    )


def _score_report(problem: Problem, report: LabelReport) -> Result:
    return _score_ranking(problem, report.rows["score"]) | {"flagged": float(report.rows["flagged"].mean())}


def run_plain(problem: Problem, run: int) -> Result:
    return _score_model(problem, train_model(problem, problem.train, run))


def run_ours(problem: Problem, run: int) -> Result:
    trainer = train_model(problem, problem.train, run, RobustTrainer)
    return _score_model(problem, trainer) | _score_report(problem, trainer.label_report())


def run_audit(problem: Problem, run: int) -> Result:
    return _score_report(problem, build_trainer(problem, problem.train, run, RobustTrainer).audit())


def run_ours_checked(problem: Problem, run: int) -> Result:
    report = simulate_checks(build_trainer(problem, problem.train, run, RobustTrainer).audit(), problem.truth, CHECKS)
    trainer = train_model(problem, apply_decisions(problem.train, report.decide({})), run, RobustTrainer)
    estimate, slots = report.noise_estimate(), zip(problem.train["labels"], problem.truth, strict=True)
    wrong = sum(np.count_nonzero(~np.isclose(given, true)) for given, true in slots) / len(report.label_table.table)
    assert estimate is not None
    return _score_model(problem, trainer) | estimate._asdict() | {"wrong": float(wrong)}


def run_cleanlab(problem: Problem, run: int) -> Result:
    logits: dict[int, np.ndarray] = {}
    for fitted, held in KFold(CLEANLAB_FOLDS, shuffle=True, random_state=run).split(np.arange(len(problem.train))):
        found = train_model(problem, problem.train.select(fitted), run).predict(problem.train.select(held))
        logits |= dict(zip(held, found.predictions, strict=True))
    return _score_ranking(problem, -problem.cleanlab_scores([logits[row] for row in sorted(logits)]))


def run_pos_weight(problem: Problem, run: int) -> Result:
    """Each class's threshold gives the best F1 on a tenth of the noisy rows, which is not trained on."""
    fitted, held = problem.train.train_test_split(TUNING_FRACTION, seed=run).values()
    shares = torch.tensor(fitted["labels"][:]).mean(0).clamp(min=1 / len(fitted))

    def loss(outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = None) -> torch.Tensor:
        return binary_cross_entropy_with_logits(outputs.logits, labels, pos_weight=(1 / shares - 1).to(labels))

    trainer, thresholds = train_model(problem, fitted, run, compute_loss_func=loss), []
    found = trainer.predict(held)
    for logits, labels in zip(found.predictions.T, found.label_ids.T, strict=True):
        precision, recall, cuts = precision_recall_curve(labels, logits) if labels.any() else ([1], [1], [0])
        thresholds.append(cuts[np.argmax(np.multiply(precision, recall) / np.add(precision, recall).clip(1e-9))] - 1e-6)
    return _score_model(problem, trainer, np.array(thresholds))


def run_huber(problem: Problem, run: int) -> Result:
    def loss(outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = None) -> torch.Tensor:
        return huber_loss(outputs.logits[:, 0], labels)

    return _score_model(problem, train_model(problem, problem.train, run, compute_loss_func=loss))


Method = Callable[[Problem, int], Result]
CLEAN: list[Method] = [run_plain, run_ours]
NOISY: list[Method] = [run_plain, run_ours, run_audit, run_cleanlab, run_ours_checked]
TASKS: dict[str, tuple[Callable[[str, int], Problem], list[Method]]] = {
    "emotions_clean": (partial(Emotions.load, source="clean"), CLEAN),
    "emotions_noisy": (partial(Emotions.load, source="noisy"), [*NOISY, run_pos_weight]),
    "entities_clean": (partial(Entities.load, source="clean"), CLEAN),
    "entities_expert": (partial(Entities.load, source="expert"), CLEAN),
    "entities_crowd": (partial(Entities.load, source="crowd"), NOISY),
    "entities_distant": (partial(Entities.load, source="distant"), NOISY),
    "ratings_clean": (partial(Ratings.load, source="clean"), CLEAN),
    "ratings_noisy": (partial(Ratings.load, source="noisy"), [*NOISY, run_huber]),
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="+", help="by default, all of a task's")
    parser.add_argument("--runs", nargs="+", type=int, default=[0])
    parser.add_argument("--results", type=Path, default=RESULTS_DIR / "task_types.jsonl")
    flags = parser.parse_args(argv)
    for run, name in ((run, name) for run in flags.runs for name in flags.tasks):
        load, methods = TASKS[name]
        problem = load(flags.data_dir, run)
        for method in methods:
            method_name = method.__name__.removeprefix("run_")
            if flags.methods and method_name not in flags.methods:
                continue
            key, start = {"task": name, "method": method_name, "run": run}, time.perf_counter()
            if not any(key.items() <= result.items() for result in read_results(flags.results)):
                append_result(
                    flags.results, result := key | method(problem, run) | {"seconds": time.perf_counter() - start}
                )
                print(result, flush=True)


if __name__ == "__main__":
    main()
