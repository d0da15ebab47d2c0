"""The datasets with several label sources."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from hf_robusttrainer.detection import UNLABELLED

from ..tasks import Split

MAX_TRAINING_SIZE = 4000


@dataclass(frozen=True)
class SourceDataset:
    """
    Args:
        file_name (`str`): In `DATA_DIR/sources`, without its extension.
        label_column (`str`, *optional*): The dataset's own label. If omitted, all columns are label sources.
        model_column (`str`, *optional*): With `label_column`, the language model's answers.
        source_prefix (`str`): Without `label_column`, the prefix of the columns to use.
    """

    file_name: str
    label_column: str | None = None
    model_column: str | None = None
    source_prefix: str = ""


DATASETS = {
    "herzig": SourceDataset("herzig_second_opinion", "noisy_label", "model_label"),
    "trec": SourceDataset("trec_second_opinion", "noisy_label", "model_label"),
    "ag_news": SourceDataset("ag_news_sources", "human_1", "llm_gpt4"),
    "trec_rules": SourceDataset("trec_rules"),
    "ag_news_crowd": SourceDataset("ag_news_sources", source_prefix="human"),
    "ag_news_all": SourceDataset("ag_news_sources"),
    "banking77": SourceDataset("banking77_llm"),
    "dynasent": SourceDataset("dynasent_votes"),
}


def load_dataset(dataset: SourceDataset, data_dir: str, seed: int) -> tuple[Split, pd.DataFrame]:
    """Return the split, and a frame of the training rows with a column of class ids for each source."""
    table = pd.read_csv(Path(data_dir, "sources", f"{dataset.file_name}.csv"), keep_default_na=False)
    if "worker" in table:
        votes = table.drop_duplicates(["id", "worker"]).pivot(index="id", columns="worker", values="label")
        table = table.drop_duplicates("id").set_index("id")[["text", "true_label", "split"]].join(votes)
    classes = pd.Index(sorted(table["true_label"].unique()))
    train, test = table[table["split"] == "train"], table[table["split"] != "train"]
    train = train.sample(min(len(train), MAX_TRAINING_SIZE), random_state=seed)
    names = [
        name for name in table.columns.drop(["text", "true_label", "split"]) if name.startswith(dataset.source_prefix)
    ]
    votes = pd.DataFrame({name: classes.get_indexer(train[name]) for name in names}).replace(-1, UNLABELLED)
    labels = np.full(len(train), UNLABELLED) if dataset.label_column is None else votes[dataset.label_column].to_numpy()
    split = Split(
        train["text"].to_numpy(),
        labels,
        classes.get_indexer(train["true_label"]),
        test["text"].to_numpy(),
        classes.get_indexer(test["true_label"]),
    )
    return split, votes.loc[:, (votes >= 0).any()]
