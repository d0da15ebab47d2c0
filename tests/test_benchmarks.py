from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import run, tables, tasks
from benchmarks.methods import METHODS
from benchmarks.results import read_results

from .support import create_table_dataset


def planted_split(data_dir, seed):
    train, test = (create_table_dataset(size, 0.2, seed + size).with_format("numpy")[:] for size in (120, 60))
    return tasks.Split(train["features"], train["label"], train["truth"], test["features"], test["truth"])


TOY = tasks.Task(planted_split, "fnn", {"learning_rate": 1e-3, "per_device_train_batch_size": 30}, ("f1",), runs=1)


@pytest.mark.parametrize("name", [name for name in METHODS if name != "verified"])
def test_no_method_reads_the_truth(name):
    split = planted_split("", 0)
    honest = METHODS[name](TOY, split, 0)
    blind = METHODS[name](TOY, replace(split, true_labels=None, test_labels=np.sort(split.test_labels)), 0)
    np.testing.assert_equal(vars(blind), vars(honest))
    scores = run.score_outcome(split, honest)
    assert scores.get("f1", scores.get("flag_f1")) > 0.6


def test_a_stopped_run_is_continued(monkeypatch):
    monkeypatch.setitem(tasks.TASKS, "toy", TOY)
    flags = ["--data_dir", "unused", "--tasks", "toy", "--results", "results.jsonl", "--methods", "shallow"]
    run.main(flags)
    with Path("results.jsonl").open("a") as file:
        file.write('{"task": "toy", "method": "plain", "run": 0, "f')
    run.main([*flags, "plain"])
    assert [result["method"] for result in read_results(Path("results.jsonl"))] == ["shallow", "plain"]


def test_calibration_error_on_a_case_worked_by_hand():
    assert run.compute_calibration_error(np.array([0.0, 0.0, 0.75, 0.75]), np.array([0, 0, 1, 0])) == pytest.approx(
        0.5 / 4
    )


def test_the_docs_tables_are_those_of_the_saved_results():
    manual = "".join(path.read_text("utf-8") for path in tables.PAGES)
    assert all(f"<!-- table: {name} -->" in manual for name in tables.TABLES)
    assert tables.replace_tables(manual) == manual
