"""Users' own losses, datasets and callbacks, which `RobustTrainer` must neither misread nor disturb."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
from datasets import Dataset
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, logsigmoid, mse_loss
from transformers import Trainer, TrainerCallback, set_seed

from hf_robusttrainer import RobustTrainer
from hf_robusttrainer.training.objective import LossTrial

from .support import (
    build_trainer,
    create_arguments,
    create_model,
    create_table_dataset,
    create_text_dataset,
    get_weights,
    run_training,
)


class LinearModel(nn.Module):
    def __init__(self, output_count, loss_function):
        set_seed(0)
        super().__init__()
        self.head, self.loss_function = nn.Linear(2, output_count), loss_function
        nn.init.zeros_(self.head.weight)

    def forward(self, features, labels=None):
        logits = self.head(features)
        return {"loss": None if labels is None else self.loss_function(logits, labels), "logits": logits}


def generate_features(row_count):
    return np.random.default_rng(0).normal(size=(row_count, 2)).astype("f")


def train_model(model, dataset, trainer_class=RobustTrainer, **settings):
    dataset = Dataset.from_dict(dataset) if isinstance(dataset, dict) else dataset
    args = create_arguments(learning_rate=0.2, per_device_train_batch_size=50, num_train_epochs=6, **settings)
    trainer = trainer_class(model, args, train_dataset=dataset)
    trainer.train()
    return trainer


def predict_logits(model, features):
    return model.cpu()(torch.as_tensor(features))["logits"].detach().numpy()


@pytest.mark.parametrize("sentinel", [-1, -100, -999, float("nan")])
def test_regression_targets_that_the_loss_masks_are_not_labels(sentinel):
    features = generate_features(300)
    labels = 5 + features + np.random.default_rng(1).normal(scale=0.1, size=features.shape)
    labels[::3, 1] = sentinel

    def compute_masked_loss(logits, targets):
        mask = targets.isfinite() & (targets != sentinel)
        return mse_loss(logits[mask], targets[mask])

    trainer = train_model(LinearModel(2, compute_masked_loss), {"features": features, "labels": labels})
    assert trainer.label_report().classes()["rows"].tolist() == [300, 200]
    assert np.abs(predict_logits(trainer.model, features) - 5 - features).mean() < 0.1


def test_a_target_of_minus_one_is_a_label_unless_the_loss_masks_it():
    features = generate_features(100)
    report = train_model(LinearModel(2, mse_loss), {"features": features, "labels": features.round()}).label_report()
    assert report.classes()["rows"].tolist() == [100, 100]


def test_class_ids_that_the_loss_ignores_are_not_labels():
    features = generate_features(120)
    labels = np.where(np.arange(120) % 4, features[:, 0] > 0, -1)
    model = LinearModel(2, nn.CrossEntropyLoss(ignore_index=-1))
    report = train_model(model, {"features": features, "labels": labels}).label_report()
    assert report.to_pandas()["label"].tolist() == np.where(labels < 0, -100, labels).tolist()
    assert (predict_logits(model, features).argmax(1) == (features[:, 0] > 0)).mean() > 0.9


def test_scores_under_a_binary_loss_are_reported_as_numbers():
    features = generate_features(300)
    scores = (1 / (1 + np.exp(-2 * features[:, :1]))).round(3).astype(float)
    labels = np.where(np.arange(300)[:, None] % 15, scores, 1 - scores)
    model = LinearModel(1, binary_cross_entropy_with_logits)
    report = train_model(model, {"features": features, "labels": labels}).label_report()
    assert report.task == "regression" and report.to_pandas()["label"].tolist() == labels[:, 0].tolist()
    suspects = report.suspects(8)
    assert (suspects["row"] % 15 == 0).all()
    assert np.abs(suspects["suggested_label"] - scores[suspects["row"], 0]).max() < 0.15


def test_labels_that_are_sampled_at_each_access_train_as_in_trainer(warnings):
    class SampledPairs(torch.utils.data.Dataset):
        def __len__(self):
            return 200

        def __getitem__(self, index):
            label = int(random.random() < 0.2)
            return {"features": [2.0 * label - 1, index / 200], "labels": label}

    baseline, ours = (
        train_model(LinearModel(2, cross_entropy), SampledPairs(), task_type) for task_type in (Trainer, RobustTrainer)
    )
    assert torch.equal(get_weights(ours), get_weights(baseline))
    assert not ours.label_report().to_pandas()["flagged"].any() and "change at each access" in warnings.text


def test_cumulative_ordinal_targets_keep_their_probabilities():
    features = generate_features(900)
    ranks = (2 + features[:, 0] + np.random.default_rng(1).normal(0, 0.8, 900)).round().clip(0, 4)
    dataset = {"features": features, "labels": (ranks[:, None] > np.arange(4)).astype("f")}

    def compute_error(trainer_class):
        model = train_model(LinearModel(4, binary_cross_entropy_with_logits), dataset, trainer_class).model
        return np.abs((predict_logits(model, features) > 0).sum(1) - ranks).mean()

    assert compute_error(RobustTrainer) <= compute_error(Trainer) + 0.01


def test_ordinal_and_pairwise_losses_are_refused_with_the_right_advice():
    def compute_corn_loss(logits, ranks):
        thresholds = torch.arange(logits.shape[1], device=ranks.device)
        mask = ranks[:, None] >= thresholds
        return binary_cross_entropy_with_logits(logits[mask], (ranks[:, None] > thresholds).float()[mask])

    with pytest.raises(ValueError, match=r"ordinal.*use Trainer"):
        train_model(LinearModel(4, compute_corn_loss), {"features": generate_features(50), "labels": np.arange(50) % 5})

    class PairwiseTrainer(RobustTrainer):
        def compute_loss(self, model, inputs, **_):
            return -logsigmoid(model(inputs["chosen"])["logits"] - model(inputs["rejected"])["logits"]).mean()

    pairs = {"chosen": generate_features(50), "rejected": -generate_features(50)}
    with pytest.raises(ValueError, match="pairwise one, use Trainer"):
        train_model(LinearModel(1, None), pairs, PairwiseTrainer, remove_unused_columns=False)


class CountingLoss:
    def __init__(self):
        self.class_counts = torch.zeros(3)

    def __call__(self, outputs, labels, num_items_in_batch=None):
        self.class_counts += labels.cpu().bincount(minlength=3)
        return cross_entropy(outputs.logits, labels)


def test_only_training_steps_reach_the_state_of_a_custom_loss():
    batch_sizes = []

    class CountingTrainer(RobustTrainer):
        step_count = 0

        def compute_loss(self, model, inputs, **_):
            self.step_count += 1
            batch_sizes.append(len(inputs["labels"]))
            return model(**inputs).loss

    assert run_training("fnn", CountingTrainer).step_count == 18 and batch_sizes == [16] * 18
    loss = CountingLoss()
    run_training(parts={"compute_loss_func": loss})
    assert loss.class_counts.tolist() == (3 * np.bincount(create_table_dataset()["label"])).tolist()


@pytest.mark.parametrize("event", ["on_step_begin", "on_substep_end", "on_pre_optimizer_step", "on_epoch_end"])
def test_a_model_that_a_callback_copies_has_no_hooks(event):
    copies = []
    callback = type("Copier", (TrainerCallback,), {event: lambda *_, model, **__: copies.append(copy.deepcopy(model))})
    run_training(parts={"callbacks": [callback]}, gradient_accumulation_steps=2, label_smoothing_factor=0.1)
    assert copies and not any(module._forward_hooks for model in copies for module in model.modules())
    assert type(pickle.loads(pickle.dumps(copies[-1]))) is type(copies[-1])


def test_stage_two_evaluates_with_the_ignored_keys():
    parts = {"model": create_model("bert", output_hidden_states=True), "eval_dataset": create_text_dataset(16)}
    parts["compute_metrics"] = lambda result: {"accuracy": (result.predictions.argmax(1) == result.label_ids).mean()}
    trainer = build_trainer("bert", parts=parts, eval_strategy="epoch", metric_for_best_model="accuracy")
    trainer.train(ignore_keys_for_eval=["hidden_states"])
    assert sum("eval_accuracy" in entry for entry in trainer.state.log_history) == 4


def test_trial_logits_are_fp32_under_the_autocast_of_any_device(monkeypatch):
    """The meta device stands in for MPS."""
    head = nn.Linear(2, 3, device="meta", dtype=torch.bfloat16)
    trial = LossTrial(head, lambda batch: head(head.weight))
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device_type: device_type == "meta")
    assert trial.compute_with_random_logits({}, 0).dtype == torch.float32
