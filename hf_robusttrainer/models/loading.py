"""Loading a checkpoint's config and tokenizer from a Hub name, a directory or an archive."""

import hashlib
import json
import pickle
import shutil
import tarfile
import zipfile
import zlib
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import cached_assets_path
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer, BertConfig

from ..errors import explain_errors

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
# What the readers raise for a truncated or corrupt file. `torch.load` raises `RuntimeError`.
DAMAGED_FILE_ERRORS = (
    SafetensorError,
    EOFError,
    RuntimeError,
    pickle.UnpicklingError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


def explain_loading_errors(name: str, argument: str) -> AbstractContextManager[None]:
    """Turn a failure to load the model `name` into a one-line error that names the command's `argument`."""
    message = f"Cannot load the model {name}. Check {argument}, and copy or download any damaged file again"
    return explain_errors(message, *DAMAGED_FILE_ERRORS)


def _unpack_checkpoint(archive: Path) -> Path:
    """Unpack `archive` once, into the Hugging Face cache, and return the model's directory."""
    cache_key = hashlib.sha256(f"{archive.resolve()} {archive.stat().st_mtime_ns}".encode()).hexdigest()[:16]
    directory = cached_assets_path("hf_robusttrainer", "checkpoints") / cache_key
    with FileLock(f"{directory}.lock"):
        if not directory.exists():
            options: dict[str, Any] = {} if archive.suffix == ".zip" else {"filter": "data"}
            shutil.unpack_archive(archive, f"{directory}.partial", **options)
            Path(f"{directory}.partial").rename(directory)
    config_paths = list(directory.rglob("config.json"))
    if len(config_paths) != 1:
        raise ValueError(
            f"{archive} holds {len(config_paths)} files named config.json. Unpack it and name the model's directory."
        )
    return config_paths[0].parent


def load_config(name: str) -> Any:
    """Load the config of `name`. Its `name_or_path` is what `from_pretrained` takes for the other files."""
    with explain_loading_errors(name, "--model_name_or_path"):
        location = str(_unpack_checkpoint(Path(name))) if name.endswith(ARCHIVE_SUFFIXES) else name
        config_path = Path(location, "config.json")
        # Checkpoints converted from Google's BERT code, such as seBERT's, may lack `model_type`.
        is_untyped = config_path.is_file() and "model_type" not in json.loads(config_path.read_bytes())
        config = (BertConfig if is_untyped else AutoConfig).from_pretrained(location)
    config.name_or_path = location
    return config


def load_tokenizer(location: str, **options: Any) -> Any:
    """Load a tokenizer. Transformers silently builds one with no vocabulary if that file is missing."""
    tokenizer = AutoTokenizer.from_pretrained(location, **options)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError("its tokenizer has no vocabulary, so tokenizer.json is missing.")
    return tokenizer
