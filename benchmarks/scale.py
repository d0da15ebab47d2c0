"""The time and memory of detection, training, the report and the command on large generated inputs."""

import argparse
import runpy
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from datasets import Dataset
from transformers import (
    AutoTokenizer,
    BertConfig,
    BertForSequenceClassification,
    BertModel,
    PrinterCallback,
    TrainingArguments,
)

from hf_robusttrainer import FNNConfig, FNNForTabularClassification, RobustTrainer
from hf_robusttrainer.data.demo import demo_issues
from hf_robusttrainer.data.example_reader import ExampleReader
from hf_robusttrainer.detection import DetectionData, LabelSet
from hf_robusttrainer.detection.detectors import ClassNoiseDetector
from hf_robusttrainer.detection.signals import ClassProbeSignal
from hf_robusttrainer.tasks import get_file_column
from robusttrainer.__main__ import main as run_command

from .issue_types import RECIPE
from .measuring import Job, measure_job
from .results import RESULTS_DIR, append_result
from .tasks import BERT_TINY

TABLE_FEATURE_COUNT = 32


def generate_clusters(row_count: int, feature_count: int, class_count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return Gaussian clusters and their labels, of which 20% are random."""
    torch.manual_seed(0)
    true_labels, centroids = torch.randint(class_count, (row_count,)), torch.randn(class_count, feature_count)
    features = torch.empty(row_count, feature_count)
    for chunk, chunk_labels in zip(features.split(5000), true_labels.split(5000), strict=True):
        chunk.normal_(std=2).add_(centroids[chunk_labels])
    return features, true_labels.where(torch.rand(row_count) > 0.2, torch.randint(class_count, (row_count,)))


def build_table_trainer(row_count: int, class_count: int = 10) -> RobustTrainer:
    """Return a trainer for two epochs of a one-layer network on a generated table."""
    features, labels = generate_clusters(row_count, TABLE_FEATURE_COUNT, class_count)
    feature_lists = pa.FixedSizeListArray.from_arrays(features.flatten().numpy(), TABLE_FEATURE_COUNT)
    # Without a given fingerprint, `datasets` copies the table to hash it, which would set the peak memory.
    dataset = Dataset(pa.table({"features": feature_lists, "label": labels.numpy()}), fingerprint="generated")
    settings = {"per_device_train_batch_size": 512, "num_train_epochs": 2, "learning_rate": 1e-3, "disable_tqdm": True}
    args = TrainingArguments(tempfile.gettempdir(), save_strategy="no", use_cpu=True, **settings)
    model = FNNForTabularClassification(FNNConfig(TABLE_FEATURE_COUNT, hidden_sizes=[64], num_labels=class_count))
    trainer = RobustTrainer(model, args, train_dataset=dataset)
    trainer.remove_callback(PrinterCallback)
    return trainer


def save_tiny_model(directory: Path, model_class: Any = BertModel, **config_options: Any) -> str:
    """Save an encoder whose cost is negligible, with BERT's tokenizer, and return its path."""
    tokenizer = AutoTokenizer.from_pretrained(BERT_TINY, model_max_length=128)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    model_class(BertConfig(vocab_size=len(tokenizer), **sizes, **config_options)).save_pretrained(directory / "model")
    tokenizer.save_pretrained(directory / "model")
    return str(directory / "model")


def write_issues(directory: Path, row_count: int) -> str:
    issues = demo_issues(3, 1000)[["text", "label"]].sample(row_count, replace=True, random_state=0)
    issues.to_csv(directory / "rows.csv", index=False)
    return str(directory / "rows.csv")


def prepare_detection(directory: Path, row_count: int) -> Callable[[], object]:
    features, given_labels = generate_clusters(row_count, 768, 10)
    data, labels = DetectionData.from_features(features), LabelSet.unverified(given_labels, 10)
    return lambda: ClassNoiseDetector().fit_predict(labels, [ClassProbeSignal().compute_scores(data, labels)])


def prepare_training(directory: Path, row_count: int) -> Callable[[], object]:
    return build_table_trainer(row_count).train


def prepare_report(directory: Path, row_count: int) -> Callable[[], object]:
    trainer = build_table_trainer(row_count)
    trainer.train()
    return lambda: trainer.label_report().save(directory)


def prepare_update(directory: Path, row_count: int) -> Callable[[], object]:
    report = build_table_trainer(row_count, class_count=1000).audit()
    sample = report.to_check(100)
    decisions = report.decide(dict(zip(sample["row"], sample["label"], strict=True)))
    return lambda: report.update(decisions)


def prepare_prediction(directory: Path, row_count: int) -> Callable[[], object]:
    model_path = save_tiny_model(directory, BertForSequenceClassification, num_labels=1000)
    argv = ["predict", model_path, write_issues(directory, row_count), "--output", str(directory / "out.csv")]
    return partial(run_command, argv)


def prepare_long_text_audit(directory: Path, row_count: int, character_count: int) -> Callable[[], object]:
    issues = demo_issues(3, row_count)
    words = np.array(" ".join(issues["text"]).split(), object)
    generator = np.random.default_rng(0)
    texts = [" ".join(generator.choice(words, 50_000))[:character_count] for _ in range(row_count)]
    pd.DataFrame({"text": texts, "label": issues["label"]}).to_csv(directory / "rows.csv", index=False)
    flags = ["--model_name_or_path", save_tiny_model(directory), "--max_length", "128", "--use_cpu"]
    return partial(run_command, ["audit", str(directory / "rows.csv"), "--output_dir", str(directory / "out"), *flags])


def prepare_reading(directory: Path, row_count: int) -> Callable[[], object]:
    path, reader = write_issues(directory, row_count), ExampleReader(file_column=get_file_column("single_label"))
    return lambda: reader.get_training_examples(reader.read_table(path))


def write_nlbse22(path: Path, row_count: int) -> None:
    """Write the competition's columns. Bodies average 1,200 characters, with line breaks, quotes and a long tail."""
    issues = demo_issues(3, 1000)
    line_counts = np.random.default_rng(0).lognormal(2.5, 1.2, len(issues)).astype(int)
    chunk = pd.DataFrame({"issue_url": "https://example.com/1", "issue_label": issues["label"]})
    chunk = chunk.assign(
        issue_title=issues["text"], issue_body=('"' + issues["text"] + '",\r\n').str.repeat(line_counts)
    )
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        file.write(chunk[:0].to_csv())
        file.writelines([chunk.to_csv(header=False)] * (row_count // len(chunk)))


def prepare_issue_type_recipe(directory: Path, row_count: int) -> Callable[[], object]:
    """Run the whole recipe on files in the shape of NLBSE'22, for 50 steps."""
    datasets.config.HF_DATASETS_CACHE = directory / "cache"
    write_nlbse22(directory / "nlbse22" / "train.csv", row_count)
    write_nlbse22(directory / "nlbse22" / "test.csv", row_count // 9)
    sys.argv = [str(RECIPE), "--dataset", "nlbse22", "--max_steps", "50", "--per_device_eval_batch_size", "64"]
    sys.argv += ["--data_dir", str(directory), "--output_dir", str(directory / "out")]
    sys.argv += ["--model_name_or_path", save_tiny_model(directory)]
    return partial(runpy.run_path, str(RECIPE), run_name="__main__")


# Each job with its default number of rows.
JOBS: dict[str, tuple[Job, int]] = {
    "detection": (prepare_detection, 100_000),
    "train": (prepare_training, 1_000_000),
    "report": (prepare_report, 1_000_000),
    "read_csv": (prepare_reading, 1_000_000),
    "update_1000_classes": (prepare_update, 20_000),
    "predict_1000_classes": (prepare_prediction, 50_000),
    "audit_200kb_texts": (partial(prepare_long_text_audit, character_count=200_000), 300),
    "audit_1kb_texts": (partial(prepare_long_text_audit, character_count=1000), 300),
    "recipe_nlbse22": (prepare_issue_type_recipe, 100_000),
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rows", nargs="+", type=int, help="replaces each job's number of rows")
    parser.add_argument("--results", type=Path, default=RESULTS_DIR / "scale.jsonl")
    flags = parser.parse_args(argv)
    for name in flags.jobs:
        job, default_row_count = JOBS[name]
        for row_count in flags.rows or [default_row_count]:
            with tempfile.TemporaryDirectory() as directory:
                metrics = measure_job(job, Path(directory), row_count)
            append_result(flags.results, {"job": name, "rows": row_count, **metrics})
            print(
                f"{name}, {row_count:,} rows: {metrics['cpu_seconds']:.1f} s, {metrics['added_mb']:.0f} MB", flush=True
            )


if __name__ == "__main__":
    main()
