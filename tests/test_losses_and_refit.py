import math

import pytest
import torch
from torch.nn.functional import cross_entropy
from transformers import TrainerCallback

from hf_robusttrainer import FNNForTabularClassification
from hf_robusttrainer.arguments import METHODS
from hf_robusttrainer.detection.paper import Prototypes
from hf_robusttrainer.numerics import signed_log
from hf_robusttrainer.tasks import WeightedTargets
from hf_robusttrainer.tasks.single_label.task import SingleLabelTask
from hf_robusttrainer.training.methods.contrastive import compute_prototypical_loss
from hf_robusttrainer.training.refit import Head, RefitData, fit_head, fit_head_by_sampling
from hf_robusttrainer.training.stage_two import compute_inverse_temperature

from .support import build_trainer, compute_accuracy, cpu_only, create_model, create_table_dataset, run_training


def test_the_contrastive_loss_on_a_case_worked_by_hand():
    prototypes = Prototypes(torch.tensor([[1.0, 0], [0, 1], [-1, 0]]), torch.tensor([0, 0, 1]))
    losses = compute_prototypical_loss(torch.tensor([[5.0, 0], [5, 0]]), torch.tensor([0, 1]), prototypes)
    # The cosines are 1 and 0 to the prototypes of class 0, and -1 to that of class 1.
    assert losses.tolist() == pytest.approx([-1 - (1 + 0) / 2, math.log(math.e + 1) + 1])


@pytest.mark.parametrize("method", METHODS)
@cpu_only
def test_a_step_follows_the_gradient_of_the_stated_loss(method):
    # With this many verified rows, the posterior is the target without any label retention.
    data, model = (
        create_table_dataset().add_column("label_verified", [row < 24 for row in range(96)]),
        create_model("fnn", dropout=0),
    )
    settings = {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "max_steps": 1, "refit_head": False}
    settings |= {"per_device_train_batch_size": 96, "method": method, "train_sampling_strategy": "sequential"}
    before = build_trainer(data=data, parts={"model": create_model("fnn", dropout=0)}, **settings)
    before.audit()
    run, reference = before._method, before.model
    features = reference.layers(signed_log(torch.tensor(data["features"][:])))
    posterior, logits = run.posterior, reference.classifier(features)
    losses = cross_entropy(logits, posterior.target, reduction="none")
    if method == "paper":
        losses += compute_prototypical_loss(run.projection.layers(features), run.labels.given, run.prototypes)
    second_losses = cross_entropy(
        logits, posterior.get_soft_targets(run.labels, torch.arange(96))[0][1], reduction="none"
    )
    (posterior.weight * losses + posterior.second_weight * second_losses).mean().backward()

    run_training(data=data, parts={"model": model}, **settings)
    assert posterior.flagged.any() and (posterior.second_weight.max() > 0.003) == (method == "auto")
    for moved, start in zip(model.parameters(), reference.parameters(), strict=True):
        assert torch.allclose(moved, start - start.grad, atol=1e-5)


def create_imbalanced_data(is_balanced):
    """One informative feature with classes at -1 and +1 in a ratio of 9:1, and one that is nearly constant."""
    generator = torch.Generator().manual_seed(0)
    targets = (torch.arange(5000) % 10 == 0).long()
    features = torch.randn(5000, 2, generator=generator) * torch.tensor([1, 0.01]) + torch.tensor([-1, 3])
    features[:, 0] += 2 * targets
    data = RefitData(features, WeightedTargets(targets[None], torch.ones(1, 5000), 5000), 2, SingleLabelTask())
    return data.balance_classes() if is_balanced else data


@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize(("is_balanced", "odds_at_the_middle"), [(True, 0), (False, -math.log(9))])
def test_the_refit_reaches_the_bayes_rule_for_its_prior(has_bias, is_balanced, odds_at_the_middle):
    start = torch.tensor([[0, 0], [2.0, -0.4]])
    head = fit_head(Head(start, torch.zeros(2) if has_bias else None), create_imbalanced_data(is_balanced), 30 / 5000)
    odds = head(torch.tensor([[0.0, 3], [1, 3]])).diff()[:, 0]
    assert odds.tolist() == pytest.approx([odds_at_the_middle, odds_at_the_middle + 2], abs=0.15)
    assert (head.bias is not None) == has_bias


def test_the_papers_refit_moves_the_stage_one_head_towards_balance():
    start, start_bias = torch.tensor([[0, 0], [2.0, 0]]), torch.tensor([0, -math.log(9)])
    weight, bias = vars(
        fit_head_by_sampling(Head(start, start_bias), create_imbalanced_data(is_balanced=True), 5000, 0)
    ).values()
    # 200 steps of Adam at 1e-5, all in one direction.
    assert (bias - start_bias).tolist() == pytest.approx([-0.002, 0.002], abs=2e-4)
    assert torch.allclose(weight, start, atol=0.003)


def test_only_a_pretrained_model_gets_a_warm_start():
    def accuracy_without_training(model, **settings):
        class Stop(TrainerCallback):
            def on_step_begin(self, args, state, control, **kwargs):
                raise KeyboardInterrupt

        trainer = build_trainer(parts={"model": model, "callbacks": [Stop()]}, **settings)
        with pytest.raises(KeyboardInterrupt):
            trainer.train()
        return compute_accuracy(trainer, create_table_dataset())

    create_model("fnn").save_pretrained("pretrained")
    load = FNNForTabularClassification.from_pretrained
    untouched = compute_accuracy(build_trainer(), create_table_dataset())
    assert accuracy_without_training(load("pretrained")) == 1 > untouched
    assert accuracy_without_training(load("pretrained"), warm_start_head=False) == untouched
    assert accuracy_without_training(create_model("fnn")) == untouched


def test_class_prior_chooses_between_recall_and_accuracy():
    rows = create_imbalanced_data(is_balanced=True)
    data = create_table_dataset().from_dict(
        {"features": rows.features.repeat(1, 3).numpy(), "label": rows.targets.targets[0].numpy()}
    )

    def get_predicted_fraction(prior):
        settings = {"class_prior": prior, "per_device_train_batch_size": 500, "per_device_eval_batch_size": 5000}
        trainer = run_training(data=data, parts={"model": create_model("fnn", num_labels=2)}, **settings)
        return trainer.predict(data).predictions.argmax(1).mean()

    assert get_predicted_fraction("data") < 0.1
    assert 0.17 < get_predicted_fraction("balanced") < 0.3


def test_temperature_scaling_corrects_an_overconfident_head_and_leaves_a_calibrated_one():
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(2000, 3, generator=generator)
    labels = torch.multinomial(features.softmax(1), 1, generator=generator)[:, 0]
    data = RefitData(features, WeightedTargets(labels[None], torch.ones(1, 2000), 2000.0), 3, SingleLabelTask())
    for factor in (1.0, 3.0):
        head = Head(factor * torch.eye(3), torch.zeros(3))
        assert factor * compute_inverse_temperature(head, data) == pytest.approx(1, abs=0.15)
