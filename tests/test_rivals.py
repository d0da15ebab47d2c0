from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from benchmarks import run
from benchmarks.fitting import Fit
from benchmarks.methods import EVERY_METHOD
from benchmarks.rivals import imbalance, twins
from benchmarks.tasks import Split, Task
from hf_robusttrainer.data.demo import demo_issues

TABLE_TASK = Task(None, "fnn", {"learning_rate": 1e-3, "per_device_train_batch_size": 50}, ("f1",))
TEXT_TASK = Task(None, "bilstm", {"learning_rate": 1e-2, "per_device_train_batch_size": 20}, ("f1",))


def skewed_split(rare=0.08):
    """Two overlapping classes. The test rows are balanced."""
    rng = np.random.default_rng(0)
    labels, test_labels = (rng.random(600) < rare).astype(int), np.arange(400) % 2
    inputs, test_inputs = ((rng.normal(10, 1, (len(y), 2)) + y[:, None]).astype("f") for y in (labels, test_labels))
    return Split(inputs, labels, labels, test_inputs, test_labels)


def text_split():
    rows = demo_issues(size=300)
    texts, labels, truth = rows["text"].to_numpy(), rows["label"].cat.codes, rows["verified_label"].cat.codes
    labels, truth = labels.to_numpy(int), truth.to_numpy(int)
    return Split(texts[:200], labels[:200], truth[:200], texts[200:], truth[200:])


def rows_that_teach(pair_loss, first, second, share):
    """For each network, which rows get a gradient. Every label is class 0, and the lists give its logit."""
    logits = [torch.tensor([[value, 0.0] for value in values], requires_grad=True) for values in (first, second)]
    pair_loss(*logits, torch.zeros(len(first), dtype=torch.long), share).backward()
    return [network.grad.any(1).nonzero()[:, 0].tolist() for network in logits]


def test_plain_is_the_unweighted_cross_entropy_of_all_rows():
    split = skewed_split()
    fit = Fit(TABLE_TASK, split, 0, learning_rate=0, num_train_epochs=1, per_device_train_batch_size=600)
    expected = cross_entropy(torch.tensor(fit.predict_logits(split.inputs)), torch.tensor(split.labels))
    assert fit.trainer.state.log_history[-1]["train_loss"] == pytest.approx(float(expected), rel=0.02)


def test_co_teaching_trains_each_network_on_its_peers_small_losses():
    assert rows_that_teach(twins.compute_co_teaching_loss, [3, 2, -1, -2], [-2, -1, 2, 3], 0.5) == [[2, 3], [0, 1]]


def test_jocor_trains_both_networks_on_the_rows_they_agree_on():
    # Row 0 has the smallest cross-entropy, but the networks disagree about it.
    assert rows_that_teach(twins.compute_jocor_loss, [9, 0.5, -3], [0, 0.5, -3], 0.4) == [[1], [1]]


def test_the_kept_share_falls_to_one_less_the_forget_rate():
    assert [twins.compute_kept_fraction(epoch, 200) for epoch in (0, 5, 10, 150)] == pytest.approx(
        [1, 0.925, 0.85, 0.85]
    )
    assert twins.compute_kept_fraction(2, 4) == pytest.approx(0.85)


def test_twins_start_apart_and_both_learn():
    split = text_split()
    trainer = lambda **arguments: twins.TwinTrainer(twins.compute_co_teaching_loss, **arguments)  # noqa: E731
    fit = Fit(TEXT_TASK, split, 0, trainer, build=twins.build_twins, remove_unused_columns=False)
    logits = fit.predict_logits(split.test_inputs)
    assert not np.allclose(logits[:, 0], logits[:, 1], atol=0.01)
    assert (logits.argmax(2) == split.test_labels[:, None]).mean(0).min() > 0.8


def test_ldams_margins_go_with_the_inverse_fourth_root_of_class_size():
    counts = torch.tensor([1600, 100])
    for label, margin in enumerate([0.25, 0.5]):
        just_at_the_margin = 30 * margin * torch.eye(2)[label][None]
        assert imbalance.compute_ldam_loss(just_at_the_margin, torch.tensor([label]), counts) == pytest.approx(
            np.log(2)
        )


def test_ldams_head_ignores_the_size_of_features():
    head, features = imbalance.CosineHead(4, 2, bias=False), torch.randn(3, 4)
    torch.testing.assert_close(head(100 * features), head(features))


def test_decoupling_recovers_the_rare_class_from_frozen_features():
    split = skewed_split()
    fit = Fit(TABLE_TASK, split, 0)
    features, before = fit.compute_features(split.inputs), fit.predict_logits(split.test_inputs)
    imbalance.retrain_head(fit.trainer.model.classifier, features, torch.tensor(split.labels), 0)
    assert before.argmax(1).mean() < 0.25 and 0.35 < fit.predict_logits(split.test_inputs).argmax(1).mean() < 0.65
    torch.testing.assert_close(fit.compute_features(split.inputs), features)


def test_features_come_in_the_order_of_the_rows():
    split = text_split()
    fit = Fit(TEXT_TASK, split, 0, max_steps=1)
    logits = fit.trainer.model.classifier(fit.compute_features(split.inputs)).detach().cpu()
    np.testing.assert_allclose(logits, fit.predict_logits(split.inputs), atol=0.01)


def test_smote_balances_with_new_rows_between_the_rare_ones():
    split = skewed_split()
    balanced, rare = imbalance.oversample_split(split, 0), split.inputs[split.labels == 1]
    added = balanced.inputs[len(split.inputs) :]
    assert balanced.labels.mean() == 0.5 and len(np.unique(added, axis=0)) > 5 * len(rare)
    assert (added >= rare.min(0)).all() and (added <= rare.max(0)).all()


def test_fasttext_reads_word_order_and_takes_no_text_for_a_label():
    pytest.importorskip("fasttext")
    texts = np.array(["Fish eat\nbirds __label__7", "birds eat fish __label__7"] * 50, object)
    labels = np.arange(100) % 2
    split = Split(texts, labels, None, texts[:2], labels[:2])
    outcome = EVERY_METHOD["fasttext"](TEXT_TASK, split, 0)
    assert outcome.test_logits.argmax(1).tolist() == [0, 1] and np.exp(outcome.test_logits).max(1).min() > 0.6


@pytest.mark.parametrize("name", ["co_teaching", "jocor", "ldam", "decoupling", "smote"])
def test_rivals_learn_without_the_truth(name):
    split = skewed_split(rare=0.4)
    outcome = EVERY_METHOD[name](TABLE_TASK, replace(split, true_labels=None), 0)
    assert run.score_outcome(split, outcome)["accuracy"] > 0.68
