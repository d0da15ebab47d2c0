"""Tiny models and data with planted wrong labels."""

import os
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from datasets import Dataset
from transformers import AutoModelForImageClassification, AutoModelForSequenceClassification, set_seed

from hf_robusttrainer import BiLSTMConfig, FNNConfig, RobustTrainer, RobustTrainingArguments, train_bilstm_tokenizer

ROOT = Path(__file__).parent.parent
WORDS = [["red", "rose", "ruby"], ["blue", "navy", "sky"], ["green", "lime", "moss"]]
FILLER = ["the", "a", "of", "very", "quite", "some"]
# "fp32", "bf16" or "fp16" puts every trainer of the suite on the GPU, in that precision.
GPU = os.environ.get("TEST_GPU")
cpu_only = pytest.mark.skipif(bool(GPU), reason="It expects fp32, exact widths or the random draws of a CPU")
SECRET = "confidential"
ALL_OFF = {"select_clean": False, "refit_head": False, "fast_batches": False, "contrastive_weight": 0}
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
TEXT = {"vocab_size": 80, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 1}
CONFIGS = {
    "bert": (transformers.BertConfig, SMALL | TEXT),
    "roberta": (transformers.RobertaConfig, SMALL | TEXT),
    "distilbert": (transformers.DistilBertConfig, {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 32} | TEXT),
    "modernbert": (transformers.ModernBertConfig, SMALL | TEXT | {"cls_token_id": 2, "sep_token_id": 1}),
    "gpt2": (transformers.GPT2Config, {"n_embd": 16, "n_layer": 1, "n_head": 2} | TEXT),
    "llama": (transformers.LlamaConfig, SMALL | TEXT),
    "vit": (transformers.ViTConfig, SMALL | {"image_size": 4, "patch_size": 2}),
    "bilstm": (BiLSTMConfig, {"vocab_size": 80, "embedding_size": 8, "hidden_size": 8, "dropout": 0.1}),
    "fnn": (FNNConfig, {"num_features": 6, "hidden_sizes": [32], "dropout": 0.1, "initializer_range": 0.2}),
}


def create_noisy_labels(size=96, noise=0.125, seed=0):
    """True classes in shares of 3:2:1, and labels of which `noise` are wrong."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.resize([0, 0, 0, 1, 1, 2], size))
    labels = truth.copy()
    wrong = rng.choice(size, int(noise * size), replace=False)
    labels[wrong] = (truth[wrong] + rng.integers(1, 3, len(wrong))) % 3
    return truth, labels, rng


@cache
def _train_tokenizer(side):
    trained = train_bilstm_tokenizer(
        [" ".join([*FILLER, *(word for words in WORDS for word in words)])], 80, min_rows=1
    )
    trained.padding_side = side
    return trained


def get_tokenizer(side="right"):
    return _train_tokenizer(side)


def create_text_dataset(size=96, noise=0.125, seed=0, **options):
    truth, labels, rng = create_noisy_labels(size, noise, seed)
    rows = [" ".join([*rng.choice(FILLER, rng.integers(8)), *rng.choice(WORDS[true], 3)]) for true in truth]
    return Dataset.from_dict({"text": rows, "label": labels, "truth": truth, **get_tokenizer()(rows, **options)})


def create_templated_dataset(template):
    """Each text put in the place of `{}` in `template`, and tokenised again."""
    data = create_text_dataset().map(lambda row: {"text": template.format(row["text"])})
    return data.map(lambda rows: get_tokenizer()(rows["text"]), batched=True)


def create_secret_dataset():
    return create_templated_dataset("{} " + SECRET)


def find_files_with_secret(directory):
    def content(path):
        return pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else path.read_bytes()

    return [path for path in Path(directory).rglob("*") if path.is_file() and SECRET.encode() in content(path)]


def create_table_dataset(size=96, noise=0.125, seed=0):
    truth, labels, rng = create_noisy_labels(size, noise, seed)
    features = (np.eye(6)[truth] * 5 + rng.normal(scale=0.3, size=(size, 6))).astype(np.float32)
    return Dataset.from_dict({"features": features, "label": labels, "truth": truth})


def create_image_dataset(size=96):
    truth, labels, rng = create_noisy_labels(size)
    pixels = (np.eye(3)[truth][:, :, None, None] + rng.normal(scale=0.1, size=(size, 3, 4, 4))).astype(np.float32)
    return Dataset.from_dict({"pixel_values": pixels, "label": labels, "truth": truth})


def create_dataset(family):
    return {"fnn": create_table_dataset, "vit": create_image_dataset}.get(family, create_text_dataset)()


def get_auto_class(family):
    return AutoModelForImageClassification if family == "vit" else AutoModelForSequenceClassification


def create_model(family, **changes):
    set_seed(0)
    config_class, settings = CONFIGS[family]
    return get_auto_class(family).from_config(config_class(**{"num_labels": 3} | settings | changes))


def create_arguments(arguments_class=RobustTrainingArguments, **changes):
    defaults = {"output_dir": "out", "num_train_epochs": 3, "learning_rate": 1e-2, "per_device_train_batch_size": 16}
    if GPU in ("bf16", "fp16") and not {"bf16", "fp16"} & {*changes}:
        defaults[GPU] = True
    return arguments_class(**defaults | {"use_cpu": not GPU, "disable_tqdm": True, "save_strategy": "no"} | changes)


def build_trainer(family="fnn", trainer_class=RobustTrainer, data=None, parts=None, **settings):
    """A trainer. `parts` are its own arguments, and `settings` its training arguments."""
    defaults = {"train_dataset": create_dataset(family) if data is None else data, "args": create_arguments(**settings)}
    if "model_init" not in (parts or {}):
        defaults["model"] = create_model(family)
    if family not in ("fnn", "vit"):
        defaults["processing_class"] = get_tokenizer()
    return trainer_class(**defaults | (parts or {}))


def run_training(*args, **kwargs):
    trainer = build_trainer(*args, **kwargs)
    trainer.train()
    return trainer


def get_weights(trainer):
    return torch.cat([value.flatten().float().cpu() for value in trainer.model.state_dict().values()])


def get_flagged_rows(trainer):
    return set(np.flatnonzero(trainer.label_report().to_pandas()["flagged"]))


def get_mislabelled_rows(dataset):
    return set(np.flatnonzero(np.array(dataset["label"]) != np.array(dataset["truth"])))


def compute_accuracy(trainer, dataset):
    logits = trainer.predict(dataset).predictions
    return (logits.argmax(1) == np.array(dataset["truth"])).mean()


def run_python(*args, check=True, **environment):
    result = subprocess.run(
        [sys.executable, *map(str, args)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not check or result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def launch_two_processes(*args, **environment):
    launch = [
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--num_processes",
        2,
        "--main_process_port",
        find_free_port(),
    ]
    return run_python(*launch, *args, **environment)
