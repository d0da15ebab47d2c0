"""The papers' datasets, read from a directory or downloaded once from their authors' repositories."""

import zipfile
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
from huggingface_hub import cached_assets_path

from ..errors import explain_errors
from ..files import atomic_path

GITHUB_FILES = "https://raw.githubusercontent.com"
DAMAGED_FILE = "{} is damaged or truncated. Delete it, and download it again"


class DataUnavailableError(OSError):
    """A dataset is not on disk and cannot be downloaded."""


@dataclass(frozen=True)
class GitHubDataset:
    """Files under `location` on GitHub, which are stored in the subdirectory `directory`."""

    directory: str
    location: str

    def fetch_file(self, name: str, data_dir: str | None) -> Path:
        url = f"{GITHUB_FILES}/{self.location}/{name}"
        root = Path(data_dir) if data_dir else cached_assets_path("hf_robusttrainer")
        path = root / self.directory / name
        if path.is_file():
            return path
        if data_dir:
            raise DataUnavailableError(f"{path} does not exist. Fetch {url} and save it there, or drop --data_dir.")
        try:
            with urlopen(url, timeout=30) as response:
                content = response.read()
        except (OSError, HTTPException) as error:
            raise DataUnavailableError(
                f"Could not download {url} ({error!r}). Fetch it another way and save it as {path}, "
                f"or as DIR/{self.directory}/{name} and pass --data_dir DIR. `--dataset demo` needs no download."
            ) from error
        with atomic_path(path) as temporary_path:
            temporary_path.write_bytes(content)
        return path


HERZIG = GitHubDataset("herzig", "dksanyal/BugBang/a05e43f1b24618fd0bd72b8697688f5f6265e6c4")
YATISH = GitHubDataset("yatish", "awsm-research/Rnalytica/1931ca6537b00234b80e3d96f6c76c97524841f2/inst/extdata/jira")
YATISH_RELEASES = {
    "activemq": ["5.0.0", "5.1.0", "5.2.0", "5.3.0", "5.8.0"],
    "camel": ["1.4.0", "2.9.0", "2.10.0", "2.11.0"],
    "derby": ["10.2.1.6", "10.3.1.4", "10.5.1.1"],
    "groovy": ["1_5_7", "1_6_BETA_1", "1_6_BETA_2"],
    "hbase": ["0.94.0", "0.95.0", "0.95.2"],
    "hive": ["0.9.0", "0.10.0", "0.12.0"],
    "jruby": ["1.1", "1.4.0", "1.5.0", "1.7.0.preview1"],
    "lucene": ["2.3.0", "2.9.0", "3.0.0", "3.1"],
    "wicket": ["1.3.0-incubating-beta-1", "1.3.0-beta2", "1.5.3"],
}


def _to_binary_labels(is_positive: pd.Series, names: list[str]) -> pd.Categorical:
    return pd.Categorical.from_codes(np.asarray(is_positive, dtype=int), pd.Index(names))


def load_herzig(data_dir: str | None = None) -> pd.DataFrame:
    """Load Herzig, Just and Zeller's issues, which are downloaded once unless `data_dir` is given.

    Args:
        data_dir (`str`, *optional*): A directory with `herzig/datasets.zip`.

    Returns:
        `pandas.DataFrame`: `text`, the tracker's `label` and the authors' `verified_label`.

    Example:

    ```python
    issues = load_herzig()
    ```
    """
    path = HERZIG.fetch_file("datasets.zip", data_dir)
    with explain_errors(DAMAGED_FILE.format(path), zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:
        issues = pd.concat(
            [
                pd.read_csv(archive.open(f"datasets/exp1/bug_{project}.csv"), encoding_errors="replace")
                for project in ("http", "jack", "lucene")
            ],
            ignore_index=True,
        )
    names = ["other", "bug"]
    return pd.DataFrame(
        {
            "text": issues["SUMMARY"].fillna(""),
            "label": _to_binary_labels(issues["TYPE"] == "BUG", names),
            "verified_label": _to_binary_labels(issues["CLASSIFIED"] == "BUG", names),
        }
    )


def _read_yatish_release(path: Path) -> pd.DataFrame:
    with explain_errors(DAMAGED_FILE.format(path)):
        # A truncated last row lacks its labels, which a boolean column rejects.
        return pd.read_csv(path, dtype={"HeuBug": bool, "RealBug": bool})


def load_yatish(data_dir: str | None = None) -> pd.DataFrame:
    """Load Yatish et al.'s source files, which are downloaded once unless `data_dir` is given.

    Args:
        data_dir (`str`, *optional*): A directory with a CSV file for each release under `yatish/`.

    Returns:
        `pandas.DataFrame`: 65 metrics, `project`, the heuristic `label` and the `verified_label`.

    Example:

    ```python
    files = load_yatish()
    ```
    """
    files = pd.concat(
        [
            _read_yatish_release(YATISH.fetch_file(f"{project}-{release}.csv", data_dir)).assign(project=project)
            for project, releases in YATISH_RELEASES.items()
            for release in releases
        ],
        ignore_index=True,
    )
    names = ["clean", "defective"]
    # The two counts would leak the labels.
    return files.drop(columns=["File", "HeuBug", "HeuBugCount", "RealBug", "RealBugCount"]).assign(
        label=_to_binary_labels(files["HeuBug"], names), verified_label=_to_binary_labels(files["RealBug"], names)
    )
