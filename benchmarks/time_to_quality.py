"""The time that `RobustTrainer` needs to reach the final macro-F1 of `Trainer`, on noisy labels."""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
from transformers import Trainer

from hf_robusttrainer import RobustTrainer

from .experiments import score_fit
from .fitting import Fit, get_grouping_settings
from .formatting import load_results
from .results import RESULTS_DIR, append_result, read_results
from .tasks import TASKS, build_sampled_split

_NEWS_TASK = replace(TASKS["herzig_tiny"], build=partial(build_sampled_split, "noisyag_med", 4000))
TIMED_TASKS = {"banking_tiny40": TASKS["banking_tiny40"], "noisy_news": _NEWS_TASK}
EPOCH_COUNTS = (0.5, 1, 2, 3)


def build_table() -> pd.DataFrame:
    """Return `Trainer`'s run, and the shortest of ours whose mean macro-F1 is at least as high."""
    rows = []
    for task_name, runs in load_results("time_to_quality").groupby("task"):
        seconds = runs.pivot(index="run", columns=["trainer", "epochs"], values="cpu_seconds")
        scores = runs.groupby(["trainer", "epochs"])["macro_f1"].mean()
        baseline_epochs, baseline_score = next(iter(scores["baseline"].items()))
        reached = scores["auto"][scores["auto"] >= baseline_score]
        epochs = reached.index[0] if len(reached) else scores["auto"].idxmax()
        ratio = (seconds["auto", epochs] / seconds["baseline", baseline_epochs]).median()
        rows.append(
            {
                "Task": f"`{task_name}`",
                "`Trainer`": f"{baseline_score:.3f}, epochs: {baseline_epochs:g}",
                "`RobustTrainer`": f"{scores['auto', epochs]:.3f}, epochs: {epochs:g}",
                "Time ratio": f"{ratio:.2f}" if len(reached) else "not reached",
            }
        )
    return pd.DataFrame(rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--runs", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=RESULTS_DIR / "time_to_quality.jsonl")
    flags = parser.parse_args(argv)
    for run in flags.runs:
        for task_name, task in TIMED_TASKS.items():
            split = task.build(flags.data_dir, run)
            jobs = [("baseline", task.settings["num_train_epochs"]), *(("auto", count) for count in EPOCH_COUNTS)]
            for trainer_name, epochs in jobs:
                key = {"task": task_name, "run": run, "trainer": trainer_name, "epochs": epochs}
                if any(key.items() <= result.items() for result in read_results(flags.results)):
                    continue
                is_baseline, start = trainer_name == "baseline", time.process_time()
                settings = get_grouping_settings(task) if is_baseline else {}
                fit = Fit(
                    task, split, run, Trainer if is_baseline else RobustTrainer, num_train_epochs=epochs, **settings
                )
                timing = {"cpu_seconds": time.process_time() - start}
                append_result(flags.results, key | timing | score_fit(fit, split))


if __name__ == "__main__":
    main()
