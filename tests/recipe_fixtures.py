import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch

from .support import FILLER, ROOT, WORDS, create_model

COMMON_FLAGS = "--use_cpu --disable_tqdm true --output_dir out"


@pytest.fixture
def run(monkeypatch):
    def run_recipe(name, flags):
        monkeypatch.setattr(sys, "argv", [name, *COMMON_FLAGS.split(), *flags.split()])
        runpy.run_path(str(ROOT / "recipes" / f"{name}.py"), run_name="__main__")
        return json.loads(Path("out/all_results.json").read_text())

    return run_recipe


@pytest.fixture
def sebert_archive(monkeypatch, tmp_path):
    """A small checkpoint laid out as seBERT's authors ship theirs: no model type, and no tokenizer but a vocabulary."""
    monkeypatch.setattr("hf_robusttrainer.models.loading.cached_assets_path", lambda *names: tmp_path)
    directory, model = Path("models/seBERT"), create_model("bert", max_position_embeddings=128)
    directory.mkdir(parents=True)
    body = {name: value for name, value in model.state_dict().items() if name.startswith("bert.")}
    torch.save(body, directory / "pytorch_model.bin")
    names = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "max_position_embeddings")
    (directory / "config.json").write_text(
        json.dumps({name: getattr(model.config, name) for name in (*names, "vocab_size")})
    )
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLER, *(word for group in WORDS for word in group)]
    (directory / "vocab.txt").write_text("\n".join(words))
    return shutil.make_archive("seBERT", "gztar", "models")
