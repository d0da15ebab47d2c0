"""fastText (Joulin et al. 2017), tuned on a fifth of the training rows."""

import re
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split

from ..fitting import Outcome
from ..tasks import Split, Task

GRID = [{"epoch": epochs, "lr": rate, "wordNgrams": n} for epochs, rate, n in product((25, 100), (0.3, 1.0), (1, 2))]
# With ten threads or fewer, fastText 0.9.3 leaves part of its embeddings uninitialised.
FIXED = {"dim": 50, "bucket": 200_000, "thread": 12, "verbose": 0}
LABEL_MARK = "__label__"


def _split_words(text: str) -> str:
    """Lower-cased words and marks. Underscores stand alone, so no text can pass for a label."""
    return " ".join(re.findall(r"[^\W_]+|\S", text.lower()))


def _train_model(texts: np.ndarray, labels: np.ndarray, seed: int, settings: dict[str, Any]) -> Any:
    import fasttext

    # It reads its file in order, and a file sorted by class would leave it knowing the last class best.
    rows = np.random.default_rng(seed).permutation(len(texts))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.txt")
        path.write_text("".join(f"{LABEL_MARK}{labels[row]} {_split_words(texts[row])}\n" for row in rows), "utf-8")
        return fasttext.train_supervised(str(path), seed=seed, **FIXED, **settings)


def _predict_logits(model: Any, texts: np.ndarray, num_classes: int) -> np.ndarray:
    probabilities = np.zeros((len(texts), num_classes))
    for row, (names, values) in enumerate(zip(*model.predict(list(map(_split_words, texts)), k=-1), strict=True)):
        probabilities[row, [int(name.removeprefix(LABEL_MARK)) for name in names]] = values
    return np.log(probabilities + 1e-12)


def compute_fast_text_logits(split: Split, seed: int) -> np.ndarray:
    texts, held_out, labels, answers = train_test_split(split.inputs, split.labels, test_size=0.2, random_state=seed)

    def merit(settings: dict[str, Any]) -> float:
        logits = _predict_logits(_train_model(texts, labels, seed, settings), held_out, split.num_classes)
        return f1_score(answers, logits.argmax(1), average="macro")

    model = _train_model(split.inputs, split.labels, seed, max(GRID, key=merit))
    return _predict_logits(model, split.test_inputs, split.num_classes)


def run_fast_text(task: Task, split: Split, run: int) -> Outcome:
    return Outcome(compute_fast_text_logits(split, run))
