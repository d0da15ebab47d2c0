"""Small reports of generated issues, for the tests of `annotate`."""

import tempfile
from dataclasses import replace
from functools import cache

import numpy as np
from datasets import ClassLabel, Dataset
from transformers import set_seed

from hf_robusttrainer import RobustTrainer, RobustTrainingArguments
from hf_robusttrainer.backbones import text_model
from hf_robusttrainer.data.demo import demo_issues

CLASS_NAMES = ["bug", "enhancement"]


@cache
def build_issues():
    """Distinct texts with the columns `label`, of which a fifth are wrong, and `verified_label`."""
    issues = demo_issues(size=500).drop_duplicates("text")[:400].reset_index(drop=True)
    return issues.astype({"label": str, "verified_label": str})


def get_true_labels(texts):
    return build_issues().set_index("text").loc[texts, "verified_label"].tolist()


def build_dataset(labels="single_label"):
    """`labels` is "single_label", "multi_label" or "none". The column `email` is not an input of the model."""
    issues = build_issues()
    dataset = Dataset.from_dict({"text": issues["text"], "email": [f"user{row}@example.com" for row in issues.index]})
    class_ids = issues["label"].map(CLASS_NAMES.index).to_numpy()
    if labels == "multi_label":
        return dataset.add_column("label", np.eye(2)[class_ids].tolist())
    if labels == "none":
        return dataset.add_column("label", [-100] * len(dataset))
    return dataset.add_column("label", class_ids).cast_column("label", ClassLabel(names=CLASS_NAMES))


def build_trainer(dataset, output_dir, problem_type=None):
    set_seed(0)
    model, tokenizer = text_model("bilstm", dataset["text"][:], CLASS_NAMES)
    model = type(model)(type(model.config)(**model.config.to_dict() | {"hidden_size": 8, "embedding_size": 8}))
    model.config.problem_type = problem_type
    args = RobustTrainingArguments(output_dir, use_cpu=True, disable_tqdm=True, save_strategy="no", learning_rate=1e-2)
    dataset = dataset.map(lambda batch: tokenizer(batch["text"]), batched=True)
    return RobustTrainer(model=model, args=args, train_dataset=dataset, processing_class=tokenizer)


@cache
def build_report(labels="single_label"):
    problem_type = "multi_label_classification" if labels == "multi_label" else None
    with tempfile.TemporaryDirectory() as directory:
        return build_trainer(build_dataset(labels), f"{directory}/model", problem_type).audit()


def save_report(directory):
    replace(build_report(), settings={"input_file": "issues.csv"}).save(directory)
