"""The command line and the resumable runner that the label model's benchmarks share."""

import argparse
import multiprocessing
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from sklearn.metrics import f1_score

from .fitting import Fit
from .results import RESULTS_DIR, append_result, read_results
from .tasks import BERT_TINY, ENCODER_SETTINGS, Split

MAX_LENGTH = 32
Result = dict[str, Any]
# Maps the parsed flags, a task's name and a seed to the steps that apply to that task, by name.
StepBuilder = Callable[[argparse.Namespace, str, int], Mapping[str, Callable[[], Result]]]


def get_training_settings(backbone: str) -> dict[str, Any]:
    return ENCODER_SETTINGS | ({"learning_rate": 5e-4} if backbone == BERT_TINY else {})


def score_fit(fit: Fit, split: Split) -> Result:
    predictions = fit.predict_logits(split.test_inputs).argmax(1)
    return {"macro_f1": float(f1_score(split.test_labels, predictions, average="macro"))}


def _run_steps(build_steps: StepBuilder, flags: argparse.Namespace, task_name: str, seed: int) -> None:
    for step_name, run_step in build_steps(flags, task_name, seed).items():
        key = {"backbone": flags.backbone, "task": task_name, "run": seed, "step": step_name}
        is_saved = any(key.items() <= result.items() for result in read_results(flags.results))
        if not is_saved and (flags.steps is None or step_name in flags.steps):
            result = key | run_step()
            append_result(flags.results, result)
            print(result, flush=True)


def run_benchmark(name: str, task_names: list[str], build_steps: StepBuilder, argv: list[str] | None) -> None:
    """Run every step that the results file lacks, and append each result to it."""
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}")
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--backbone", default=BERT_TINY)
    parser.add_argument("--tasks", nargs="+", choices=task_names, default=task_names)
    parser.add_argument("--runs", nargs="+", type=int, default=[0, 1, 2], help="The seeds.")
    parser.add_argument("--steps", nargs="+", help="By default, all steps of each task.")
    parser.add_argument("--workers", type=int, default=1, help="The number of processes. They share one GPU.")
    parser.add_argument("--results", type=Path, default=RESULTS_DIR / f"{name}.jsonl")
    flags = parser.parse_args(argv)
    jobs = [partial(_run_steps, build_steps, flags, task, seed) for seed in flags.runs for task in flags.tasks]
    if flags.workers == 1:
        for job in jobs:
            job()
        return
    with ProcessPoolExecutor(flags.workers, multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(job) for job in jobs]:
            future.result()
