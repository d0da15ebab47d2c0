"""The quality of `report.annotate`, with recorded answers replayed by a loopback server through the real client.

Each result is saved as it ends, and a second call runs only what is missing. `--table` prints the results.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from datasets import ClassLabel, Dataset
from sklearn.metrics import f1_score
from transformers import PrinterCallback, Trainer, TrainingArguments, set_seed

from hf_robusttrainer import LLMAnnotator, RobustTrainer, RobustTrainingArguments, apply_decisions
from hf_robusttrainer.backbones import text_model
from hf_robusttrainer.detection import UNLABELLED

from .chat_server import build_answer, serve_chat
from .embeddings import prune_embeddings
from .formatting import format_markdown_table
from .results import RESULTS_DIR, append_result, read_results
from .tasks import BERT_TINY

# The file in `sources/`, its column of noisy labels, and its column of recorded answers.
DATASETS = {
    "herzig": ("herzig_second_opinion.csv", "noisy_label", "model_label"),
    "trec": ("trec_second_opinion.csv", "noisy_label", "model_label"),
    "ag_news": ("ag_news_sources.csv", "human_1", "llm_gpt4"),
}
ANSWER_COUNT = 500
BATCH_SIZE, EPOCH_COUNT, MAX_LENGTH = 32, 3, 48
# `Trainer` on a sample runs for this many epochs, and also for the steps of a full run. The table takes the better.
SAMPLE_EPOCH_COUNT = 8
SETFIT_ITERATIONS = 20
DATASET_TITLES = {"herzig": "Herzig", "trec": "TREC", "ag_news": "AG News"}
ROW_TITLES = {
    "trainer_noisy": "`Trainer` on the noisy labels",
    "trainer_verified": "`Trainer` on verified labels",
    "trainer_500": "`Trainer` on 500 random answers alone",
    "annotate": "**Noisy labels and `annotate`**",
    "gap": "Fraction of the gap between the first two rows that it closes",
    "robust_noisy": "`RobustTrainer` on the noisy labels",
    "annotate_random": "Noisy labels and `annotate` with random answers",
    "trainer_1000": "`Trainer` on 1,000 random answers alone",
    "setfit_500": "SetFit on 500 random answers",
    "annotate_unlabelled": "**No labels and `annotate`**",
}

Result = dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    """`train` has the columns `text`, `noisy_label`, `answer` and `true_label`, with class names."""

    train: pd.DataFrame
    test: pd.DataFrame
    class_names: list[str]
    backbone: str
    learning_rate: float
    seed: int

    def encode_labels(self, names: pd.Series) -> list[int]:
        return pd.Index(self.class_names).get_indexer(names).tolist()

    def compute_macro_f1(self, predictions: Any) -> float:
        return float(f1_score(self.encode_labels(self.test["true_label"]), predictions, average="macro"))


def load_experiment(name: str, seed: int, args: argparse.Namespace) -> Experiment:
    file_name, label_column, answer_column = DATASETS[name]
    table = pd.read_csv(Path(args.data_dir, "sources", file_name))
    table = table.assign(noisy_label=table[label_column], answer=table[answer_column])
    train = table[table["split"] == "train"].sample(frac=1, random_state=seed, ignore_index=True)
    test = table[table["split"] == "test"].sort_values("text", key=lambda texts: texts.str.len())
    learning_rate = args.learning_rate or (1e-3 if args.backbone == BERT_TINY else 1e-4)
    return Experiment(train, test, sorted(table["true_label"].unique()), args.backbone, learning_rate, seed)


def build_dataset(experiment: Experiment, rows: pd.DataFrame, label_column: str | None) -> Dataset:
    """Without a `label_column` every row is unlabelled. No other column of `rows` is included."""
    dataset = Dataset.from_dict({"text": rows["text"].tolist()})
    if label_column is None:
        return dataset.add_column("label", [UNLABELLED] * len(dataset))
    dataset = dataset.add_column("label", experiment.encode_labels(rows[label_column]))
    return dataset.cast_column("label", ClassLabel(names=experiment.class_names))


def build_trainer(experiment: Experiment, dataset: Dataset, is_robust: bool, output_dir: str, **settings: Any) -> Any:
    set_seed(experiment.seed)
    model, tokenizer = text_model(experiment.backbone, dataset["text"][:], experiment.class_names, MAX_LENGTH)
    defaults: dict[str, Any] = {
        "learning_rate": experiment.learning_rate,
        "warmup_steps": 0.1,
        "num_train_epochs": EPOCH_COUNT,
        "per_device_train_batch_size": BATCH_SIZE,
        "per_device_eval_batch_size": 128,
        "seed": experiment.seed,
        "use_cpu": not torch.cuda.is_available(),
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    if is_robust:
        trainer_class, args = RobustTrainer, RobustTrainingArguments(output_dir, **defaults | settings)
    else:
        settings["train_sampling_strategy"] = "group_by_length"
        trainer_class, args = Trainer, TrainingArguments(output_dir, **defaults | settings)
    dataset = dataset.map(lambda batch: tokenizer(batch["text"], truncation=True), batched=True)
    trainer = trainer_class(model=model, args=args, train_dataset=dataset, processing_class=tokenizer)
    trainer.remove_callback(PrinterCallback)
    return trainer


def train_and_score(experiment: Experiment, dataset: Dataset, is_robust: bool, **settings: Any) -> Result:
    with tempfile.TemporaryDirectory() as directory:
        trainer = build_trainer(experiment, dataset, is_robust, f"{directory}/model", **settings)
        with prune_embeddings(trainer.model, trainer.train_dataset):
            trainer.train()
        # Length grouping would also shuffle the predictions.
        trainer.args.train_sampling_strategy = "random"
        inputs = trainer.processing_class(experiment.test["text"].tolist(), truncation=True)
        logits = trainer.predict(Dataset.from_dict(dict(inputs))).predictions
    return {"macro_f1": experiment.compute_macro_f1(logits.argmax(1))}


def train_on_column(experiment: Experiment, label_column: str, is_robust: bool = False) -> Result:
    return train_and_score(experiment, build_dataset(experiment, experiment.train, label_column), is_robust)


def train_on_random_answers(experiment: Experiment, answer_count: int, is_full_length: bool) -> Result:
    """The training rows are shuffled, so the first ones are a random sample."""
    dataset = build_dataset(experiment, experiment.train[:answer_count], "answer")
    max_steps = EPOCH_COUNT * ceil(len(experiment.train) / BATCH_SIZE) if is_full_length else -1
    return train_and_score(experiment, dataset, False, max_steps=max_steps, num_train_epochs=SAMPLE_EPOCH_COUNT)


def train_setfit(experiment: Experiment) -> Result:
    """SetFit (Tunstall et al. 2022) on the same backbone, with its paper's 20 positive and negative pairs per row."""
    import setfit

    set_seed(experiment.seed)
    model = setfit.SetFitModel.from_pretrained(experiment.backbone)
    model.model_body.max_seq_length = MAX_LENGTH
    with tempfile.TemporaryDirectory() as directory:
        args = setfit.TrainingArguments(
            directory,
            batch_size=BATCH_SIZE,
            num_iterations=SETFIT_ITERATIONS,
            body_learning_rate=experiment.learning_rate,
            max_length=MAX_LENGTH,
            seed=experiment.seed,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        dataset = build_dataset(experiment, experiment.train[:ANSWER_COUNT], "answer")
        trainer = setfit.Trainer(model=model, args=args, train_dataset=dataset)
        # SetFit 1.2 sets the batch size after Transformers has stored its default of 8.
        trainer.st_trainer._train_batch_size = BATCH_SIZE
        trainer.train()
    predictions = model.predict(experiment.test["text"].tolist(), as_numpy=True, use_labels=False)
    return {"macro_f1": experiment.compute_macro_f1(predictions)}


def annotate_and_train(experiment: Experiment, label_column: str | None) -> Result:
    """What a user does: audit, annotate, and train on the dataset with the decisions applied."""
    answer_by_text = dict(zip(experiment.train["text"], experiment.train["answer"], strict=True))
    dataset = build_dataset(experiment, experiment.train, label_column)
    with (
        tempfile.TemporaryDirectory() as directory,
        serve_chat(lambda request: build_answer(answer_by_text[request.text])) as server,
    ):
        report = build_trainer(experiment, dataset, True, f"{directory}/model").audit()
        annotator = LLMAnnotator("recorded", server.base_url, cache_dir=directory)
        decisions = report.annotate(annotator, max_rows=ANSWER_COUNT)
    sources = report.update(decisions).sources().set_index("source")
    return train_and_score(experiment, apply_decisions(dataset, decisions), True) | {
        "answer_count": len(decisions.entries),
        "estimated_accuracy": float(sources.loc["recorded", "accuracy"]),
        "is_reliable": bool(sources.loc["recorded", "is_reliable"]),
    }


def annotate_randomly_and_train(experiment: Experiment) -> Result:
    answers = np.random.default_rng(experiment.seed).choice(experiment.class_names, len(experiment.train))
    return annotate_and_train(replace(experiment, train=experiment.train.assign(answer=answers)), "noisy_label")


METHODS: dict[str, Callable[[Experiment], Result]] = {
    "trainer_noisy": partial(train_on_column, label_column="noisy_label"),
    "trainer_verified": partial(train_on_column, label_column="true_label"),
    "trainer_500": partial(train_on_random_answers, answer_count=500, is_full_length=False),
    "trainer_500_long": partial(train_on_random_answers, answer_count=500, is_full_length=True),
    "trainer_1000": partial(train_on_random_answers, answer_count=1000, is_full_length=False),
    "trainer_1000_long": partial(train_on_random_answers, answer_count=1000, is_full_length=True),
    "setfit_500": train_setfit,
    "robust_noisy": partial(train_on_column, label_column="noisy_label", is_robust=True),
    "annotate": partial(annotate_and_train, label_column="noisy_label"),
    "annotate_random": annotate_randomly_and_train,
    "annotate_unlabelled": partial(annotate_and_train, label_column=None),
}


def build_table(results: pd.DataFrame) -> pd.DataFrame:
    """Return the mean macro-F1 of each method on each dataset, and the fraction of the gap that `annotate` closes."""
    means = results.pivot_table(index="method", columns="dataset", values="macro_f1")
    means = means.reindex(index=list(METHODS), columns=list(DATASETS))
    for name in ("trainer_500", "trainer_1000"):
        means.loc[name] = means.loc[[name, f"{name}_long"]].max()
    gap = means.loc["trainer_verified"] - means.loc["trainer_noisy"]
    closed_fraction = (means.loc["annotate"] - means.loc["trainer_noisy"]) / gap
    table = means.assign(Mean=means.mean(axis=1, skipna=False)).map("{:.3f}".format, na_action="ignore")
    table.loc["gap"] = [f"{value:.0%}" for value in (*closed_fraction, closed_fraction.mean())]
    table = table.loc[list(ROW_TITLES)].dropna(how="all").rename(index=ROW_TITLES, columns=DATASET_TITLES)
    return table.rename_axis("Macro-F1 on verified test labels").reset_index()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", help="holds sources/: see docs/annotate.md")
    parser.add_argument("--backbone", default=BERT_TINY)
    parser.add_argument("--learning_rate", type=float, help="(default: 1e-3 for BERT-tiny, otherwise 1e-4)")
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, help="(default: all; SetFit only if installed)")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=RESULTS_DIR / "annotate.jsonl")
    parser.add_argument("--table", action="store_true", help="only print the saved results")
    args = parser.parse_args(argv)
    if not args.table and args.data_dir is None:
        parser.error("--data_dir is required without --table")

    methods = args.methods or [name for name in METHODS if name != "setfit_500" or find_spec("setfit")]
    runs = [(seed, name, method) for seed in args.seeds for name in args.datasets for method in methods]
    for seed, name, method in [] if args.table else runs:
        key = {"backbone": args.backbone, "dataset": name, "method": method, "seed": seed}
        if any(key.items() <= result.items() for result in read_results(args.results)):
            continue
        start = time.process_time()
        result = key | METHODS[method](load_experiment(name, seed, args))
        device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
        append_result(args.results, result | {"cpu_seconds": time.process_time() - start, "device": device})
        print(result, flush=True)
    results = pd.DataFrame(read_results(args.results))
    print(format_markdown_table(build_table(results[results["backbone"] == args.backbone])))


if __name__ == "__main__":
    main()
