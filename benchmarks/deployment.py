"""The command's defaults against tuned TF-IDF, on rows that neither was trained on.

    python -m benchmarks.deployment --data_dir DATA
    python -m benchmarks.deployment --data_dir DATA --datasets nlbse24 --variants length_128 head_tail_128
    python -m benchmarks.deployment --table

Each run is `robusttrainer train` on a file and `robusttrainer predict` on another, on a GPU if there is one. Finished
runs are skipped. Several processes can share the work: give each its own `--shard`, such as `0/4`.
"""

import argparse
import contextlib
import io
import itertools
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import train_test_split
from transformers import AutoTokenizer

from hf_robusttrainer.recipe.markup import add_markup_rules
from robusttrainer.__main__ import DEFAULT_MODEL
from robusttrainer.__main__ import main as run_command

from .results import RESULTS_DIR, append_result, read_results

DATASETS = ("tidev", "nlbse24", "banking77")
TFIDF = "tfidf"
TIDEV_TEST_ROWS = 5000
HEAD_FRACTION = 0.75
MAX_CHARACTERS = 20_000
# The features, the inverse penalty and the class weights of the TF-IDF rival.
Setting = tuple[str, float, str | None]
# The flags of each variant. Any other variant is given as its flags, such as "learning_rate=2e-4,num_train_epochs=6".
# A variant such as "tfidf_length_128" or "tfidf_head_tail_128" gives the rival only those tokens.
VARIANTS = {
    "default": [],
    "blend": ["--ngram_share", "0.5"],
    "keep_markup": ["--skip_markup", "false"],
    **{f"length_{length}": ["--max_length", str(length)] for length in (128, 256, 512)},
    **{f"head_tail_{length}": ["--max_length", str(length)] for length in (128, 256)},
}


def load_dataset(name: str, data_directory: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training rows and the test rows, with `text` and `label`. tidev's test rows are its newest."""
    if name == "tidev":
        rows = pd.read_csv(data_directory / "text/tidev_titles.csv").dropna().rename(columns={"noisy_label": "label"})
        return rows[:-TIDEV_TEST_ROWS], rows[-TIDEV_TEST_ROWS:]
    if name == "banking77":
        rows = pd.read_csv(data_directory / "text/banking77.csv").rename(columns={"true_label": "label"})
        parts = [rows[rows["split"] == split] for split in ("train", "test")]
    else:
        parts = [pd.read_csv(data_directory / f"nlbse24/issues_{split}.csv").fillna("") for split in ("train", "test")]
        parts = [part.assign(text=part["title"] + " " + part["body"]) for part in parts]
    return parts[0][["text", "label"]], parts[1][["text", "label"]]


def compute_scores(labels: pd.Series, predictions: Any) -> dict[str, float]:
    return {
        "macro_f1": float(f1_score(labels, predictions, labels=labels.unique(), average="macro")),
        "accuracy": float(accuracy_score(labels, predictions)),
    }


def run_tfidf(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, Any]:
    """Select the penalty, the features and the class weights in turn on a fifth of `train`, and refit on all of it."""
    texts = pd.concat([train["text"], test["text"]]).str.slice(stop=MAX_CHARACTERS)
    vectorizers = [
        TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=3, max_features=30_000, sublinear_tf=True),
    ]
    words, characters = (vectorizer.fit(texts[: len(train)]).transform(texts) for vectorizer in vectorizers)
    feature_sets = {"words": words, "words and characters": hstack([words, characters], format="csr")}
    fit_indices, validation_indices = train_test_split(np.arange(len(train)), test_size=0.2, random_state=0)

    def predict(setting: Setting, train_indices: np.ndarray, indices: np.ndarray) -> np.ndarray:
        feature_name, inverse_penalty, class_weight = setting
        model = LogisticRegression(C=inverse_penalty, class_weight=class_weight, tol=3e-4, max_iter=300)
        model.fit(feature_sets[feature_name][train_indices], train["label"].iloc[train_indices])
        return model.predict(feature_sets[feature_name][indices])

    @cache
    def compute_validation_score(setting: Setting) -> float:
        predictions = predict(setting, fit_indices, validation_indices)
        return compute_scores(train["label"].iloc[validation_indices], predictions)["macro_f1"]

    best: Setting = max((("words", value, "balanced") for value in (0.3, 1, 3, 10, 30)), key=compute_validation_score)
    best = max([best, ("words and characters", *best[1:])], key=compute_validation_score)
    best = max([best, (*best[:2], None)], key=compute_validation_score)
    predictions = predict(best, np.arange(len(train)), np.arange(len(train), len(texts)))
    return compute_scores(test["label"], predictions) | {"setting": list(best)}


def truncate_texts(rows: pd.DataFrame, model: str, variant: str) -> pd.DataFrame:
    """Keep the tokens that `variant` names, such as `length_128` or `head_tail_128`, counted without markup."""
    texts, max_length = rows["text"].str.slice(stop=MAX_CHARACTERS), int(variant.rpartition("_")[2])
    tokenizer = add_markup_rules(AutoTokenizer.from_pretrained(model))
    token_budget = max_length - tokenizer.num_special_tokens_to_add()
    head_count = int(HEAD_FRACTION * token_budget) if "head_tail" in variant else token_budget
    encodings = tokenizer(texts.tolist(), add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    truncated = []
    for text, offsets in zip(texts, encodings["offset_mapping"], strict=True):
        if len(offsets) > token_budget:
            tail = text[offsets[head_count - token_budget][0] :] if head_count < token_budget else ""
            text = f"{text[: offsets[head_count - 1][1]]} {tail}"
        truncated.append(text)
    return rows.assign(text=truncated)


def get_variant_flags(variant: str) -> list[str]:
    return VARIANTS[variant] if variant in VARIANTS else [f"--{setting}" for setting in variant.split(",")]


def run_variant(
    train: pd.DataFrame, test: pd.DataFrame, variant: str, model: str, seed: int, predictions_path: Path | None
) -> dict[str, Any]:
    flags = [*get_variant_flags(variant), "--model_name_or_path", model, "--seed", str(seed), "--save_strategy", "no"]
    if variant.startswith("head_tail"):
        train, test = (truncate_texts(rows, model, variant) for rows in (train, test))
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        train.to_csv("train.csv", index=False)
        test.to_csv("test.csv", index=False)
        with contextlib.redirect_stdout(io.StringIO()):
            run_command(["train", "train.csv", *flags])
            run_command(["predict", "model", "test.csv", "--output", "predictions.csv"])
        predictions = pd.read_csv("predictions.csv", na_filter=False)
        truncated_fraction = pd.read_json("model/config.json", typ="series")["truncated_fraction"]
    if predictions_path:
        predictions_path.parent.mkdir(parents=True, exist_ok=True)
        predictions.drop(columns="text").to_parquet(predictions_path, compression="zstd")
    scores = compute_scores(predictions["label"], predictions["predicted_label"])
    return scores | {"truncated_fraction": float(truncated_fraction)}


def format_results(results: list[dict[str, Any]]) -> str:
    groups = pd.DataFrame(results).groupby(["dataset", "rows", "model", "variant"], sort=False)
    table = groups.agg(
        macro_f1=("macro_f1", "mean"),
        deviation=("macro_f1", "std"),
        accuracy=("accuracy", "mean"),
        seconds=("seconds", "mean"),
        seeds=("seed", "count"),
    )
    return table.round(3).to_string()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a Hub name or a directory")
    parser.add_argument("--model_label", help="what the results call the model (default: its last path component)")
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--variants", nargs="+", default=[TFIDF, "default"])
    parser.add_argument("--max_rows", type=int, help="train on a random sample of this many rows")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shard", default="0/1", help="INDEX/COUNT: run every COUNT-th job, from INDEX")
    parser.add_argument("--results", type=Path, default=RESULTS_DIR / "deployment.jsonl")
    parser.add_argument("--predictions_dir", type=Path, help="keep the test predictions of each first seed here")
    parser.add_argument("--table", action="store_true", help="only print the results so far")
    flags = parser.parse_args()
    if not flags.table and not flags.data_dir:
        parser.error("--data_dir is required")

    model = str(Path(flags.model).resolve()) if Path(flags.model).is_dir() else flags.model
    shard_index, shard_count = map(int, flags.shard.split("/"))
    jobs = [] if flags.table else list(itertools.product(range(flags.seeds), flags.datasets, flags.variants))
    for seed, dataset, variant in jobs[shard_index::shard_count]:
        is_tfidf = variant.startswith(TFIDF)
        model_label = "none" if is_tfidf else flags.model_label or Path(model).name
        key = {
            "dataset": dataset,
            "rows": flags.max_rows or "all",
            "model": model_label,
            "variant": variant,
            "seed": seed,
        }
        if (is_tfidf and seed) or any(key.items() <= result.items() for result in read_results(flags.results)):
            continue
        train, test = load_dataset(dataset, flags.data_dir)
        if flags.max_rows:
            train = train.sample(min(flags.max_rows, len(train)), random_state=0)
        start_time, predictions_path = time.perf_counter(), None
        if flags.predictions_dir and not seed:
            predictions_path = (
                flags.predictions_dir.resolve() / f"{dataset}-{model_label}-{key['rows']}-{variant}.parquet"
            )
        if is_tfidf:
            if variant != TFIDF:
                train, test = (truncate_texts(rows, model, variant) for rows in (train, test))
            result = run_tfidf(train, test)
        else:
            result = run_variant(train, test, variant, model, seed, predictions_path)
        device = torch.cuda.get_device_name() if torch.cuda.is_available() and not is_tfidf else "cpu"
        append_result(flags.results, key | result | {"seconds": time.perf_counter() - start_time, "device": device})
    if results := read_results(flags.results):
        print(format_results(results))


if __name__ == "__main__":
    main()
