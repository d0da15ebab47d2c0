"""The precision of saved thresholds on new rows, and the speed of `robusttrainer predict`.

    python -m benchmarks.serving thresholds --predictions_dir PREDICTIONS
    python -m benchmarks.serving pipeline --data_dir DATA
    python -m benchmarks.serving many_classes long_texts --data_dir DATA --model google/bert_uncased_L-2_H-128_A-2

`PREDICTIONS` is the `--predictions_dir` of `benchmarks.deployment`. Times are CPU seconds on one thread. They include
loading the model, and for `long_texts` the whole process.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import pipeline

from hf_robusttrainer.backbones import text_model
from hf_robusttrainer.metrics.thresholds import is_above_threshold, select_class_thresholds
from robusttrainer.__main__ import DEFAULT_MODEL
from robusttrainer.__main__ import main as run_command

from .results import RESULTS_DIR, append_result

ROOT = Path(__file__).resolve().parent.parent
PREDICT_COMMAND = ["predict", "model", "rows.csv", "--text_columns", "text", "--output", "out.csv", "--overwrite"]
SPLIT_COUNT = 50
TARGET_PRECISION = 0.9
# The sizes of the command's default holdouts on these sets.
HOLDOUT_SIZES = {"tidev": 2400, "nlbse24": 150, "banking77": 1000}
PIPELINE_BATCH_SIZES = (1, 8, 32)
MAX_LENGTH = 128

Result = dict[str, Any]


def measure_thresholds(flags: argparse.Namespace) -> Iterator[Result]:
    """Split a model's test predictions at random into rows that select the thresholds, and new rows."""
    for path in sorted(flags.predictions_dir.glob("*.parquet")):
        dataset, _, run = path.stem.partition("-")
        rows = pd.read_parquet(path)
        probabilities = rows.filter(regex="^p_")
        labels, outputs = probabilities.columns.get_indexer("p_" + rows["label"]), probabilities.to_numpy()
        for holdout_size in sorted({HOLDOUT_SIZES[dataset], len(rows) // 2}):
            precisions, coverages, class_counts = [], [], []
            for seed in range(SPLIT_COUNT):
                holdout, new = np.split(np.random.default_rng(seed).permutation(len(rows)), [holdout_size])
                thresholds, _ = select_class_thresholds(outputs[holdout], labels[holdout], TARGET_PRECISION)
                accepted = new[is_above_threshold(outputs[new], thresholds)]
                if len(accepted):
                    predictions = outputs[accepted].argmax(1)
                    precisions.append(float((predictions == labels[accepted]).mean()))
                    coverages.append(len(accepted) / len(new))
                    class_counts.append(len(set(predictions)))
            result = {"dataset": dataset, "model": run, "holdout_rows": holdout_size}
            result |= {"splits_with_thresholds": len(precisions)}
            result |= {"splits_below_target": sum(precision < TARGET_PRECISION for precision in precisions)}
            means: dict[str, list[Any]] = {"precision": precisions, "coverage": coverages, "classes": class_counts}
            yield result | {name: float(np.mean(values)) for name, values in means.items() if values}


def measure_cpu_seconds(work: Callable[[], object]) -> float:
    start_time = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        work()
    return time.process_time() - start_time


def measure_process(command: list[str]) -> dict[str, float]:
    """Run the command in a new process. Linux only."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "PYTHONPATH": str(ROOT)}
    arguments = [sys.executable, "-m", "robusttrainer", *command]
    process = subprocess.Popen(arguments, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, arguments)
    return {"seconds": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss / 1000}


def save_untrained_classifier(name: str, class_count: int) -> None:
    model, tokenizer = text_model(name, [], [f"class {number}" for number in range(class_count)], MAX_LENGTH)
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")


def measure_predict(texts: list[str]) -> float:
    pd.DataFrame({"text": texts}).to_csv("rows.csv", index_label="id")
    return measure_cpu_seconds(partial(run_command, PREDICT_COMMAND))


def read_titles(flags: argparse.Namespace) -> list[str]:
    return pd.read_csv(flags.data_dir / "text/tidev_titles.csv")["text"].dropna().tolist()


def read_bodies(flags: argparse.Namespace) -> list[str]:
    issues = pd.read_csv(flags.data_dir / "nlbse24/issues_test.csv").fillna("").sample(frac=1, random_state=0)
    return (issues["title"] + " " + issues["body"]).tolist()


def measure_pipeline(flags: argparse.Namespace) -> Iterator[Result]:
    def run_pipeline(texts: list[str], batch_size: int) -> None:
        pipeline("text-classification", "model", device="cpu")(texts, truncation=True, batch_size=batch_size)

    save_untrained_classifier(flags.model, 3)
    run_pipeline(["Warm up the imports."], 1)
    measure_predict(["Warm up the imports."])
    for name, texts in {"titles": read_titles(flags)[:1000], "bodies": read_bodies(flags)[:160]}.items():
        # The runs alternate, so that a change in the machine's load affects all of them.
        runs = {size: partial(measure_cpu_seconds, partial(run_pipeline, texts, size)) for size in PIPELINE_BATCH_SIZES}
        samples = [(measure_predict(texts), *(run() for run in runs.values())) for _ in range(flags.repeats)]
        predict_seconds, *pipeline_seconds = np.median(samples, axis=0).tolist()
        seconds = dict(zip(runs, pipeline_seconds, strict=True))
        best_size = min(seconds, key=seconds.__getitem__)
        result = {"texts": name, "rows": len(texts), "seconds": predict_seconds}
        yield result | {"pipeline_seconds": seconds[best_size], "pipeline_batch_size": best_size}


def measure_many_classes(flags: argparse.Namespace) -> Iterator[Result]:
    save_untrained_classifier(flags.model, 1000)
    yield {"rows": 50_000, "seconds": measure_predict((read_titles(flags) * 2)[:50_000])}


def measure_long_texts(flags: argparse.Namespace) -> Iterator[Result]:
    """Compare 300 texts of 200 KB with their first 1,000 characters, which hold all the tokens that are read."""
    corpus = " ".join(read_titles(flags))
    texts = [corpus[start : start + 200_000] for start in range(0, 300 * 4000, 4000)]
    options = ["--model_name_or_path", flags.model, "--max_length", str(MAX_LENGTH), "--overwrite"]
    commands = {
        "audit": ["audit", "rows.csv", *options],
        "train": ["train", "rows.csv", *options, "--num_train_epochs", "3"],
        "predict": PREDICT_COMMAND,
    }
    for length in (1000, 200_000):
        rows = pd.DataFrame({"text": [text[:length] for text in texts], "label": ["a", "b", "c"] * 100})
        rows.to_csv("rows.csv", index=False)
        for name, command in commands.items():
            yield {"command": name, "characters": length, **measure_process(command)}


BENCHMARKS = {
    "thresholds": measure_thresholds,
    "pipeline": measure_pipeline,
    "many_classes": measure_many_classes,
    "long_texts": measure_long_texts,
}


def main() -> None:
    def resolve_path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmarks", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--data_dir", type=resolve_path)
    parser.add_argument("--predictions_dir", type=resolve_path)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a Hub name")
    parser.add_argument("--repeats", type=int, default=1, help="pipeline: report the median of this many runs")
    parser.add_argument("--results", type=resolve_path, default=RESULTS_DIR.resolve() / "serving.jsonl")
    flags = parser.parse_args()
    torch.set_num_threads(1)
    for name in flags.benchmarks:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            for result in BENCHMARKS[name](flags):
                result = {"benchmark": name, "model": flags.model.split("/")[-1]} | result
                append_result(flags.results, result)
                print(result, flush=True)


if __name__ == "__main__":
    main()
