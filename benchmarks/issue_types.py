"""NLBSE'24: the recipe as a user runs it, the same with plain Trainer, and fastText."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

from hf_robusttrainer.data.nlbse import load_nlbse24
from hf_robusttrainer.metrics import classification_scores

from .results import RESULTS_DIR, append_result
from .rivals.fast_text import compute_fast_text_logits
from .tasks import Split

RECIPE = Path(__file__).parents[1] / "recipes" / "issue_types.py"
RECIPE_FLAGS = {"auto": [], "plain": ["--plain"]}


def run_recipe(method: str, data_dir: str) -> dict[str, float]:
    directory = Path("out", f"issue_types_{method}")
    launch = [sys.executable, "-m", "accelerate.commands.launch", str(RECIPE), "--dataset", "nlbse24"]
    subprocess.run([*launch, "--data_dir", data_dir, "--output_dir", str(directory), *RECIPE_FLAGS[method]], check=True)
    return pd.read_csv(directory / "split_results.csv", index_col="split")["eval_f1"].to_dict()


def run_fast_text(data_dir: str) -> dict[str, float]:
    """Each repository's classifier is trained on its own issues, as the competition's baseline is."""
    (train, test), scores = load_nlbse24(data_dir), {}
    for name, rows in train.groupby("repository"):
        held_out = test[test["repository"] == name]
        labels, answers = (part["label"].cat.codes.to_numpy() for part in (rows, held_out))
        split = Split(rows["text"].to_numpy(), labels, labels, held_out["text"].to_numpy(), answers)
        scores[str(name).split("/")[-1]] = classification_scores(compute_fast_text_logits(split, 0), answers)["f1"]
    return scores


def main(argv: list[str] | None = None) -> None:
    methods = [*RECIPE_FLAGS, "fasttext"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--results", type=Path, default=RESULTS_DIR / "issue_types.jsonl")
    flags = parser.parse_args(argv)
    for method in flags.methods:
        start = time.perf_counter()
        scores = run_recipe(method, flags.data_dir) if method in RECIPE_FLAGS else run_fast_text(flags.data_dir)
        append_result(flags.results, {"method": method, "seconds": time.perf_counter() - start, **scores})
        print(method, f"F1={pd.Series(scores).mean():.3f}", flush=True)


if __name__ == "__main__":
    main()
