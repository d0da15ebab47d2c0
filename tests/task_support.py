"""Tiny models and data for each kind of label, with planted wrong labels. `truth` has the right ones."""

import numpy as np
import torch
from datasets import Dataset
from transformers import AutoModelForTokenClassification, BertConfig, DataCollatorForTokenClassification, set_seed

from hf_robusttrainer import RobustTrainer

from .support import CONFIGS, FILLER, WORDS, build_trainer, create_model, get_tokenizer

TASK_TYPES = ["multi_label", "one_logit", "tokens", "regression", "soft_labels"]
NAMES = ["red", "blue", "green"]


def _create_text(rng, classes):
    words = [*rng.choice(FILLER, rng.integers(1, 6)), *(rng.choice(WORDS[label]) for label in classes)]
    return " ".join(rng.permutation(words))


def _create_row(task_type, rng, is_noisy):
    """The text, the truth and the label."""
    if task_type == "tokens":
        words = _create_text(rng, rng.integers(3, size=2)).split()
        truth = [next((tag for tag, names in enumerate(WORDS, 1) if word in names), 0) for word in words]
        missed = rng.choice(np.flatnonzero(truth))
        return " ".join(words), truth, [0 if is_noisy and place == missed else tag for place, tag in enumerate(truth)]
    if task_type == "multi_label":
        classes = rng.choice(3, rng.integers(1, 3), replace=False)
        truth, label = (np.isin(range(3), some).astype(float).tolist() for some in (classes, classes[int(is_noisy) :]))
        return _create_text(rng, classes), truth, label
    true = int(rng.integers(2 if task_type == "one_logit" else 3))
    if task_type == "one_logit":
        return _create_text(rng, [true] * 2), [float(true)], [float(true ^ is_noisy)]
    given = (true + is_noisy * int(rng.integers(1, 3))) % 3
    if task_type == "regression":
        scatter = rng.normal(scale=0.1)
        return _create_text(rng, [true] * 2), *(round(2 * c + scatter, 2) for c in (true, given))
    return _create_text(rng, [true] * 2), *(
        (0.75 * np.eye(3)[c] + 0.25 * np.eye(3)[(c + 1) % 3]).tolist() for c in (true, given)
    )


def create_task_dataset(task_type, size=160, noise=0.125):
    rng = np.random.default_rng(0)
    texts, truth, labels = zip(
        *(_create_row(task_type, rng, row % 40 < 40 * noise) for row in range(size)), strict=True
    )
    encoded = get_tokenizer()(list(texts))
    if task_type == "tokens":
        # As in a script, special tokens have no label.
        def aligned(tags):
            return [[-100 if w is None else own[w] for w in encoded.word_ids(row)] for row, own in enumerate(tags)]

        truth, labels = aligned(truth), aligned(labels)
    return Dataset.from_dict({"text": list(texts), "labels": list(labels), "truth": list(truth), **encoded})


def compute_soft_loss(outputs, labels, num_items_in_batch=None):
    return torch.nn.functional.cross_entropy(outputs.logits, labels)


def create_task_parts(task_type, **changes):
    if task_type == "tokens":
        set_seed(0)
        config = BertConfig(id2label=dict(enumerate(["O", *NAMES])), **CONFIGS["bert"][1] | changes)
        collator = DataCollatorForTokenClassification(get_tokenizer())
        return {"model": AutoModelForTokenClassification.from_config(config), "data_collator": collator}
    settings = {
        "multi_label": {"problem_type": "multi_label_classification"},
        "one_logit": {"num_labels": 1, "problem_type": "multi_label_classification"},
        "regression": {"num_labels": 1},
        "soft_labels": {},
    }[task_type]
    model = create_model("bert", **settings | {"initializer_range": 0.2} | changes)
    model.config.id2label = dict(enumerate(NAMES[: model.config.num_labels]))
    return {"model": model} | ({"compute_loss_func": compute_soft_loss} if task_type == "soft_labels" else {})


def build_task_trainer(task_type, data=None, trainer_class=RobustTrainer, **settings):
    return build_trainer(
        "bert",
        trainer_class,
        create_task_dataset(task_type) if data is None else data,
        create_task_parts(task_type),
        **settings,
    )


def run_task_training(*args, **kwargs):
    trainer = build_task_trainer(*args, **kwargs)
    trainer.train()
    return trainer


def find_mislabelled_rows(data):
    return {row for row, (label, truth) in enumerate(zip(data["labels"], data["truth"], strict=True)) if label != truth}


def get_true_answer(task_type, data, row):
    truth = data[int(row)]["truth"]
    return int(np.argmax(truth)) if task_type == "soft_labels" else truth


def compute_error(trainer, task_type, data):
    """Against the truth: the share of rows with a wrong decision, or the mean absolute error."""
    found = trainer.predict(data.remove_columns("labels").rename_column("truth", "labels"))
    logits, truth = found.predictions, found.label_ids
    if task_type == "regression":
        return np.abs(logits.ravel() - truth).mean()
    if task_type == "tokens":
        return ((logits.argmax(2) != truth) & (truth >= 0)).any(1).mean()
    return (
        logits.argmax(1) != truth.argmax(1) if task_type == "soft_labels" else ((logits > 0) != truth).any(1)
    ).mean()
