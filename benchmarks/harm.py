"""Clean tasks that are made to fool the probes. On these, the swap must cost nothing."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from .results import RESULTS_DIR
from .run import run_missing
from .tasks import BERT_TINY, TINY_SETTINGS, Split, Task, build_banking_split, read_text

GOOD, BAD = ["good", "great", "nice", "helpful", "fast", "clean"], ["bad", "awful", "poor", "useless", "slow", "broken"]
THINGS = ["app", "room", "staff", "food", "update", "screen", "driver", "camera"]
FILLERS = ["today", "again", "for me", "at first", "last week", "in the end", "at home", "as usual"]
SIZE, TEST_SIZE = 1500, 2000
METRICS = ("accuracy", "macro_f1")

Generator = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]


def _create_split(inputs: np.ndarray, labels: np.ndarray, size: int) -> Split:
    return Split(inputs[:size], labels[:size], labels[:size], inputs[size:], labels[size:])


def generate_split(make: Generator, data_dir: str, run: int) -> Split:
    return _create_split(*make(np.random.default_rng(run), SIZE + TEST_SIZE), SIZE)


def _generate_reviews(
    template: str, turns: tuple[str, str], rng: np.random.Generator, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """A fifth of the reviews have the second of `turns`, which reverses their adjective."""
    labels, is_turned = rng.integers(2, size=size), (rng.random(size) < 0.2).astype(int)
    texts = [
        template.format(
            thing=rng.choice(THINGS),
            turn=turns[turned],
            word=rng.choice([BAD, GOOD][label ^ turned]),
            filler=rng.choice(FILLERS),
        )
        for label, turned in zip(labels, is_turned, strict=True)
    ]
    return np.array(texts, object), labels


def _generate_pairs(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Do two sentences agree? An opening word gives the answer away in 85% of the pairs."""
    first, labels = rng.integers(2, size=(2, size))
    cues = labels ^ (rng.random(size) < 0.15)

    def sentence(is_good: int) -> str:
        return f"the {rng.choice(THINGS)} was {rng.choice([BAD, GOOD][is_good])} {rng.choice(FILLERS)}"

    rows = [
        (sentence(one), f"{['but', 'and'][cue]} {sentence(one ^ label ^ 1)}")
        for one, label, cue in zip(first, labels, cues, strict=True)
    ]
    return np.array(rows, object), labels


def _generate_corner(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """One column decides, except where two others are both high."""
    features = rng.normal(size=(size, 8)).astype(np.float32)
    features[:, 0] += np.sign(features[:, 0])
    return features, ((features[:, 0] > 0) ^ (features[:, 1:3] > 0.3).all(1)).astype(int)


def _generate_overlapping_classes(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Skewed classes that no model can separate."""
    labels = rng.choice(3, size, p=[0.7, 0.25, 0.05])
    return (rng.normal(size=(size, 8)) + 1.5 * np.eye(8)[labels]).astype(np.float32), labels


def build_digits_split(data_dir: str, run: int) -> Split:
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(run).permutation(len(labels))
    return _create_split((images[order] / 16).astype(np.float32).reshape(-1, 1, 8, 8), labels[order], 1100)


def build_clean_text_split(name: str, size: int, data_dir: str, run: int, start: int = 0) -> Split:
    rows = pd.concat(read_text(data_dir, name)).dropna(subset="true_label").drop_duplicates("text")
    rows = rows.sample(frac=1, random_state=run)[start : start + size + TEST_SIZE]
    return _create_split(
        rows["text"].to_numpy(), rows["true_label"].astype("category").cat.codes.to_numpy(np.int64), size
    )


def _build_three_class_split(data_dir: str, run: int) -> Split:
    split = build_clean_text_split("noisyag_med", 200, data_dir, run, start=SIZE)
    is_kept = split.labels < 3
    return replace(split, inputs=split.inputs[is_kept], labels=split.labels[is_kept], true_labels=split.labels[is_kept])


def build_titles_split(data_dir: str, run: int) -> Split:
    """4,000 issues in a row, and the next 2,000 to test on. Their labels are real and were never verified."""
    table = pd.read_csv(Path(data_dir, "text", "tidev_titles.csv"))
    rows = slice(start := 15_000 + 3000 * run if run < 100 else 3000 * (run % 4), start + 6000)
    return _create_split(table["text"].to_numpy()[rows], pd.factorize(table["noisy_label"])[0][rows], 4000)


def build_prefix_negation_split(data_dir: str, run: int) -> Split:
    """Real requests of two topics. The prefix "never" inverts the label of a quarter of them."""
    rows = pd.concat(read_text(data_dir, "banking77"))
    rows = rows[rows["true_label"].str.contains("top_up|topping_up|transfer")].sample(frac=1, random_state=run)
    is_negated = np.random.default_rng(run).random(len(rows)) < 0.25
    labels = rows["true_label"].str.contains("transfer").to_numpy() ^ is_negated
    return _create_split(np.where(is_negated, "never " + rows["text"], rows["text"]), labels.astype(int), 1200)


def build_rare_class_split(data_dir: str, run: int) -> Split:
    """Separable classes with 6 positives in 3,000 rows. The test set has the same class prior."""
    labels = (np.arange(33_000) % 500 == 0).astype(int)
    features = np.random.default_rng(run).normal(size=(len(labels), 8)) + 3 * labels[:, None]
    return _create_split(features.astype(np.float32), labels, 3000)


def _create_text_task(build: Callable[[str, int], Split], epochs: int, rate: float = 5e-4, **settings: object) -> Task:
    changes = {"num_train_epochs": epochs, "learning_rate": rate, **settings}
    return Task(build, BERT_TINY, TINY_SETTINGS | changes, METRICS, max_length=32)


def _create_untrained_model_task(build: Callable[[str, int], Split], backbone: str, epochs: int) -> Task:
    return Task(build, backbone, TINY_SETTINGS | {"num_train_epochs": epochs, "learning_rate": 2e-3}, METRICS)


_generate_negation = partial(_generate_reviews, "the {thing} was {turn}{word} {filler}", ("", "not "))
_generate_far_negation = partial(
    _generate_reviews, "it is {turn} that the {thing} was {word} {filler}", ("true", "false")
)
HARM_TASKS = {
    "negation": _create_text_task(partial(generate_split, _generate_negation), 6),
    "far_negation": _create_text_task(partial(generate_split, _generate_far_negation), 6),
    "prefix_negation": _create_text_task(build_prefix_negation_split, 10, warmup_steps=0),
    "rare_class": _create_untrained_model_task(build_rare_class_split, "fnn", 3),
    "pairs": _create_text_task(partial(generate_split, _generate_pairs), 8),
    "corner": _create_untrained_model_task(partial(generate_split, _generate_corner), "fnn", 20),
    "overlap": _create_untrained_model_task(partial(generate_split, _generate_overlapping_classes), "fnn", 5),
    "overlap_long": _create_untrained_model_task(partial(generate_split, _generate_overlapping_classes), "fnn", 40),
    "digits": _create_untrained_model_task(build_digits_split, "resnet", 8),
    "news": _create_text_task(partial(build_clean_text_split, "noisyag_med", SIZE), 3),
    "news_80": _create_text_task(partial(build_clean_text_split, "noisyag_med", 80), 15),
    "questions": _create_text_task(partial(build_clean_text_split, "trec_weak", SIZE), 4),
    "intents": _create_text_task(build_banking_split, 6, 1e-3),
    "continued": replace(
        _create_text_task(_build_three_class_split, 2, 2e-5),
        earlier=_create_text_task(partial(build_clean_text_split, "noisyag_med", SIZE), 2),
    ),
    "titles": _create_text_task(build_titles_split, 3, 1e-4, per_device_train_batch_size=16, warmup_steps=0),
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--tasks", nargs="+", choices=HARM_TASKS, default=list(HARM_TASKS))
    parser.add_argument("--methods", nargs="+", default=["plain", "auto"])
    parser.add_argument("--runs", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=RESULTS_DIR / "harm.jsonl")
    flags = parser.parse_args(argv)
    cells = [(task, method, run) for run in flags.runs for task in flags.tasks for method in flags.methods]
    run_missing(cells, flags.data_dir, flags.results, HARM_TASKS)


if __name__ == "__main__":
    main()
