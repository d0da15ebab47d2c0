"""Kill runs at random times, resume them, and compare each with an uninterrupted run.

python -m tests.drill --kills 20 --processes 2
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers import PrinterCallback

from hf_robusttrainer.arguments import METHODS

from .support import build_trainer, create_text_dataset, find_free_port, get_weights

TIMEOUT_SECONDS = 120


def _train_rank(rank, world_size, port, directory, method, has_started):
    if world_size > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        os.environ.update(WORLD_SIZE=str(world_size), LOCAL_WORLD_SIZE=str(world_size))
    torch.set_num_threads(1)
    settings = {"save_strategy": "steps", "save_steps": 2, "save_total_limit": 2, "per_device_train_batch_size": 8}
    trainer = build_trainer("bert", data=create_text_dataset(90), method=method, output_dir=str(directory), **settings)
    trainer.remove_callback(PrinterCallback)
    assert trainer.accelerator.num_processes == world_size
    has_started.set()
    try:
        trainer.train(resume_from_checkpoint=True)
    except ValueError as error:
        if "No valid checkpoint" not in str(error):
            raise
        trainer.train()
    trainer.save_model()
    report = trainer.label_report().to_pandas()
    result = torch.cat([get_weights(trainer), torch.tensor(report[["score", "suggested_label"]].to_numpy()).flatten()])
    torch.save(result, directory / f"result-{rank}.pt")


def run_training(directory, world_size, method, kill_after=TIMEOUT_SECONDS):
    """Train in forked processes, which need no imports. Returns the seconds since their training started."""
    port, context = find_free_port(), multiprocessing.get_context("fork")
    has_started = context.Event()
    processes = [
        context.Process(target=_train_rank, args=(rank, world_size, port, directory, method, has_started))
        for rank in range(world_size)
    ]
    for process in processes:
        process.start()
    has_started.wait(TIMEOUT_SECONDS)
    start_time = time.perf_counter()
    for process in processes:
        process.join(max(0, kill_after + start_time - time.perf_counter()))
    for process in processes:
        process.kill()
    for process in processes:
        process.join()
    return time.perf_counter() - start_time


def has_same_result(directory, reference_directory, world_size):
    expected = torch.load(reference_directory / "result-0.pt")
    with contextlib.suppress(FileNotFoundError):
        return all(torch.equal(torch.load(directory / f"result-{rank}.pt"), expected) for rank in range(world_size))
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--processes", type=int, default=1)
    flags, generator, match_count = parser.parse_args(), random.Random(0), 0
    with tempfile.TemporaryDirectory() as root:
        durations = {method: run_training(Path(root, method), flags.processes, method) for method in METHODS}
        for index in range(flags.kills):
            method, directory = list(durations)[index % len(durations)], Path(root, str(index))
            kill_time = durations[method]
            # A run that ends before it is killed tests nothing, so it is repeated with an earlier kill.
            while not directory.exists() or (directory / "result-0.pt").exists():
                directory, kill_time = directory.with_name(f"{directory.name}+"), kill_time * generator.random()
                run_training(directory, flags.processes, method, kill_after=kill_time)
            remaining = sorted(path.name for path in directory.iterdir())
            run_training(directory, flags.processes, method)
            is_same = has_same_result(directory, Path(root, method), flags.processes)
            match_count += is_same
            print(
                f"{method}, killed after {kill_time:.2f} s, leaving {remaining}: {'same' if is_same else 'DIFFERENT'}"
            )
    print(f"{match_count} of {flags.kills} resumed runs equal the uninterrupted one, on {flags.processes} process(es)")
    sys.exit(match_count != flags.kills)


if __name__ == "__main__":
    main()
