from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.paper import __main__ as command
from benchmarks.paper import protocol
from benchmarks.paper.significance import Comparison, compare_samples, compute_cliffs_delta
from benchmarks.results import read_results
from benchmarks.tasks import Split, Task

from .support import create_table_dataset


def two_classes(data_dir, seed):
    train, test = (create_table_dataset(size, 0, seed + size).with_format("numpy")[:] for size in (120, 40))
    truth = train["truth"].clip(max=1)
    labels = np.where(np.arange(len(truth)) % 8, truth, 1 - truth)
    return Split(train["features"], labels, truth, test["features"], test["truth"].clip(max=1))


SETTINGS = {"learning_rate": 1e-3, "per_device_train_batch_size": 40, "num_train_epochs": 2}
TOY = Task(two_classes, "fnn", SETTINGS, ("mcc",), runs=2)


def test_cliffs_delta_and_its_bands():
    assert compute_cliffs_delta([1, 2, 3], [2, 2, 0]) == pytest.approx((5 - 2) / 9)
    assert [Comparison(delta, 1).band for delta in (0.146, 0.147, -0.33, 0.473, 0.474)] == list("NSMML")


def test_wilcoxon_is_paired_and_corrected_for_the_number_of_rivals():
    ours = pd.Series(np.arange(10.0))
    found = compare_samples(ours, pd.DataFrame({"just_below": ours - np.linspace(0.01, 0.1, 10), "same": ours}))
    # Ten wins of ten have a two-sided chance of 2 in 1,024, although the two sets of scores overlap almost wholly.
    assert found["just_below"].p_value == pytest.approx(2 * 2 / 1024)
    assert (str(found["just_below"]), str(found["same"])) == (r"+0.10 (N)\*\*", "+0.00 (N)")


def test_the_full_protocol_is_the_papers():
    for task, runs in zip(protocol.FULL.tasks.values(), (100, 90), strict=True):
        assert (task.runs, task.settings["num_train_epochs"], task.settings["learning_rate"]) == (runs, 200, 1e-3)
    assert protocol.FULL.results != protocol.SHORT.results


def test_each_experiment_is_one_command(monkeypatch, capsys):
    toy = protocol.Protocol(dict.fromkeys(protocol.FULL.tasks, TOY), Path("results"), Path("results"))
    monkeypatch.setattr(command, "FULL", toy)
    printed = {}
    for name in command.NAMES:
        command.main([name, "--data_dir", "unused", "--full"])
        printed[name] = capsys.readouterr().out
    assert all(f"| {name} |" in printed["effectiveness"] for name in protocol.COMPARED.values())
    assert "mcc=" not in printed["statistics"] and "| Defects | SMOTE |" in printed["statistics"]
    assert "| noR |" in printed["ablations"] and "| noR |" in printed["features"]
    assert [line.split()[1] for line in printed["first_fold"].split("\n")[2:5]] == ["SCE", "paper", "auto"]
    assert all(0 < 2 * run["epoch_seconds"] < run["seconds"] for run in read_results(Path("results/times.jsonl")))
    assert {path.stem for path in Path("results").glob("*.png")} == {"defects", "ablations", "features"}
