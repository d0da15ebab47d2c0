import numpy as np
import pytest
import torch
from datasets import Dataset
from transformers import Trainer

from hf_robusttrainer import LabelReport
from hf_robusttrainer.training.batching import streams
from hf_robusttrainer.training.methods import top_rows

from .support import (
    GPU,
    build_trainer,
    compute_accuracy,
    create_model,
    create_table_dataset,
    create_text_dataset,
    get_mislabelled_rows,
    get_weights,
    run_training,
)
from .task_support import build_task_trainer, create_task_dataset


@pytest.fixture(autouse=True)
def few_first_rows(monkeypatch):
    monkeypatch.setattr(streams, "FIRST_ROWS", 192)
    monkeypatch.setattr(top_rows, "MAX_ROWS", 40)


def test_the_report_has_the_first_rows_and_the_worst_of_the_rest():
    data = create_text_dataset(960)
    # From the default initialization, so short a run can miss the smallest class.
    parts = {"model": create_model("bert", initializer_range=0.2)}
    trainer = run_training("bert", data=data.to_iterable_dataset(), parts=parts, max_steps=60)
    assert compute_accuracy(trainer, data) > (0.8 if GPU else 0.95)
    trainer.save_model("saved")
    report = LabelReport.load(trainer.label_report().save("report"))
    rows = report.to_pandas()
    assert len(rows) == 192 + 40 and "of 960" in report.headline()
    assert rows["label"].tolist() == data.select(rows["position"])["label"][:]
    assert rows["text"].tolist() == data.select(rows["position"])["text"][:]
    assert (
        rows["position"][192:].isin(get_mislabelled_rows(data)).mean()
        > 0.9
        < rows["position"][rows["flagged"]].isin(get_mislabelled_rows(data)).mean()
    )


def test_a_stream_that_comes_by_many_times_is_not_memorised():
    data = create_table_dataset(384, noise=0.3)
    data = Dataset.from_dict(
        data[:] | {"features": np.array(data["features"]) + np.random.default_rng(0).normal(size=(384, 6)) * 0.3}
    )
    settings = {"max_steps": 600, "learning_rate": 0.05, "per_device_train_batch_size": 192}
    stream = Rows(data)
    assert (
        compute_accuracy(run_training(data=stream, **settings), data)
        > 0.95
        > compute_accuracy(run_training("fnn", Trainer, stream, **settings), data)
    )


class Rows(torch.utils.data.IterableDataset):
    def __init__(self, data):
        self.rows = [{"features": torch.tensor(row["features"]), "label": row["label"]} for row in data]

    def __iter__(self):
        return iter(self.rows)


def test_a_resumed_stream_ends_as_an_unbroken_one():
    settings = {"data": Rows(create_table_dataset(480)), "max_steps": 30, "save_strategy": "steps", "save_steps": 20}
    unbroken, resumed = run_training(**settings), build_trainer(**settings, output_dir="again")
    resumed.train(resume_from_checkpoint="out/checkpoint-20")
    assert resumed.label_report().to_pandas()["position"].equals(unbroken.label_report().to_pandas()["position"])
    assert torch.allclose(get_weights(resumed), get_weights(unbroken), atol=1e-6)


def test_a_sorted_stream_keeps_its_head(warnings):
    data = sorted(create_table_dataset(480, noise=0), key=lambda row: -row["label"])
    run_training(data=Rows(data), max_steps=30)
    assert "first rows have other classes" in warnings.text


def test_other_labels_are_refused():
    with pytest.raises(ValueError, match="one class for each row"):
        build_task_trainer("regression", create_task_dataset("regression").to_iterable_dataset(), max_steps=2).train()
