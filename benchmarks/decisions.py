"""Time `apply_decisions` and the reading of label sources as the dataset grows.

python -m benchmarks.decisions
"""

import logging
import time
from collections.abc import Callable
from functools import partial

import datasets
import numpy as np
import pandas as pd
import torch

from hf_robusttrainer import Decisions, add_annotations, apply_decisions
from hf_robusttrainer.annotations.identity import compute_fingerprints
from hf_robusttrainer.annotations.sources import read_source_annotations
from hf_robusttrainer.detection import LabelSet

CLASS_NAMES = ["bug", "feature", "question"]
REPETITION_COUNT = 3


def measure_seconds(function: Callable[[], object], repetition_count: int = REPETITION_COUNT) -> float:
    """Return the minimum CPU time of `function`."""
    durations = []
    for _ in range(repetition_count):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations)


def create_dataset(row_count: int) -> datasets.Dataset:
    """Return a dataset in which every second row has the same text."""
    texts = ["same" if row % 2 else f"text {row}" for row in range(row_count)]
    dataset = datasets.Dataset.from_dict({"text": texts, "label": np.arange(row_count) % len(CLASS_NAMES)})
    return dataset.cast_column("label", datasets.ClassLabel(names=CLASS_NAMES))


def create_decisions(dataset: datasets.Dataset, checked_fraction: float) -> Decisions:
    fingerprints = compute_fingerprints(dataset, ["text"])
    rows = np.random.default_rng(0).choice(len(dataset), int(checked_fraction * len(dataset)), replace=False)
    entries = [
        {"row": row, "fingerprint": f"{fingerprints[row]:016x}", "was": CLASS_NAMES[row % 3], "label": "bug"}
        for row in rows.tolist()
    ]
    return Decisions(CLASS_NAMES, ["text"], entries, ["text"])


def main() -> None:
    datasets.disable_progress_bars()
    logging.disable(logging.WARNING)
    for checked_fraction in (0.01, 0.1, 1.0):
        small, large = (
            measure_seconds(partial(apply_decisions, dataset, create_decisions(dataset, checked_fraction)))
            for dataset in map(create_dataset, (10_000, 100_000))
        )
        print(f"apply_decisions, {checked_fraction:.0%} checked: {small:.2f} s, {large:.2f} s ({large / small:.1f}x)")

    row_count, rng = 1_000_000, np.random.default_rng(0)
    rows = np.arange(row_count).repeat(3)
    sources = (rng.integers(500, size=row_count).repeat(3) + np.arange(len(rows)) % 3) % 500
    frame = pd.DataFrame({"row": rows, "source": sources, "label": rng.integers(3, size=len(rows))})
    dataset, labels = create_dataset(row_count), LabelSet.unverified(torch.zeros(row_count, dtype=torch.long), 3)
    start = time.process_time()
    dataset = add_annotations(dataset, frame)
    print(f"add_annotations, 3,000,000 votes from 500 sources: {time.process_time() - start:.1f} s")
    read_votes = partial(read_source_annotations, dataset, None, CLASS_NAMES, "single_label", labels)
    print(f"Reading them for training: {measure_seconds(read_votes, 1):.1f} s")


if __name__ == "__main__":
    main()
