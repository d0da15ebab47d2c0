"""A tiny encoder and generated files for the tests of the command."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from robusttrainer.__main__ import main

from .support import create_model, create_text_dataset, get_tokenizer

CLASS_NAMES = np.array(["red", "blue", "green"])
TRAINING_FLAGS = "--model_name_or_path encoder --use_cpu --learning_rate 0.01 --save_strategy no --num_train_epochs 3"


def run_command(line):
    """The flags in `line` override `TRAINING_FLAGS`."""
    command, rows, *flags = shlex.split(line)
    main([command, rows, *(TRAINING_FLAGS.split() if command in ("audit", "train") else []), *flags])


def save_encoder(text_tokenizer=None):
    text_tokenizer = text_tokenizer or get_tokenizer()
    torch.manual_seed(0)
    create_model("bert", vocab_size=len(text_tokenizer), initializer_range=0.2).bert.save_pretrained("encoder")
    text_tokenizer.save_pretrained("encoder")


def generate_texts(count, word_count, seed=0):
    letters = np.random.default_rng(seed).choice(list("abcdefghijklmnop"), (count, word_count, 6))
    return [" ".join(map("".join, text)) for text in letters]


def generate_rows(count=240, seed=0, noise=0.125):
    """Return `id`, `text`, a noisy `label` and the `truth`. Random words make every text distinct."""
    dataset = create_text_dataset(count, noise=noise, seed=seed)
    suffixes = generate_texts(count, 2, seed)
    return pd.DataFrame(
        {
            "id": [f"{seed}-{number}" for number in range(count)],
            "text": [f"{text} {suffix}" for text, suffix in zip(dataset["text"], suffixes, strict=True)],
            "label": CLASS_NAMES[dataset["label"][:]],
            "truth": CLASS_NAMES[dataset["truth"][:]],
        }
    )


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))
