import logging
import os

# Set before Hugging Face libraries are imported. No test needs the network, and tiny models are fastest on one thread.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", TOKENIZERS_PARALLELISM="false", OMP_NUM_THREADS="1")
# The Hub client overflows on the very large timeouts that some environments set.
os.environ.update(HF_HUB_ETAG_TIMEOUT="60", HF_HUB_DOWNLOAD_TIMEOUT="60")
if os.environ.get("TEST_GPU"):
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
else:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

import datasets
import pytest
import torch

from hf_robusttrainer.saving import state_file

from .recipe_fixtures import run, sebert_archive  # noqa: F401

datasets.disable_progress_bars()


@pytest.fixture(autouse=True)
def use_temporary_directories(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path_factory.getbasetemp() / f"home-{tmp_path.name}"))


@pytest.fixture(autouse=True)
def use_fast_key_derivation(monkeypatch):
    monkeypatch.setattr(state_file, "SCRYPT_COST", 2**8)


@pytest.fixture(autouse=True)
def use_deterministic_algorithms():
    """Make GPU runs repeatable, as `full_determinism` does."""
    torch.use_deterministic_algorithms(torch.cuda.is_available())


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    return caplog
