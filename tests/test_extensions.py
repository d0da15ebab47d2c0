"""The interfaces through which a user adds a task type or a detector."""

import numpy as np
import pytest
import torch
from datasets import Dataset
from torch import nn

from hf_robusttrainer import LabelReport, RobustTrainer, register_detector, register_task
from hf_robusttrainer.arguments import METHODS
from hf_robusttrainer.detection import LabelPosterior
from hf_robusttrainer.tasks import TASKS
from hf_robusttrainer.tasks.regression.task import RegressionTask

from .support import (
    build_trainer,
    compute_accuracy,
    cpu_only,
    create_arguments,
    create_model,
    create_table_dataset,
    get_flagged_rows,
    get_mislabelled_rows,
    get_weights,
    run_training,
)
from .task_support import TASK_TYPES, build_task_trainer, create_task_dataset


@pytest.fixture(autouse=True)
def restore_registries():
    snapshots = [(registry, dict(registry)) for registry in (TASKS, METHODS)]
    yield
    for registry, snapshot in snapshots:
        registry.clear()
        registry.update(snapshot)


class MarginDetector:
    def fit_predict(self, labels, signals):
        scores, candidates = signals[0].scores.mean(0), signals[0].candidates
        return LabelPosterior.from_scores((3 * (scores[:, 1] - scores[:, 0])).sigmoid(), candidates[:, 1], 1.0, labels)


def test_a_registered_detector_trains_reports_and_resumes():
    register_detector("margin", MarginDetector)
    settings = {"method": "margin", "save_strategy": "steps", "save_steps": 8}
    trainer, resumed = run_training(**settings), build_trainer(**settings, output_dir="again")
    assert (
        get_flagged_rows(trainer) == get_mislabelled_rows(create_table_dataset())
        and compute_accuracy(trainer, create_table_dataset()) > 0.95
    )
    resumed.train(resume_from_checkpoint="out/checkpoint-8")
    assert torch.equal(get_weights(resumed), get_weights(trainer))
    with pytest.raises(ValueError, match="already registered"):
        register_detector("auto", MarginDetector)


class PoissonRegressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(2, 1)

    def forward(self, features, labels):
        logits = self.head(features)
        return {"loss": nn.functional.poisson_nll_loss(logits[:, 0], labels), "logits": logits}


class CountTask(RegressionTask):
    name = "count"

    @classmethod
    def matches(cls, trial):
        return trial.model_type == "PoissonRegressor"

    def compute_losses(self, logits, targets):
        return logits.exp() - targets * logits

    def predict(self, logits):
        return logits.exp()

    def compute_baseline_logits(self, class_prior):
        return class_prior.log()


def test_a_registered_task_trains_with_its_loss_and_reports():
    register_task(CountTask)
    torch.manual_seed(0)
    features = np.random.default_rng(0).uniform(-1, 1, (400, 2)).astype("f")
    rates = np.exp(2 + 1.5 * features[:, 0])
    is_wrong = (np.arange(400) % 5 == 0) & (features[:, 0] < -0.3)
    dataset = Dataset.from_dict({"features": features, "labels": np.where(is_wrong, 25, rates.round())})
    args = create_arguments(learning_rate=0.2, per_device_train_batch_size=50, num_train_epochs=8)
    trainer = RobustTrainer(PoissonRegressor(), args, train_dataset=dataset)
    trainer.train()
    assert isinstance(trainer._method.task, CountTask) and trainer._method.setup.uses_task_loss
    assert trainer.model.head.weight[0, 0].item() == pytest.approx(1.5, abs=0.15)
    report = LabelReport.load(trainer.label_report().save("report"))
    assert is_wrong[report.suspects(int(is_wrong.sum()))["row"]].mean() > 0.9


@pytest.mark.parametrize("task_name", TASK_TYPES)
def test_each_task_decodes_its_labels_and_scores_its_targets(task_name):
    dataset = create_task_dataset(task_name, 40)
    trainer = build_task_trainer(task_name, dataset)
    trainer.audit()
    task, labels = trainer._method.task, trainer._method.labels
    for decoded, expected in zip(task.decode_labels(labels), dataset["labels"], strict=True):
        assert np.ravel(decoded).tolist() == pytest.approx([value for value in np.ravel(expected) if value != -100])
    values = (labels.given if labels.values is None else labels.values).cpu()
    if task_name == "regression":
        assert task.compute_metrics(values + 1, values.numpy())["rmse"] == pytest.approx(1)
    else:
        logits = 2 * (nn.functional.one_hot(values) if values.ndim == 1 else values) - 1
        metrics = task.compute_metrics(logits.numpy(), values.numpy())
        assert metrics.get("macro_f1", metrics.get("f1")) == 1


@cpu_only
def test_the_default_path_compiles_as_one_graph():
    model, graphs = create_model("fnn"), []
    model.compile(fullgraph=True, dynamic=False, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    trainer = run_training(parts={"model": model})
    assert len(graphs) == 1 and get_flagged_rows(trainer) == get_mislabelled_rows(create_table_dataset())
