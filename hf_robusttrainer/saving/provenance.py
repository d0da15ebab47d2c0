"""Which pretrained weights a fine-tuned model started from, and which examples it has been trained on.

The model's config records the base model's name and a random id for each training run. The hashes of a run's examples
are private, so they are stored under that id in the report directory.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from huggingface_hub import metadata_load

from ..data.arrow import iterate_stored_batches
from ..files import EXAMPLES_DIRECTORY, REPORT_FILE, atomic_path, find_private_file
from .directories import iterate_report_directories

CONFIG_KEY = "robusttrainer"
# Stands in `run_ids` for training whose examples were not recorded: that of release 0.2.0.
UNKNOWN_RUN = "unknown"
INPUT_COLUMNS = ("input_ids", "features", "pixel_values")
WORD_SEPARATOR = re.compile(r"\W+")
MAX_HASHED_WORDS = 1000


@dataclass(frozen=True)
class Provenance:
    """What a model's config records under `CONFIG_KEY`.

    Args:
        base_model (`str`, *optional*): The pretrained weights before the first run, if there were any.
        run_ids (`list[str]`): An id for each run that has trained the model, the oldest first.
        loaded_from (`str`): The name or path that the model was loaded from. It is not stored.
    """

    base_model: str | None
    run_ids: list[str]
    loaded_from: str = ""

    def write_to_config(self, config: Any) -> None:
        setattr(config, CONFIG_KEY, {"base_model": self.base_model, "run_ids": self.run_ids})


def _read_card_metadata(path: Path) -> dict[str, Any]:
    try:
        return metadata_load(path) or {}
    except (OSError, ValueError, yaml.YAMLError):
        return {}


def _read_directory_provenance(directory: Path) -> Provenance | None:
    config_path, card_path = directory / "config.json", directory / "README.md"
    if config_path.is_file() and (record := json.loads(config_path.read_bytes()).get(CONFIG_KEY)):
        return Provenance(record["base_model"], record["run_ids"])
    # Formats 1 and 2 are recognized by their report or by their card's tag. Only the card names the base model.
    card = _read_card_metadata(card_path)
    if not find_private_file(directory, REPORT_FILE) and CONFIG_KEY not in (card.get("tags") or []):
        return None
    base_model = card.get("base_model")
    return Provenance(base_model if isinstance(base_model, str) else None, [UNKNOWN_RUN])


def read_provenance(config: Any) -> Provenance:
    """Return the provenance of the model that has `config`. Its `run_ids` are empty if we never trained it."""
    name = str(getattr(config, "name_or_path", None) or "")
    if record := getattr(config, CONFIG_KEY, None):
        return Provenance(record["base_model"], record["run_ids"], name)
    if not name or not Path(name).is_dir():
        return Provenance(name or None, [])
    return _read_directory_provenance(Path(name)) or Provenance(os.path.abspath(name), [])


def create_run_provenance(config: Any) -> Provenance:
    """Return the provenance that the model will have after one more training run."""
    previous = read_provenance(config)
    return replace(previous, run_ids=[*previous.run_ids, uuid.uuid4().hex])


def is_fine_tuned(config: Any) -> bool:
    """Whether `RobustTrainer` has trained the model that has `config`, in this process or before it was saved."""
    return bool(read_provenance(config).run_ids)


def get_base_model_name(config: Any) -> str | None:
    """Return the name or path of the pretrained weights from before any fine-tuning by `RobustTrainer`.

    Args:
        config (`PreTrainedConfig`): The model's config.

    Returns:
        `str` or `None`: `None` if the model was trained from scratch, if the name was not recorded, or if it was a
        directory that has since been deleted or overwritten by a fine-tuned model.

    Example:

    ```python
    if is_fine_tuned(model.config) and (name := get_base_model_name(model.config)):
        encoder = AutoModel.from_pretrained(name)
    ```
    """
    name = read_provenance(config).base_model
    if name and os.path.isabs(name) and (not Path(name).is_dir() or _read_directory_provenance(Path(name))):
        return None
    return name


def _hash_values(values: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(value).digest()[:8] for value in values), "<u8")


def _normalize_text(text: str) -> bytes:
    """Return the first words of `text` without letter case and punctuation, or its symbols if it has no word."""
    pieces = WORD_SEPARATOR.split(text, maxsplit=MAX_HASHED_WORDS + 1)
    words = [word for word in pieces if word][:MAX_HASHED_WORDS]
    return " ".join(words or text.split()).casefold().encode(errors="surrogatepass")


def _hash_texts(texts: Iterable[str | None]) -> np.ndarray:
    return _hash_values(_normalize_text(text or "") for text in texts)


def _iterate_texts(dataset: datasets.Dataset, text_columns: list[str]) -> Iterator[str]:
    for batch in iterate_stored_batches(dataset, text_columns):
        for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            yield " ".join(str(cell) for cell in cells if cell is not None)


def _iterate_inputs(dataset: datasets.Dataset, input_column: str) -> Iterator[bytes]:
    """Yield each example's values in `input_column`, without padding."""
    mask_columns = (
        ["attention_mask"] if input_column == "input_ids" and "attention_mask" in dataset.column_names else []
    )
    columns = dataset.select_columns([input_column, *mask_columns]).with_format("numpy")
    for batch in columns.iter(batch_size=256):
        for index, values in enumerate(batch[input_column]):
            unpadded = values[batch["attention_mask"][index] != 0] if mask_columns else values
            yield np.asarray(unpadded, "<f4").tobytes()


def _get_record_path(report_directory: Path, run_id: str) -> Path:
    return report_directory / EXAMPLES_DIRECTORY / f"{Path(run_id).name}.parquet"


def _find_example_records(model_directory: Path, run_ids: Sequence[str]) -> dict[str, Path]:
    """Return the file of example hashes for each of `run_ids` that has one in the model's report directory."""
    return {
        run_id: _get_record_path(directory, run_id)
        for directory in iterate_report_directories(model_directory)
        for run_id in run_ids
        if os.path.isfile(_get_record_path(directory, run_id))
    }


def copy_example_records(provenance: Provenance, report_directory: Path) -> None:
    """Copy the hashes of earlier runs' examples, from beside the model that was loaded to `report_directory`."""
    for run_id, source in _find_example_records(Path(provenance.loaded_from), provenance.run_ids).items():
        if not (target := _get_record_path(report_directory, run_id)).exists():
            with atomic_path(target) as partial:
                shutil.copyfile(source, partial)


def record_examples(provenance: Provenance, report_directory: Path, dataset: Any, text_columns: list[str]) -> None:
    """Store the hashes of the latest run's examples.

    Args:
        provenance ([`Provenance`]): The provenance of the model being saved.
        report_directory (`Path`): That model's report directory.
        dataset: The latest run's training set. Only a `datasets.Dataset` is recorded.
        text_columns (`list[str]`): The columns whose text the model read, if known.
    """
    target = _get_record_path(report_directory, provenance.run_ids[-1])
    if not isinstance(dataset, datasets.Dataset) or target.exists():
        return
    if text_columns:
        name, hashes = "text", _hash_texts(_iterate_texts(dataset, text_columns))
    elif name := next((column for column in INPUT_COLUMNS if column in dataset.column_names), ""):
        hashes = _hash_values(_iterate_inputs(dataset, name))
    else:
        return
    with atomic_path(target) as partial:
        pq.write_table(pa.table({name: hashes}, metadata={"text_columns": json.dumps(text_columns)}), partial)


def _hash_like_record(record: pa.Table, examples: Any) -> np.ndarray | None:
    """Hash `examples` as the examples in `record` were hashed, or return `None` if they lack those inputs."""
    (name,) = record.column_names
    if not isinstance(examples, datasets.Dataset):
        return _hash_texts(examples) if name == "text" else None
    if name != "text":
        return _hash_values(_iterate_inputs(examples, name)) if name in examples.column_names else None
    text_columns = json.loads(record.schema.metadata[b"text_columns"])
    return _hash_texts(_iterate_texts(examples, text_columns)) if {*text_columns} <= {*examples.column_names} else None


def _read_format_2_record(model_directory: Path) -> pa.Table:
    """Rebuild a record from the fingerprints in a 0.2.0 model's directory and the texts in the report beside it."""
    paths = [
        find_private_file(path, REPORT_FILE) for path in (model_directory, *iterate_report_directories(model_directory))
    ]
    with_text = [path for path in paths if path and "text" in pq.read_schema(path).names]
    if not paths[0] or not with_text:
        raise FileNotFoundError(f"{model_directory} has no report with text.")
    fingerprints = pq.ParquetFile(paths[0]).read(["fingerprint"]).column(0).to_numpy()
    rows = pq.ParquetFile(with_text[0]).read(["fingerprint", "text"]).to_pandas()
    if not np.isin(fingerprints, rows["fingerprint"]).all():
        raise ValueError(f"{with_text[0]} is the report of another model.")
    texts = rows.loc[rows["fingerprint"].isin(fingerprints), "text"].fillna("")
    return pa.table({"text": _hash_texts(texts)}, metadata={"text_columns": '["text"]'})


def find_seen_examples(model_name_or_path: str | os.PathLike[str], examples: Any) -> np.ndarray | None:
    """Find the examples that a saved model, or any model that it was fine-tuned from, was trained on.

    Texts match if they have the same first 1,000 words, whatever their letter case, punctuation and whitespace.

    Args:
        model_name_or_path (`str` or `os.PathLike`): The directory of a model that `RobustTrainer` trained.
        examples: A `datasets.Dataset`, or a sequence of texts in which several columns are joined by whitespace.

    Returns:
        `numpy.ndarray` or `None`: A boolean for each example. `None` if that is unknown: the model is not in a local
        directory or was not trained by `RobustTrainer`, or a run's record is missing from its report directory.

    Example:

    ```python
    is_seen = find_seen_examples("january", ["My card was declined", "How do I top up?"])
    ```
    """
    directory = Path(model_name_or_path)
    if not directory.is_dir() or not (provenance := _read_directory_provenance(directory)):
        return None
    paths = _find_example_records(directory, provenance.run_ids)
    try:
        if provenance.run_ids == [UNKNOWN_RUN]:
            records = [_read_format_2_record(directory)]
        else:
            records = [pq.ParquetFile(paths[run_id]).read() for run_id in provenance.run_ids]
    except (KeyError, OSError, ValueError):
        return None
    is_seen = np.zeros(len(examples), bool)
    for record in records:
        if (hashes := _hash_like_record(record, examples)) is None:
            return None
        is_seen |= np.isin(hashes, record.column(0).to_numpy())
    return is_seen
