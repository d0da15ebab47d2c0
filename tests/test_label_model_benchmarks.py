"""The label model's benchmarks keep their budget of checks and resume from saved results."""

import numpy as np

from benchmarks import experiments, review
from benchmarks.results import read_results
from benchmarks.tasks import Split


def build_split(data_dir, seed):
    truth = np.arange(180) % 2
    features = (np.random.default_rng(seed).normal(size=(180, 4)) + 3 * truth[:, None]).astype("f")
    labels = np.where(np.arange(180) % 5 == 0, 1 - truth, truth)
    return Split(features[:150], labels[:150], truth[:150], features[150:], truth[150:])


def test_review_benchmark_checks_no_more_than_its_budget_and_skips_saved_steps(monkeypatch, tmp_path):
    calls, create_fit = [], review.Fit

    def record_fit(task, split, *args, **kwargs):
        calls.append((split, kwargs))
        return create_fit(task, split, *args, **kwargs)

    monkeypatch.setattr(review, "Fit", record_fit)
    monkeypatch.setitem(review.SPLIT_BUILDERS, "toy", build_split)
    monkeypatch.setitem(experiments.ENCODER_SETTINGS, "num_train_epochs", 1)
    flags = ["--data_dir", "unused", "--backbone", "fnn", "--tasks", "toy", "--runs", "0", "--steps", "ours_100"]
    for _ in range(2):
        review.main([*flags, "--results", str(tmp_path / "results.jsonl")])
    (split, _), (_, arguments) = calls
    columns = arguments["columns"]
    assert columns["label_verified"].sum() == 100 and len(read_results(tmp_path / "results.jsonl")) == 1
    assert (columns["label"] == np.where(columns["label_verified"], split.true_labels, split.labels)).all()
