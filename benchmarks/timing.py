"""The time of building a trainer and calling `train()`, for `RobustTrainer` and `Trainer` in alternating runs."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from datasets import Dataset
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PrinterCallback,
    Trainer,
    set_seed,
)

from hf_robusttrainer import RobustTrainer, RobustTrainingArguments
from hf_robusttrainer.backbones import FNN_SETTINGS, table_model
from hf_robusttrainer.data.public import load_yatish

from .measuring import measure_job
from .results import RESULTS_DIR, append_result
from .tasks import BERT_TINY

# `rival` is `Trainer` with length grouping, and `compiled` is `Trainer` with `torch.compile`.
TRAINER_CLASSES = {"rival": Trainer, "auto": RobustTrainer, "compiled": Trainer}
# No text needs more characters than this for each of its tokens, and tokenizing the rest would only delay the run.
MAX_CHARACTERS_PER_TOKEN = 12


@dataclass(frozen=True)
class TrainerInputs:
    model: Any
    tokenizer: Any
    dataset: Dataset


def build_text_inputs(flags: argparse.Namespace, texts: pd.Series, labels: pd.Series, max_length: int) -> TrainerInputs:
    class_ids, class_names = pd.factorize(labels)
    tokenizer = AutoTokenizer.from_pretrained(flags.encoder)
    prefixes = texts.str[: MAX_CHARACTERS_PER_TOKEN * max_length].tolist()
    tokens = tokenizer(prefixes, truncation=True, max_length=max_length)
    config = AutoConfig.from_pretrained(flags.encoder, num_labels=len(class_names))
    if flags.random_weights:
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            model = AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    else:
        model = AutoModelForSequenceClassification.from_pretrained(flags.encoder, config=config, dtype=torch.float32)
    return TrainerInputs(model, tokenizer, Dataset.from_dict({**tokens, "label": class_ids}))


def build_title_inputs(flags: argparse.Namespace, row_count: int) -> TrainerInputs:
    issues = pd.read_csv(flags.data_dir / "text" / "tidev_titles.csv").dropna(subset="text")
    issues = issues.sample(row_count, random_state=0)
    return build_text_inputs(flags, issues["text"], issues["noisy_label"], 128)


def build_body_inputs(flags: argparse.Namespace, row_count: int, max_length: int) -> TrainerInputs:
    issues = pd.concat(pd.read_csv(flags.data_dir / "nlbse24" / f"issues_{split}.csv") for split in ("train", "test"))
    issues = issues.sample(row_count, random_state=0, ignore_index=True)
    return build_text_inputs(flags, issues["title"] + " " + issues["body"].fillna(""), issues["label"], max_length)


def build_table_inputs(flags: argparse.Namespace, row_count: int) -> TrainerInputs:
    files = load_yatish(flags.data_dir).sample(row_count, random_state=0)
    features = files.select_dtypes("number").to_numpy(np.float32)
    dataset = Dataset.from_dict({"features": features, "label": files["label"].cat.codes.to_numpy(np.int64)})
    return TrainerInputs(table_model(features, ["clean", "defective"]), None, dataset)


@dataclass(frozen=True)
class Workload:
    build_inputs: Callable[[argparse.Namespace, int], TrainerInputs]
    row_count: int
    settings: dict[str, Any]


THREE_EPOCHS = {"per_device_train_batch_size": 32, "num_train_epochs": 3}
ONE_EPOCH = THREE_EPOCHS | {"num_train_epochs": 1}
CPU_WORKLOADS = {
    "titles": Workload(build_title_inputs, 2000, THREE_EPOCHS),
    "one_epoch": Workload(build_title_inputs, 6000, ONE_EPOCH),
    "table": Workload(build_table_inputs, 10_000, FNN_SETTINGS),
}
GPU_WORKLOADS = {
    "gpu_titles": Workload(build_title_inputs, 6000, THREE_EPOCHS | {"bf16": True}),
    "gpu_bodies": Workload(
        partial(build_body_inputs, max_length=512),
        1500,
        THREE_EPOCHS | {"bf16": True, "per_device_train_batch_size": 16},
    ),
}
WORKLOADS = CPU_WORKLOADS | GPU_WORKLOADS


def prepare_training(flags: argparse.Namespace, workload_name: str, trainer_name: str) -> Callable[[], None]:
    set_seed(0)
    workload = WORKLOADS[workload_name]
    inputs = workload.build_inputs(flags, flags.row_count or workload.row_count)
    settings: dict[str, Any] = workload.settings | {"use_cpu": workload_name in CPU_WORKLOADS}
    if trainer_name == "compiled":
        settings["torch_compile"] = True
    elif trainer_name == "rival" and inputs.tokenizer is not None:
        settings["train_sampling_strategy"] = "group_by_length"

    def train() -> None:
        with tempfile.TemporaryDirectory() as output_directory:
            args = RobustTrainingArguments(output_directory, save_strategy="no", disable_tqdm=True, **settings)
            trainer = TRAINER_CLASSES[trainer_name](
                model=inputs.model, args=args, train_dataset=inputs.dataset, processing_class=inputs.tokenizer
            )
            trainer.remove_callback(PrinterCallback)
            trainer.train()

    return train


def parse_flags(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(CPU_WORKLOADS))
    parser.add_argument("--trainers", nargs="+", choices=TRAINER_CLASSES, default=["rival", "auto"])
    parser.add_argument("--encoder", default=BERT_TINY)
    parser.add_argument("--random_weights", action="store_true", help="build the encoder from its configuration")
    parser.add_argument("--row_count", type=int, help="replaces the workload's number of rows")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--results", type=Path, default=RESULTS_DIR / "timing.jsonl")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    flags = parse_flags(argv)
    for workload_name in flags.workloads:
        is_gpu = workload_name in GPU_WORKLOADS
        key = {
            "workload": workload_name,
            "encoder": "" if workload_name == "table" else Path(flags.encoder).name,
            "row_count": flags.row_count or WORKLOADS[workload_name].row_count,
            "device": torch.cuda.get_device_name() if is_gpu else "CPU",
        }
        for repeat in range(flags.repeats):
            for trainer_name in reversed(flags.trainers) if repeat % 2 else flags.trainers:
                metrics = measure_job(prepare_training, flags, workload_name, trainer_name)
                append_result(flags.results, key | {"trainer": trainer_name, "repeat": repeat} | metrics)
                seconds = metrics["seconds" if is_gpu else "cpu_seconds"]
                print(f"{workload_name} {key['encoder']} {trainer_name}: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
