"""The issues of the NLBSE tool competitions. Each loader gives the training rows and the test rows."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from datasets import ClassLabel, Dataset, Features, Value
from datasets.exceptions import DatasetGenerationError
from huggingface_hub import cached_assets_path

from .column_names import require_column
from .label_lists import parse_single_labels
from .public import DataUnavailableError, GitHubDataset
from .tables import read_table
from .text_columns import TextColumns

NLBSE24 = GitHubDataset(
    "nlbse24", "nlbse2024/issue-report-classification/2927bc67eb42db8affd16eaf3e5a6d74f3063961/data"
)
NLBSE24_CLASSES = ["bug", "feature", "question"]
NLBSE22_CLASSES = ["bug", "enhancement", "question"]
NLBSE22_FILES = "https://tickettagger.blob.core.windows.net/datasets"
CHUNK_ROWS = 5000
# Far more than 128 tokens. Some bodies are logs of a megabyte, and tokenizers process a whole text before truncating.
MAX_CHARACTERS = 4096


def load_nlbse24(data_dir: str | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Load the issues of NLBSE'24, which are downloaded once unless `data_dir` is given.

    Args:
        data_dir (`str`, *optional*): A directory with `nlbse24/issues_train.csv` and `nlbse24/issues_test.csv`.

    Returns:
        `tuple[pandas.DataFrame, pandas.DataFrame]`: The training and test rows, with `text`, `label` and `repository`.

    Example:

    ```python
    train, test = load_nlbse24()
    ```
    """

    def read_split(split: str) -> pd.DataFrame:
        table = read_table(str(NLBSE24.fetch_file(f"issues_{split}.csv", data_dir)), ["title", "body", "label"])
        rows = TextColumns(["title", "body"]).get_texts(table)
        labels = parse_single_labels(table[require_column(table, "--train_file", "label")], NLBSE24_CLASSES)
        rows = rows.assign(label=labels, repository=table["repo"])
        return rows[rows["text"] != ""].dropna(subset="label")

    return read_split("train"), read_split("test")


def _find_nlbse22_file(split: str, data_dir: str | None) -> Path:
    directory = Path(data_dir or cached_assets_path("hf_robusttrainer"), "nlbse22")
    name = f"github-labels-top3-803k-{split}"
    paths = sorted(path for suffix in ("csv", "csv.gz", "tar.gz") for path in directory.glob(f"*{split}.{suffix}"))
    if not paths:
        raise DataUnavailableError(
            f"{directory} has no {name}.csv. Fetch {NLBSE22_FILES}/{name}.tar.gz and save it there, packed or not."
        )
    return paths[0]


def _generate_nlbse22_rows(paths: dict[str, str], cache_key: str) -> Iterator[dict[str, object]]:
    """`cache_key` is unused here: it invalidates the cache of `datasets` when a file changes."""
    columns = TextColumns(["issue_title", "issue_body"])
    for split, path in paths.items():
        with pd.read_csv(path, dtype=str, na_filter=False, chunksize=CHUNK_ROWS, encoding_errors="replace") as chunks:
            for chunk in chunks:
                names = chunk[require_column(chunk, "--train_file and --label_column", "issue_label")]
                labels = parse_single_labels(names, NLBSE22_CLASSES).cat.codes
                if (labels < 0).any():
                    row = labels.idxmin()
                    raise ValueError(
                        f"{path}: row {row + 1} has the label {names[row]!r}, not one of {NLBSE22_CLASSES}."
                    )
                for text, label in zip(columns.get_texts(chunk)["text"], labels, strict=True):
                    yield {"text": text[:MAX_CHARACTERS], "label": label, "is_test": split == "test"}


def load_nlbse22(data_dir: str | None = None) -> tuple[pd.DataFrame, pd.DataFrame, Dataset]:
    """Load the issues of NLBSE'22, whose texts stay on disk.

    Args:
        data_dir (`str`, *optional*): A directory with the competition's two files under `nlbse22/`.

    Returns:
        `tuple`: The training and test rows with only their `label`, and the `Dataset` of texts that they index.

    Example:

    ```python
    train, test, texts = load_nlbse22("data")
    ```
    """
    paths = {split: _find_nlbse22_file(split, data_dir).resolve() for split in ("train", "test")}
    cache_key = str([(path.stat().st_mtime_ns, path.stat().st_size) for path in paths.values()])
    features = Features(text=Value("string"), label=ClassLabel(names=NLBSE22_CLASSES), is_test=Value("bool"))
    arguments = {"paths": {split: str(path) for split, path in paths.items()}, "cache_key": cache_key}
    try:
        issues = Dataset.from_generator(_generate_nlbse22_rows, features, gen_kwargs=arguments)
    except DatasetGenerationError as error:
        raise ValueError(f"The NLBSE'22 files could not be read. {error.__cause__}") from error
    labels = issues.remove_columns("text").to_pandas()
    rows = pd.DataFrame({"label": pd.Categorical.from_codes(labels["label"], pd.Index(NLBSE22_CLASSES))})
    return rows[~labels["is_test"]], rows[labels["is_test"]], issues.select_columns("text")
