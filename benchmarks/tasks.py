"""The benchmark's tasks. Each builds one split from a run number, which is its fold or its seed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import KFold

from hf_robusttrainer.backbones import BILSTM_SETTINGS, DEFECT_SETTINGS, FNN_SETTINGS
from hf_robusttrainer.data.features import align_projects
from hf_robusttrainer.data.public import load_herzig, load_yatish

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
ENCODER_SETTINGS = {
    "learning_rate": 1e-4,
    "warmup_steps": 0.1,
    "per_device_train_batch_size": 32,
    "num_train_epochs": 3,
}
MINILM_SETTINGS = ENCODER_SETTINGS | {"learning_rate": 5e-5}
TINY_SETTINGS = ENCODER_SETTINGS | {"learning_rate": 1e-3}
# Run numbers from here on draw other folds and samples. They are for trying ideas, and no table quotes them.
TUNING_RUN = 100


@dataclass(frozen=True)
class Split:
    """Inputs are texts, pairs, features or images. Only `verified` and the scoring may read the truth."""

    inputs: np.ndarray
    labels: np.ndarray
    true_labels: np.ndarray
    test_inputs: np.ndarray
    test_labels: np.ndarray

    @property
    def num_classes(self) -> int:
        return int(max(self.labels.max(), self.test_labels.max())) + 1


@dataclass(frozen=True)
class Task:
    build: Callable[[str, int], Split]
    backbone: str
    settings: dict[str, Any]
    metrics: tuple[str, ...]
    runs: int = 3
    max_length: int = 48
    # The task whose labels are this one's verified labels, so that its plain runs are this one's ceiling.
    clean_twin: str | None = None
    callbacks: tuple[Any, ...] = ()
    # A task on which the backbone is fine-tuned first, by plain `Trainer`.
    earlier: "Task | None" = None

    @property
    def is_tabular(self) -> bool:
        return self.backbone == "fnn"

    @property
    def is_text(self) -> bool:
        return self.backbone not in ("fnn", "resnet")


def _hold_out(inputs: np.ndarray, table: pd.DataFrame, is_test: np.ndarray) -> Split:
    labels, truth = (table[name].cat.codes.to_numpy(np.int64) for name in ("label", "verified_label"))
    return Split(inputs[~is_test], labels[~is_test], truth[~is_test], inputs[is_test], truth[is_test])


def build_herzig_split(data_dir: str, run: int, folds: int) -> Split:
    issues = load_herzig(data_dir)
    splitter = KFold(folds, shuffle=True, random_state=42 + run // folds)
    _, test_rows = list(splitter.split(issues))[run % folds]
    return _hold_out(issues["text"].to_numpy(), issues, issues.index.isin(test_rows))


def build_yatish_split(data_dir: str, run: int) -> Split:
    files = load_yatish(data_dir)
    features = align_projects(files.select_dtypes("number"), files["project"]).to_numpy(np.float32)
    projects = files["project"].unique()
    project = projects[run % TUNING_RUN % len(projects)]
    return _hold_out(features, files, (files["project"] == project).to_numpy())


def read_text(data_dir: str, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = pd.read_csv(Path(data_dir, "text", f"{name}.csv"))
    return table[table["split"] == "train"], table[table["split"] != "train"]


def _create_text_split(train: pd.DataFrame, test: pd.DataFrame) -> Split:
    ids = pd.Index(sorted(test["true_label"].unique())).get_indexer
    return Split(
        train["text"].to_numpy(),
        ids(train["noisy_label"]),
        ids(train["true_label"]),
        test["text"].to_numpy(),
        ids(test["true_label"]),
    )


def _subsample_long_tail(rows: pd.DataFrame, classes: np.ndarray, largest: int, skew: float, run: int) -> pd.DataFrame:
    sizes = np.geomspace(largest, largest / skew, len(classes)).round().astype(int)
    shuffled = rows.sample(frac=1, random_state=run)
    kept = [shuffled[shuffled["true_label"] == name].head(size) for name, size in zip(classes, sizes, strict=True)]
    return pd.concat(kept).sample(frac=1, random_state=run)


def build_noisyag_split(data_dir: str, run: int) -> Split:
    train, test = read_text(data_dir, "noisyag_med")
    classes = np.random.default_rng(run).permutation(sorted(train["true_label"].unique()))
    return _create_text_split(_subsample_long_tail(train, classes, 560, 5, run), test.sample(2000, random_state=0))


def build_noisy_titles_split(data_dir: str, run: int) -> Split:
    """25,000 titles, with 40% of their tracker's labels changed to any other class. The rest are the test."""
    table = pd.read_csv(Path(data_dir, "text", "tidev_titles.csv")).dropna(subset="text")
    table = table.assign(true_label=table["noisy_label"]).sample(frac=1, random_state=run)
    split, rng = _create_text_split(table[:25_000], table[25_000:]), np.random.default_rng(run)
    changes = (rng.random(25_000) < 0.4) * rng.integers(1, split.num_classes, 25_000)
    return replace(split, labels=(split.true_labels + changes) % split.num_classes)


def build_sampled_split(name: str, size: int, data_dir: str, run: int) -> Split:
    train, test = read_text(data_dir, name)
    return _create_text_split(train.dropna(subset="noisy_label").sample(size, random_state=run), test)


def _find_most_similar_classes(rows: pd.DataFrame, classes: np.ndarray) -> np.ndarray:
    words = TfidfVectorizer(stop_words="english", sublinear_tf=True).fit_transform(
        [" ".join(rows.loc[rows["true_label"] == name, "text"]) for name in classes]
    )
    return ((words @ words.T).toarray() - np.eye(len(classes))).argsort(1)[:, -2:]


def build_banking_split(data_dir: str, run: int, noise: float = 0.0, similar: bool = False) -> Split:
    """20 intents with a 10:1 tail. A wrong label is any other class, or one of the two that share the most words."""
    train, test = read_text(data_dir, "banking77")
    rng = np.random.default_rng(run)
    sizes = train["true_label"].value_counts().sort_index()
    classes = sizes.iloc[rng.choice(len(sizes), 20, replace=False)].sort_values(ascending=False).index.to_numpy()
    train = _subsample_long_tail(train, classes, 150, 10, run)
    truth = pd.Index(classes).get_indexer(train["true_label"])
    if similar:
        wrong = _find_most_similar_classes(train, classes)[truth, rng.integers(2, size=len(truth))]
    else:
        wrong = (truth + rng.integers(1, len(classes), size=len(truth))) % len(classes)
    noisy = classes[np.where(rng.random(len(truth)) < noise, wrong, truth)]
    return _create_text_split(train.assign(noisy_label=noisy), test[test["true_label"].isin(classes)])


def build_banking_lengths_split(data_dir: str, run: int) -> Split:
    """With 20% uniform noise, and every text of half the classes said twice, so that length goes with the class."""
    split = build_banking_split(data_dir, run, noise=0.2)

    def stretched(texts: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return np.where(classes % 2, texts + " " + texts, texts)

    inputs, test_inputs = stretched(split.inputs, split.true_labels), stretched(split.test_inputs, split.test_labels)
    return replace(split, inputs=inputs, test_inputs=test_inputs)


def _create_banking_task(noise: float, similar: bool = False) -> Task:
    build = partial(build_banking_split, noise=noise, similar=similar)
    if similar:
        return Task(build, BERT_TINY, TINY_SETTINGS | {"num_train_epochs": 10}, ("f1",), max_length=32)
    settings = ENCODER_SETTINGS | {"learning_rate": 5e-4, "num_train_epochs": 5}
    return Task(build, MINILM, settings, ("f1",), max_length=32, clean_twin="banking_clean")


def _create_tiny_banking_task(epoch_count: int) -> Task:
    settings = TINY_SETTINGS | {"num_train_epochs": epoch_count}
    return Task(partial(build_banking_split, noise=0.4), BERT_TINY, settings, ("f1",), max_length=32)


TASKS = {
    "herzig_bilstm": Task(
        partial(build_herzig_split, folds=10), "bilstm", BILSTM_SETTINGS, ("mcc",), runs=10, max_length=128
    ),
    "herzig_tiny": Task(
        partial(build_herzig_split, folds=5),
        BERT_TINY,
        TINY_SETTINGS | {"learning_rate": 5e-4},
        ("mcc",),
        max_length=32,
    ),
    "herzig_minilm": Task(
        partial(build_herzig_split, folds=5), MINILM, MINILM_SETTINGS, ("mcc",), runs=5, max_length=32
    ),
    "yatish": Task(build_yatish_split, "fnn", FNN_SETTINGS, ("mcc", "g_measure"), runs=9),
    "yatish_short": Task(build_yatish_split, "fnn", DEFECT_SETTINGS, ("mcc", "g_measure"), runs=9),
    "banking_clean": _create_banking_task(0.0),
    "banking_uniform20": _create_banking_task(0.2),
    "banking_uniform40": _create_banking_task(0.4),
    "banking_similar20": _create_banking_task(0.2, similar=True),
    "banking_similar40": _create_banking_task(0.4, similar=True),
    "banking_tiny40": _create_tiny_banking_task(epoch_count=8),
    "banking_one_epoch": _create_tiny_banking_task(epoch_count=1),
    "banking_lengths": Task(build_banking_lengths_split, BERT_TINY, TINY_SETTINGS | {"num_train_epochs": 5}, ("f1",)),
    "trec": Task(partial(build_sampled_split, "trec_weak", 2500), BERT_TINY, TINY_SETTINGS, ("f1",)),
    "trec_minilm": Task(partial(build_sampled_split, "trec_weak", 2500), MINILM, MINILM_SETTINGS, ("f1",)),
    "titles_uniform40": Task(build_noisy_titles_split, BERT_TINY, TINY_SETTINGS, ("f1",), runs=2, max_length=32),
    "noisyag": Task(build_noisyag_split, MINILM, ENCODER_SETTINGS, ("f1",), max_length=32),
}
