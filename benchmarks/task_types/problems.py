"""The data of each kind, with its model and its measure. Only `clean` runs, checks and scoring read the truth."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from datasets import Dataset
from scipy.special import expit, softmax
from sklearn.metrics import f1_score, root_mean_squared_error
from sklearn.preprocessing import MultiLabelBinarizer
from transformers import (
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
)

from hf_robusttrainer.metrics import entity_f1

from ..tasks import BERT_TINY, ENCODER_SETTINGS, MINILM, TINY_SETTINGS, read_text

EMOTION_ROWS, RATING_ROWS = 8000, 2500
MISSING, FALSE_PER_ROW, REPLACED = 0.4, 0.05, 0.2


@dataclass
class Problem:
    """`train` has the noisy labels, and `test` the true ones."""

    train: Dataset
    truth: list[Any]
    test: Dataset
    tokenizer: Any
    names: list[str]

    settings = TINY_SETTINGS | {"learning_rate": 5e-4}

    @property
    def is_wrong(self) -> np.ndarray:
        return np.array([not np.allclose(a, b) for a, b in zip(self.train["labels"], self.truth, strict=True)])

    def parts(self) -> dict[str, Any]:
        raise NotImplementedError

    def score(self, logits: Any) -> float:
        raise NotImplementedError

    def cleanlab_scores(self, logits: list[np.ndarray]) -> np.ndarray:
        """Each row's label quality, from cross-validated logits."""
        raise NotImplementedError


def _encode_texts(tokenizer: Any, texts: list[pd.Series], labels: np.ndarray, length: int) -> Dataset:
    inputs = tokenizer(*(column.tolist() for column in texts), truncation=True, max_length=length)
    return Dataset.from_dict({**inputs, "labels": labels.astype(np.float32)})


class Emotions(Problem):
    # In fewer steps, plain Trainer says no to everything.
    settings = TINY_SETTINGS | {"per_device_train_batch_size": 16, "num_train_epochs": 4}

    @classmethod
    def load(cls, data_dir: str, run: int, source: str) -> "Emotions":
        train, test = read_text(data_dir, "goemotions")
        train, rng, binarizer = (
            train.sample(EMOTION_ROWS, random_state=run),
            np.random.default_rng(run),
            MultiLabelBinarizer(),
        )
        test_labels = binarizer.fit_transform(test["true_labels"].str.split(";"))
        truth = labels = binarizer.transform(train["true_labels"].str.split(";"))
        if source == "noisy":
            luck = rng.random(truth.shape)
            labels = np.where(truth, luck >= MISSING, luck < FALSE_PER_ROW / truth.shape[1])
        tokenizer = AutoTokenizer.from_pretrained(BERT_TINY)
        train, test = (
            _encode_texts(tokenizer, [train["text"]], labels, 32),
            _encode_texts(tokenizer, [test["text"]], test_labels, 32),
        )
        return cls(train, truth.astype(float).tolist(), test, tokenizer, [*binarizer.classes_])

    def parts(self) -> dict[str, Any]:
        settings = {"id2label": dict(enumerate(self.names)), "problem_type": "multi_label_classification"}
        return {"model": AutoModelForSequenceClassification.from_pretrained(BERT_TINY, **settings)}

    def score(self, logits: Any) -> float:
        return float(f1_score(np.array(self.test["labels"]), np.array(logits) > 0, average="macro"))

    def cleanlab_scores(self, logits: list[np.ndarray]) -> np.ndarray:
        from cleanlab.multilabel_classification.rank import get_label_quality_scores

        return get_label_quality_scores([np.flatnonzero(row).tolist() for row in self.train["labels"]], expit(logits))


class Entities(Problem):
    settings = TINY_SETTINGS | {"per_device_train_batch_size": 16}

    @classmethod
    def load(cls, data_dir: str, run: int, source: str) -> "Entities":
        table = pd.read_json(Path(data_dir, "text", "noisebench.jsonl"), lines=True)
        names, tokenizer = sorted({*table["clean"].explode()}, reverse=True), AutoTokenizer.from_pretrained(BERT_TINY)

        def encoded(rows: pd.DataFrame, column: str) -> Dataset:
            inputs = tokenizer(rows["tokens"].tolist(), is_split_into_words=True, truncation=True, max_length=128)
            labels = [
                [
                    -100 if word is None or piece else names.index(tags[word])
                    for word, pieces in groupby(inputs.word_ids(row))
                    for piece, _ in enumerate(pieces)
                ]
                for row, tags in enumerate(rows[column])
            ]
            return Dataset.from_dict({**inputs, "labels": labels})

        train, test = table[table["split"] == "train"], table[table["split"] != "train"]
        return cls(
            encoded(train, source), encoded(train, "clean")["labels"][:], encoded(test, "clean"), tokenizer, names
        )

    def parts(self) -> dict[str, Any]:
        model = AutoModelForTokenClassification.from_pretrained(BERT_TINY, id2label=dict(enumerate(self.names)))
        return {"model": model, "data_collator": DataCollatorForTokenClassification(self.tokenizer)}

    @staticmethod
    def _of_words(logits: Any, dataset: Dataset) -> tuple[list[np.ndarray], list[np.ndarray]]:
        labels = [np.array(row) for row in dataset["labels"]]
        return [own[: len(row)][row >= 0] for own, row in zip(logits, labels, strict=True)], [r[r >= 0] for r in labels]

    def score(self, logits: Any) -> float:
        logits, labels = self._of_words(logits, self.test)
        return entity_f1([row.argmax(1) for row in logits], labels, self.names)

    def cleanlab_scores(self, logits: list[np.ndarray]) -> np.ndarray:
        from cleanlab.token_classification.rank import get_label_quality_scores

        logits, labels = self._of_words(logits, self.train)
        return get_label_quality_scores([row.tolist() for row in labels], [softmax(row, 1) for row in logits])[0]


class Ratings(Problem):
    settings = ENCODER_SETTINGS

    @classmethod
    def load(cls, data_dir: str, run: int, source: str) -> "Ratings":
        (train, test), rng = read_text(data_dir, "stsb"), np.random.default_rng(run)
        train = train.sample(RATING_ROWS, random_state=run)
        truth, tokenizer = train["true_label"].to_numpy(np.float32), AutoTokenizer.from_pretrained(MINILM)
        is_replaced = rng.random(len(truth)) < REPLACED * (source == "noisy")
        labels = np.where(is_replaced, rng.uniform(0, 5, len(truth)), truth)
        train, test = (
            _encode_texts(tokenizer, [rows["sentence1"], rows["sentence2"]], values, 64)
            for rows, values in ((train, labels), (test, test["true_label"].to_numpy()))
        )
        return cls(train, truth.tolist(), test, tokenizer, ["rating"])

    def parts(self) -> dict[str, Any]:
        return {"model": AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=1)}

    def score(self, logits: Any) -> float:
        return float(root_mean_squared_error(self.test["labels"][:], np.ravel(logits)))

    def cleanlab_scores(self, logits: list[np.ndarray]) -> np.ndarray:
        from cleanlab.regression.rank import get_label_quality_scores

        return get_label_quality_scores(self.train["labels"][:], np.ravel(logits))
