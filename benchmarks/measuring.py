"""The time and peak memory of one job, measured in a new process."""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import psutil
import torch

# Takes the job's arguments, does its setup and returns the function to time.
Job = Callable[..., Callable[[], object]]
PRELOADED_MODULES = [
    "hf_robusttrainer.trainer",
    "torch._dynamo",
    "transformers.models.bert.modeling_bert",
    "transformers.models.modernbert.modeling_modernbert",
]


def _run_job(job: Job, arguments: tuple[Any, ...]) -> dict[str, float]:
    timed_function = job(*arguments)
    setup_bytes = psutil.Process().memory_info().rss
    start, cpu_start = time.perf_counter(), time.process_time()
    timed_function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    metrics = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    metrics |= {"peak_mb": peak_bytes / 1e6, "added_mb": (peak_bytes - setup_bytes) / 1e6}
    if torch.cuda.is_initialized():
        # A graph's activations count as reserved but not as allocated.
        metrics["gpu_peak_mb"] = torch.cuda.max_memory_reserved() / 1e6
    return metrics


def measure_job(job: Job, *arguments: Any) -> dict[str, float]:
    """Return wall and CPU seconds and peak memory. `added_mb` excludes what the setup left in memory. Linux only."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_run_job, job, arguments).result()
