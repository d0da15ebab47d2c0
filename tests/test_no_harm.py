"""The default against the inputs that fool probes, and against what the user has chosen."""

import logging

import numpy as np
import pytest
import torch
from datasets import Dataset, concatenate_datasets
from sklearn.metrics import f1_score
from torch.nn.functional import cross_entropy
from transformers import Trainer, default_data_collator

from hf_robusttrainer import FNNForTabularClassification, RobustTrainer
from hf_robusttrainer.detection import DetectorOutputs, LabelSet, signals
from hf_robusttrainer.tasks.single_label.task import SingleLabelTask
from hf_robusttrainer.training.balance import find_affordable_balances
from hf_robusttrainer.training.methods import auto

from .support import (
    build_trainer,
    compute_accuracy,
    create_arguments,
    create_model,
    create_table_dataset,
    create_text_dataset,
    get_flagged_rows,
    get_mislabelled_rows,
    get_weights,
    run_training,
)


def rows(features, labels, truth=None):
    truth = labels if truth is None else truth
    return Dataset.from_dict(
        {"features": features.astype("f"), "label": labels.astype(int), "truth": truth.astype(int)}
    )


def create_overlapping_classes(size, fractions, seed=0, gap=1.5, noise=0.0):
    rng = np.random.default_rng(seed)
    truth = rng.choice(len(fractions), size, p=fractions)
    labels = np.where(rng.random(size) < noise, rng.integers(len(fractions), size=size), truth)
    return rows(rng.normal(size=(size, 6)) + gap * np.eye(6)[truth], labels, truth)


def reload_as_pretrained(model, directory="pretrained"):
    model.save_pretrained(directory)
    return FNNForTabularClassification.from_pretrained(directory)


def predict_classes(trainer, data):
    return trainer.predict(data).predictions.argmax(1)


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    return caplog


class Gated(torch.nn.Module):
    """Its features show the product of two columns only once training has opened a gate."""

    def __init__(self, head_scale):
        super().__init__()
        self.gate, self.classifier = torch.nn.Parameter(torch.zeros(())), torch.nn.Linear(2, 2)
        # A random head can predict the labels by chance, and then counts as trained.
        torch.nn.init.zeros_(self.classifier.bias)
        self.classifier.weight.data = torch.tensor([[-head_scale, 0.1], [head_scale, -0.1]])

    def forward(self, features, labels):
        logits = self.classifier(torch.stack([features[:, 0], self.gate * features[:, 0] * features[:, 1]], dim=1))
        return {"loss": cross_entropy(logits, labels), "logits": logits}


@pytest.mark.parametrize("is_head_trained", [False, True])
def test_a_rule_with_exceptions_that_the_probes_miss_is_learnt(is_head_trained):
    rng = np.random.default_rng(0)
    signs = rng.random((900, 2)) < [0.5, 0.12]
    data = rows(2 * signs - 1 + 0.1 * rng.normal(size=signs.shape), signs[:, 0] ^ signs[:, 1])
    trainer = run_training(
        data=data, parts={"model": Gated(float(is_head_trained))}, num_train_epochs=6, learning_rate=0.1
    )
    assert sum(trainer.label_report().history[0]["kept"]) < 810
    assert compute_accuracy(trainer, data) == 1
    # A model that may have seen the labels cannot clear their flags.
    assert bool(get_flagged_rows(trainer)) == is_head_trained


def test_a_long_run_ends_on_the_weights_from_before_it_memorised(log):
    def wide(size, seed):
        rng = np.random.default_rng(seed)
        labels = rng.integers(2, size=size)
        return rows(rng.normal(size=(size, 40)) + np.eye(40)[labels], labels)

    def start(trainer_class=RobustTrainer, **more):
        model = create_model(
            "fnn", num_labels=2, num_features=40, hidden_sizes=[128], dropout=0, initializer_range=0.02
        )
        settings = {"num_train_epochs": 25, "per_device_train_batch_size": 200, "per_device_eval_batch_size": 1000}
        return build_trainer(
            "fnn", trainer_class, wide(3000, 0), {"model": model}, learning_rate=0.03, **settings | more
        )

    ours, plain, resumed, test = start(save_strategy="steps", save_steps=350), start(Trainer), start(), wide(3000, 1)
    ours.train()
    plain.train()
    assert compute_accuracy(ours, test) > compute_accuracy(plain, test) + 0.03
    assert "generalized better than the last epoch" in log.text
    resumed.train(resume_from_checkpoint="out/checkpoint-350")
    assert torch.equal(get_weights(resumed), get_weights(ours))


def test_held_out_rows_and_their_copies_never_train_and_tiny_classes_stay_whole():
    data = create_overlapping_classes(1700, [0.6, 0.39, 0.01])
    trainer, seen = (
        build_trainer(data=concatenate_datasets([data, data]), num_train_epochs=1, per_device_train_batch_size=100),
        set(),
    )
    trainer.model.register_forward_pre_hook(
        lambda model, _, inputs: seen.update(inputs["features"][:, 0].tolist()) if model.training else None,
        with_kwargs=True,
    )
    trainer.train()
    unseen = [row["label"] for row in data if row["features"][0] not in seen]
    assert 50 <= len(unseen) <= 170 and 2 not in unseen


def test_a_trained_head_keeps_a_class_that_the_new_rows_lack():
    model = reload_as_pretrained(run_training("fnn", Trainer, create_table_dataset(noise=0), num_train_epochs=10).model)
    for size in (96, 1500):
        new = create_table_dataset(size, noise=0, seed=1).filter(lambda row: row["label"] != 2)
        trainer = run_training(data=new, parts={"model": model}, learning_rate=1e-5, max_steps=3)
        assert compute_accuracy(trainer, create_table_dataset(seed=2)) == 1


class Costly:
    def compute_loss(self, model, inputs, return_outputs=False, **_):
        output = model(**inputs)
        loss = cross_entropy(output.logits, inputs["labels"], weight=torch.tensor([1.0, 4.0]).to(output.logits.device))
        return (loss, output) if return_outputs else loss


class Weighted:
    def compute_loss(self, model, inputs, return_outputs=False, **_):
        output = model(inputs["features"])
        loss = (cross_entropy(output.logits, inputs["labels"], reduction="none") * inputs["weight"]).mean()
        return (loss, output) if return_outputs else loss


@pytest.mark.parametrize("objective", [Costly, Weighted])
def test_costs_and_row_weights_stand(objective, log):
    data = create_overlapping_classes(600, [0.5, 0.5])
    data = data.add_column("weight", [1.0 + 3 * label for label in data["label"]]).remove_columns("truth")
    data = data if objective is Weighted else data.remove_columns("weight")

    def get_costly_class_fraction(base):
        parts = {"model": reload_as_pretrained(create_model("fnn", num_labels=2))}
        return predict_classes(
            run_training("fnn", type("Own", (objective, base), {}), data, parts, remove_unused_columns=False), data
        ).mean()

    assert get_costly_class_fraction(RobustTrainer) >= get_costly_class_fraction(Trainer) - 0.03 > 0.6
    assert "so that your custom loss applies" in log.text


class RoundsItsLoss(torch.nn.Module):
    """As the cross-entropy does under CUDA's autocast."""

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(6, 3)

    def forward(self, features, labels):
        logits = self.head(features)
        return torch.nn.functional.nll_loss(logits.log_softmax(1), labels), logits


def test_rounding_does_not_pass_for_a_loss_of_the_users_own(log):
    run_training(parts={"model": RoundsItsLoss()}, bf16=True, per_device_train_batch_size=2, max_steps=2)
    assert "The head is fitted" in log.text and "your custom loss" not in log.text


@pytest.mark.parametrize("is_better", [True, False])
def test_stage_two_stays_only_if_the_users_metric_holds(is_better):
    scores = iter([0.2, 0.9, 0.5, 0.95 if is_better else 0.8, 0.9])
    parts = {"compute_metrics": lambda _: {"made_up": next(scores)}, "eval_dataset": create_table_dataset(8)}
    settings = {"eval_strategy": "epoch", "save_strategy": "epoch", "metric_for_best_model": "made_up"}
    trainer = run_training(parts=parts, load_best_model_at_end=True, **settings)
    best = FNNForTabularClassification.from_pretrained("out/checkpoint-12")
    assert torch.equal(trainer.model.classifier.weight.cpu(), best.classifier.weight) != is_better
    assert [entry.get("eval_made_up") for entry in trainer.state.log_history[-2:]] == [0.95 if is_better else 0.9, None]


class TwoHeads(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.topic, self.mood = torch.nn.Linear(2, 2), torch.nn.Linear(2, 3)

    def forward(self, x, topic_labels=None, mood_labels=None):
        topic, mood = self.topic(x), self.mood(x)
        loss = cross_entropy(topic, topic_labels) + cross_entropy(mood, mood_labels)
        return {"loss": loss, "topic": topic, "mood": mood}


@pytest.mark.parametrize("names", [["mood_labels", "topic_labels"], ["topic_labels", "mood_labels"]])
def test_each_head_learns_its_own_labels(names):
    x = np.random.default_rng(0).normal(size=(400, 2)).astype("f")
    truth = {"topic_labels": (x[:, 0] > 0) * 1, "mood_labels": (x[:, 1] > 0) * 2}
    data = Dataset.from_dict({"x": x, **truth})
    trainer = RobustTrainer(TwoHeads(), create_arguments(label_names=names, learning_rate=0.1), train_dataset=data)
    trainer.train()
    assert trainer.label_report().to_pandas()["label"].tolist() == truth["topic_labels"].tolist()
    for logits, labels in zip(trainer.predict(data).predictions, truth.values(), strict=True):
        assert (logits.argmax(1) == labels).mean() > 0.9


@pytest.mark.parametrize("size", [1, 3])
def test_no_batch_is_larger_than_the_users(size):
    sizes = []

    def collate(items):
        sizes.append(len(items))
        return default_data_collator(items)

    data = create_text_dataset(24) if size == 1 else create_text_dataset(24, padding="max_length", max_length=16)
    trainer = run_training(
        "bert", data=data, parts={"data_collator": collate}, per_device_train_batch_size=size, max_steps=2
    )
    assert len(trainer.label_report().rows) == 24 and max(sizes) == size


def test_balance_is_free_for_separate_classes_and_stops_early_for_overlapping_ones():
    fractions, classes = torch.tensor([0.9, 0.1]), torch.arange(2).expand(5000, 2)

    def balance(gap):
        values = torch.randn(5000, generator=torch.Generator().manual_seed(0)) + gap * (
            (torch.arange(5000) % 10 == 0).float() - 0.5
        )
        logits = torch.stack([0 * values, gap * values], dim=1) + fractions.log()
        outputs = DetectorOutputs(None, None, None, classes, logits.log_softmax(1), None)
        return find_affordable_balances(SingleLabelTask(), outputs, LabelSet.unverified(classes[:, 0], 2), fractions)[
            -1
        ]

    assert balance(7) == 1 and 0 < balance(1.5) < 0.2
    assert SingleLabelTask().compute_prior_shift(torch.tensor([0.9, 0.1, 0]), 1.0).tolist() == pytest.approx(
        [-np.log(3), np.log(3), 0]
    )


def test_the_default_keeps_accuracy_and_a_number_lies_between_the_priors():
    data, test = create_overlapping_classes(2000, [0.9, 0.1]), create_overlapping_classes(4000, [0.9, 0.1], seed=1)
    settings = {"per_device_train_batch_size": 100, "per_device_eval_batch_size": 4000}
    found = {
        prior: predict_classes(
            run_training(data=data, parts={"model": create_model("fnn", num_labels=2)}, class_prior=prior, **settings),
            test,
        )
        for prior in ("data", "auto", "0.5", "balanced")
    }
    fractions, hits = (
        [values.mean() for values in found.values()],
        {k: (v == test["label"][:]).mean() for k, v in found.items()},
    )
    assert fractions == sorted(set(fractions))
    assert hits["auto"] > hits["data"] - 0.01 > hits["balanced"]


def test_a_class_of_six_rows_among_3000_is_learnt():
    def skewed(sizes, seed):
        labels = np.repeat([0, 1, 2], sizes)
        return rows(np.random.default_rng(seed).normal(size=(len(labels), 6)) + 6 * np.eye(6)[labels], labels)

    trainer = run_training(data=skewed([2000, 994, 6], 0), num_train_epochs=1, per_device_train_batch_size=100)
    assert compute_accuracy(trainer, skewed([0, 0, 100], 1)) > 0.8


def test_training_ends_with_a_few_honest_lines(log):
    trainer = run_training()
    lines = [record for record in log.records if "RobustTrainer:" in record.message]
    assert len(lines) == 1 and lines[0].levelno == logging.WARNING
    assert (
        f"disputes {len(get_mislabelled_rows(create_table_dataset()))} of 96 labels" in lines[0].message
        and "label_report()" in lines[0].message
    )
    assert "equally likely classes" in lines[0].message

    trainer.create_model_card()
    report, card = trainer.label_report(), open("out/README.md").read()  # noqa: SIM115
    assert report.noise_estimate() is None and report.classes()["noise_rate"].isna().all()
    assert "Far more can be wrong" in card and "noise rate" not in card + str(report)


def test_the_log_says_when_the_token_probe_is_skipped(log, monkeypatch):
    monkeypatch.setattr(signals, "MAX_TOKEN_PROBE_COST", 0)
    with log.at_level(logging.INFO, "transformers"):
        build_trainer("bert").audit()
    assert "token probe is skipped" in log.text


def test_a_run_too_short_to_unlearn_the_noise_is_not_balanced_twice():
    data, test = (
        create_overlapping_classes(2000, [0.8, 0.2], gap=3, noise=0.4),
        create_overlapping_classes(2000, [0.8, 0.2], seed=1, gap=3),
    )
    settings = {"per_device_train_batch_size": 100, "per_device_eval_batch_size": 2000, "class_prior": "balanced"}
    trainer = run_training(data=data, parts={"model": create_model("fnn", num_labels=2)}, **settings)
    assert compute_accuracy(trainer, test) > 0.92


def test_balancing_does_not_flood_a_class_of_six_rows_with_false_positives():
    def generate_rows(row_count, seed):
        labels = np.arange(row_count) % 500 == 0
        return rows(np.random.default_rng(seed).normal(size=(row_count, 6)) + 3 * labels[:, None], labels)

    parts, test = {"model": create_model("fnn", num_labels=2)}, generate_rows(20_000, 1)
    settings = {"per_device_train_batch_size": 100, "per_device_eval_batch_size": 20_000}
    trainer = run_training(data=generate_rows(3000, 0), parts=parts, **settings)
    assert f1_score(test["label"][:], predict_classes(trainer, test)) > 0.8


def test_multi_label_outputs_are_probabilities_and_thresholds_are_in_the_config():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 6)).astype("f")
    labels = (rng.random(features.shape) < 1 / (1 + np.exp(4 - 1.5 * features))).astype("f")
    data = Dataset.from_dict({"features": features, "labels": labels})
    parts = {"model": create_model("fnn", num_labels=6, problem_type="multi_label_classification")}
    trainer = run_training(data=data, parts=parts, per_device_train_batch_size=100, per_device_eval_batch_size=3000)
    probabilities = 1 / (1 + np.exp(-trainer.predict(data).predictions))
    assert probabilities.mean() == pytest.approx(labels.mean(), rel=0.5)
    trainer.save_model("saved")
    thresholds = FNNForTabularClassification.from_pretrained("saved").config.decision_thresholds
    tuned, default = (f1_score(labels, probabilities > value, average="macro") for value in (thresholds, 0.5))
    assert tuned > default + 0.1


@pytest.mark.parametrize("seed", range(3))
def test_outliers_in_regression_targets_do_not_corrupt_the_head(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(1200, 6)).astype("f")
    truth = 3 + features[:, 0] + rng.normal(size=1200)
    data = Dataset.from_dict({"features": features, "labels": truth * np.where(rng.random(1200) < 0.05, 10, 1)})

    def compute_rmse(trainer_class):
        settings = {"per_device_train_batch_size": 50, "per_device_eval_batch_size": 1200}
        trainer = run_training("fnn", trainer_class, data, {"model": create_model("fnn", num_labels=1)}, **settings)
        return np.sqrt(np.mean((trainer.predict(data).predictions[:, 0] - truth) ** 2))

    assert compute_rmse(RobustTrainer) < compute_rmse(Trainer)


def test_validation_rows_contribute_to_the_final_head(monkeypatch):
    row_counts = []
    monkeypatch.setattr(
        auto, "refit_head", lambda head, data: row_counts.append(int((data.targets.weights[0] > 0).sum())) or head
    )
    trainer = run_training(data=create_table_dataset(1200), num_train_epochs=1, per_device_train_batch_size=100)
    assert len(trainer._method.validation_rows) > 50 and row_counts == [1200]
