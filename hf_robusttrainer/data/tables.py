"""Reading a table from delimited text, Excel, JSON, Parquet or a Hub dataset."""

from collections.abc import Collection
from pathlib import Path

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from datasets.exceptions import DatasetsError

from ..errors import explain_errors
from .column_names import normalize_column_name
from .delimited import read_delimited
from .records import read_json
from .text_files import COMPRESSIONS, read_text, validate_file_size
from .workbooks import read_workbook

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
BINARY_SUFFIXES = (*WORKBOOK_SUFFIXES, *UNSUPPORTED_SUFFIXES, ".parquet")
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".7z", ".zst")
FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", *JSON_SUFFIXES, *BINARY_SUFFIXES, *ARCHIVE_SUFFIXES, *COMPRESSIONS)


def _read_hub_dataset(name: str, split: str) -> pd.DataFrame:
    with explain_errors(f"{name} is no file, and its split {split!r} cannot be loaded as a dataset", DatasetsError):
        dataset = datasets.load_dataset(name, split=split)
    table = dataset.to_pandas()
    for column, feature in dataset.features.items():
        if isinstance(feature, datasets.ClassLabel):
            table[column] = table[column].map(dict(enumerate(feature.names)))
        elif isinstance(getattr(feature, "feature", None), datasets.ClassLabel):
            table[column] = [ids if ids is None else feature.feature.int2str(ids) for ids in table[column]]
    return table


def get_format_suffixes(path: Path) -> tuple[str, str]:
    """Return the suffix of the file's format, and that of its compression or an empty string."""
    suffix = path.suffix.lower()
    return (Path(path.stem).suffix.lower(), suffix) if suffix in COMPRESSIONS else (suffix, "")


def _read_file(path: Path, known_names: Collection[str], encoding: str | None) -> pd.DataFrame:
    suffix, compression = get_format_suffixes(path)
    validate_file_size(path.stat().st_size, path)
    if suffix in ARCHIVE_SUFFIXES or (compression and suffix in BINARY_SUFFIXES):
        raise ValueError(f"{path} is an archive. Unpack it, and name the table's file.")
    if suffix in UNSUPPORTED_SUFFIXES:
        raise ValueError(f"{path}: the format {suffix} is not supported. Save the file as .xlsx or CSV.")
    if suffix == ".parquet":
        with explain_errors(f"Cannot read {path} as Parquet. If it is truncated, download it again", pa.ArrowException):
            return pq.read_table(path).to_pandas(integer_object_nulls=True).reset_index(drop=True)
    if suffix in WORKBOOK_SUFFIXES:
        return read_workbook(path, known_names)
    parse_text = read_json if suffix in JSON_SUFFIXES else read_delimited
    return parse_text(read_text(path, encoding).text, known_names, path)


def read_table(
    source: str, known_names: Collection[str], split: str = "train", encoding: str | None = None
) -> pd.DataFrame:
    """Read the rows of a file or a Hub dataset.

    Args:
        source (`str`): A file, or the name of a Hub dataset.
        known_names (`Collection[str]`): Column names, in any letter case. The header is the row with the most of them.
        split (`str`): The split of a Hub dataset.
        encoding (`str`, *optional*): The encoding of a text file that is not Unicode.

    Returns:
        `pandas.DataFrame`: The rows. The index counts the file's data rows from 0, blank ones included.

    Example:

    ```python
    table = read_table("issues.csv", ["text", "label"])
    ```
    """
    path = Path(source)
    if path.is_file():
        table = _read_file(path, set(map(normalize_column_name, known_names)), encoding)
    elif path.suffix.lower() in FILE_SUFFIXES:
        raise FileNotFoundError(f"{path} does not exist.")
    else:
        table = _read_hub_dataset(source, split)
    if table.empty:
        raise ValueError(f"{source} has no rows under a header.")
    return table
