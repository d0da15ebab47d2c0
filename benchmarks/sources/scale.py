"""Time and memory of the label model and of crowd-kit's Dawid-Skene on a generated crowd."""

import argparse
import resource
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import psutil
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hf_robusttrainer.detection import UNLABELLED, DetectorOutputs, LabelSet
from hf_robusttrainer.detection.label_model import compute_posterior
from hf_robusttrainer.detection.sources import SourceAnnotations

from ..results import RESULTS_DIR, append_result
from .rivals import fit_dawid_skene

SOURCE_COUNT, VOTES_PER_ROW, NUM_CLASSES, EMBEDDING_SIZE = 500, 3, 5, 256
MAX_ERROR_RATE = 0.5


def prepare_aggregation(method: str, row_count: int) -> tuple[Tensor, Callable[[], Tensor]]:
    """Return the true classes, and a function that aggregates the votes."""
    torch.manual_seed(0)
    truth = torch.randint(NUM_CLASSES, (row_count,))
    indices = torch.arange(row_count).repeat_interleave(VOTES_PER_ROW)
    steps = torch.randint(1, SOURCE_COUNT // VOTES_PER_ROW, (row_count, VOTES_PER_ROW))
    source_ids = (torch.randint(SOURCE_COUNT, (row_count, 1)) + steps.cumsum(1)).flatten() % SOURCE_COUNT
    is_wrong = torch.rand(len(indices)) < (MAX_ERROR_RATE * torch.rand(SOURCE_COUNT))[source_ids]
    votes = (truth[indices] + is_wrong * torch.randint(1, NUM_CLASSES, indices.shape)) % NUM_CLASSES
    if method == "dawid_skene":
        return truth, lambda: torch.tensor(fit_dawid_skene(indices.numpy(), source_ids.numpy(), votes.numpy()))
    embedding = torch.randint(-10, 11, (row_count, EMBEDDING_SIZE), dtype=torch.int8)
    embedding[:, :NUM_CLASSES] += 8 * one_hot(truth)
    outputs = DetectorOutputs(
        error_probability=torch.zeros(row_count),
        alternative=torch.zeros_like(truth),
        alternative_fraction=torch.ones(row_count),
        candidates=torch.arange(NUM_CLASSES).expand(row_count, -1),
        out_of_fold=torch.full((NUM_CLASSES,), 1 / NUM_CLASSES).log().expand(row_count, -1),
        embedding=embedding,
    )
    sources = SourceAnnotations(tuple(map(str, range(SOURCE_COUNT))), indices, source_ids, votes)
    labels = replace(LabelSet.unverified(torch.full_like(truth, UNLABELLED), NUM_CLASSES), sources=sources)
    return truth, lambda: compute_posterior(outputs, labels).target


def main() -> None:
    """Measure one method. Peak memory is that of the process, so each method needs its own."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("method", choices=["ours", "dawid_skene"])
    parser.add_argument("--results", type=Path, default=RESULTS_DIR / "sources_scale.jsonl")
    flags = parser.parse_args()
    truth, aggregate = prepare_aggregation(flags.method, flags.rows)
    start_bytes, start_time = psutil.Process().memory_info().rss, time.process_time()
    accuracy = float((aggregate() == truth).float().mean())
    cpu_seconds, peak_bytes = (
        time.process_time() - start_time,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    )
    result = {"method": flags.method, "rows": flags.rows, "accuracy": accuracy, "cpu_seconds": cpu_seconds}
    append_result(flags.results, result | {"added_mb": (peak_bytes - start_bytes) / 1e6})


if __name__ == "__main__":
    main()
