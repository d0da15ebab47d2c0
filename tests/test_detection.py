import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.mixture import GaussianMixture

from hf_robusttrainer.detection import UNLABELLED, DetectionData, LabelSet, probes
from hf_robusttrainer.detection.clustering import fit_k_means, fit_mixtures
from hf_robusttrainer.detection.detectors import ClassNoiseDetector
from hf_robusttrainer.detection.paper import MixtureDetector, Prototypes, PrototypeSignal
from hf_robusttrainer.detection.signals import ClassProbeSignal
from hf_robusttrainer.training.methods.paper import compute_warmup_steps

AUTO, PAPER = (ClassProbeSignal, ClassNoiseDetector), (PrototypeSignal, MixtureDetector)
every_method = pytest.mark.parametrize("method", [AUTO, PAPER], ids=["auto", "paper"])
quick = settings(max_examples=10, deadline=None, derandomize=True, database=None)


def generate_clusters(sizes, noise=0.0, spread=0.25, width=12, seed=0):
    generator = torch.Generator().manual_seed(seed)
    truth = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    centres = torch.nn.functional.normalize(torch.randn(len(sizes), width, generator=generator)) * 2
    features = centres[truth] + spread * torch.randn(len(truth), width, generator=generator)
    offsets = torch.randint(1, len(sizes), truth.shape, generator=generator)
    return features, (truth + offsets * (torch.rand(len(truth), generator=generator) < noise)) % len(sizes), truth


def detect(method, features, labels, num_classes=None, tokens=None, group_ids=None):
    if not isinstance(labels, LabelSet):
        labels = LabelSet.unverified(labels, num_classes or int(labels.max()) + 1)
    signal_class, detector_class = method
    scores = signal_class().compute_scores(DetectionData.from_features(features, tokens, group_ids), labels)
    return detector_class().fit_predict(labels, [scores])


def test_similarity_is_the_mean_cosine_to_the_prototypes_of_a_class():
    prototypes = Prototypes(torch.tensor([[1.0, 0], [0, 1], [-1, 0]]), torch.tensor([0, 0, 1]))
    actual = prototypes.compute_similarities(torch.tensor([[3.0, 4]]), 3)
    assert actual[0].tolist() == pytest.approx([(0.6 + 0.8) / 2, -0.6, -1])


def test_k_means_finds_the_centres():
    points = torch.tensor([[0.0, 0], [0, 2], [10, 0], [10, 4]])
    assert sorted(fit_k_means(points, 2).tolist()) == [[0, 1], [10, 2]]


def test_mixtures_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.normal(0.8, 0.05, 300), rng.normal(0.3, 0.15, 100)]).astype(np.float32)
    reference = GaussianMixture(2, tol=1e-8, means_init=[[0.8], [0.3]]).fit(values[:, None])
    fractions, means, variances = fit_mixtures(torch.tensor(values), torch.zeros(400, dtype=torch.long), 1)
    assert fractions[0].tolist() == pytest.approx(reference.weights_, abs=1e-3)
    assert means[0].tolist() == pytest.approx(reference.means_[:, 0], abs=1e-3)
    assert variances[0].tolist() == pytest.approx(reference.covariances_[:, 0, 0], abs=1e-3)


def test_the_papers_selection_on_a_case_worked_by_hand():
    # k = floor(sqrt(5 / 2)) = 1. Each class has four rows on its own axis and one on the other's, so its prototype
    # is (4, 1) / sqrt(17): the four score 0.970 and the one 0.243. Without that one, the prototype is the axis.
    features = torch.tensor([[1.0, 0]] * 4 + [[0, 1]] * 5 + [[1, 0]])
    labels, signal = LabelSet.unverified(torch.tensor([0] * 5 + [1] * 5), 2), PrototypeSignal()
    scores = signal.compute_scores(DetectionData.from_features(features), labels)
    posterior = MixtureDetector().fit_predict(labels, [scores])
    assert posterior.flagged.nonzero()[:, 0].tolist() == [4, 9]
    assert posterior.alternative[[4, 9]].tolist() == [1, 0]
    assert signal.fit_prototypes(labels, ~posterior.flagged).vectors.tolist() == [[1, 0], [0, 1]]


def test_a_dropped_row_can_return():
    features, labels, _ = generate_clusters([40, 40])
    moved = features.clone()
    moved[:5], features[5:10] = features[-5:], features[-5:].clone()
    features[:5] = features[10:40].mean(0)
    assert detect(PAPER, moved, labels).flagged[:5].all()
    assert not detect(PAPER, features, labels).flagged[:5].any()


def test_held_out_scores_equal_refits_without_the_rows_group(monkeypatch):
    monkeypatch.setattr(probes, "FEATURE_PENALTIES", [0.5])
    features, labels, _ = generate_clusters([12, 6], noise=0.2)
    targets, weights = torch.eye(2)[labels] - 0.5, 0.5 + labels[:, None].float()
    groups = torch.tensor([0, 0, 0, 1, 1, *range(2, 15)])
    probe = probes.FeatureProbe(features, targets, weights, groups)
    inputs = probe.preprocess(features)
    for row in range(18):
        others = (groups != groups[row]).numpy()
        refit = Ridge(0.5, fit_intercept=False).fit(inputs[others], targets[others], weights[others, 0].numpy())
        assert probe.out_of_fold[row].tolist() == pytest.approx(refit.predict(inputs[[row]])[0], abs=1e-3)


@every_method
def test_wrong_labels_are_found_in_a_rare_class_too(method):
    features, labels, truth = generate_clusters([400, 200, 20])
    labels[:4], labels[4:30], labels[400:415], labels[-2:] = 2, 1, 0, 0
    posterior, is_wrong = detect(method, features, labels), labels != truth
    assert posterior.flagged[is_wrong & (labels == 2)].all()
    assert roc_auc_score(is_wrong, posterior.score) > 0.99
    assert torch.equal(posterior.alternative[is_wrong], truth[is_wrong])
    assert posterior.flagged[~is_wrong & (truth == 2)].sum() <= 1


def test_auto_estimates_the_noise_rate_and_finds_none_in_clean_data():
    for noise in (0, 0.1, 0.4):
        features, labels, truth = generate_clusters([600, 300, 100, 50], noise, spread=0.6)
        posterior = detect(AUTO, features, labels)
        assert abs(posterior.score.mean() - (labels != truth).float().mean()) < 0.02


@pytest.mark.parametrize(("rates", "is_even"), [((0.05, 0.065), True), ((0.0, 0.25), False)])
def test_two_classes_are_scored_alike_unless_their_errors_clearly_run_one_way(rates, is_even):
    torch.manual_seed(0)
    truth = torch.arange(4000) % 2
    features = torch.randn(4000, 8) + 2 * truth[:, None] * torch.eye(8)[0]
    labels = truth.where(torch.rand(4000) >= torch.tensor(rates)[truth], 1 - truth)
    score = detect(AUTO, features, labels).score
    ratio = score[labels == 0].mean() / score[labels == 1].mean()
    assert 0.85 < ratio < 1.15 if is_even else ratio > 3


def test_auto_keeps_a_rare_class_that_the_features_do_not_show():
    features, labels, _ = generate_clusters([500, 500], noise=0.1)
    labels[::50] = 2
    assert detect(AUTO, features, labels).flagged[labels == 2].float().mean() < 0.3


def test_words_find_what_blank_features_cannot():
    _, labels, truth = generate_clusters([200, 100], noise=0.15)
    rng = np.random.default_rng(0)
    tokens = csr_array(rng.random((300, 40)) < np.where(np.arange(40) % 2 == truth.numpy()[:, None], 0.4, 0.02))
    assert not detect(AUTO, torch.ones(300, 4), labels).flagged.any()
    assert f1_score(labels != truth, detect(AUTO, torch.ones(300, 4), labels, tokens=tokens).flagged) > 0.95


@every_method
def test_rows_outside_the_sample_are_scored_as_well(method, monkeypatch):
    monkeypatch.setattr("hf_robusttrainer.detection.labels.SAMPLE_SIZE", 300)
    monkeypatch.setattr("hf_robusttrainer.detection.labels.CHUNK_SIZE", 700)
    features, labels, truth = generate_clusters([1500, 500, 30], noise=0.1)
    sample = LabelSet.unverified(labels, 3).sample
    assert labels[sample].bincount().tolist() == [100, 100, 100]
    assert f1_score(labels != truth, detect(method, features, labels).flagged) > 0.75


def test_auto_with_more_classes_than_candidates():
    features, labels, truth = generate_clusters([30] * 60, noise=0.2, width=48)
    posterior = detect(AUTO, features, labels)
    assert f1_score(labels != truth, posterior.flagged) > 0.97
    assert (posterior.target == truth).float().mean() > 0.97


def test_the_classes_beyond_the_candidates_still_count():
    # With weak features, a flat guess among 20 candidates would explain the labels better than noise does.
    features, labels, truth = generate_clusters([40] * 100, noise=0.3, spread=0.55, width=32)
    assert abs(detect(AUTO, features, labels).score.mean() - (labels != truth).float().mean()) < 0.06


def test_a_small_clean_set_of_overlapping_classes_is_left_alone():
    fractions = [
        detect(AUTO, *generate_clusters([50, 30], spread=2.0, seed=seed)[:2]).flagged.float().mean()
        for seed in range(16)
    ]
    assert np.mean(fractions) <= 0.03


@pytest.mark.parametrize("knows_earlier_labels", [True, False])
def test_checks_teach_the_direction_of_noise_that_labels_alone_hide(knows_earlier_labels):
    # Labels come from a shifted boundary, which looks like clean data from outside.
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(3000, 8, generator=generator)
    hidden = features[:, 0] + 0.6 * torch.randn(3000, generator=generator)
    labels, truth = (hidden > 0).long(), (hidden > 0.5).long()
    before = detect(AUTO, features, labels)
    checked = torch.zeros(3000, dtype=torch.bool).index_fill_(0, before.score.topk(100).indices, True)
    earlier = labels.where(checked & knows_earlier_labels, UNLABELLED)
    after = detect(AUTO, features, LabelSet(truth.where(checked, labels), 2, checked, earlier, 0 * hidden))
    areas = [roc_auc_score((labels != truth)[~checked], found.score[~checked]) for found in (before, after)]
    assert areas[1] > max(0.85, areas[0] + 0.1)


def test_checking_the_top_suspects_does_not_hide_the_remaining_noise():
    features, labels, truth = generate_clusters([500, 300, 200], noise=0.3, spread=0.7)
    top = detect(AUTO, features, labels).score.topk(100).indices
    checked = torch.zeros(1000, dtype=torch.bool).index_fill_(0, top, True)
    reviewed = LabelSet(truth.where(checked, labels), 3, checked, labels.where(checked, UNLABELLED), torch.zeros(1000))
    score = detect(AUTO, features, reviewed).score
    assert abs(score[~checked].mean() - (labels != truth)[~checked].float().mean()) < 0.05


@every_method
@quick
@given(seed=st.integers(0, 1000), sizes=st.lists(st.integers(8, 60), min_size=2, max_size=5))
def test_reordering_rows_and_renaming_classes_change_nothing_else(method, seed, sizes):
    features, labels, _ = generate_clusters(sizes, noise=0.15, seed=seed)
    generator = torch.Generator().manual_seed(seed)
    order, names = torch.randperm(len(labels), generator=generator), torch.randperm(len(sizes), generator=generator)
    tokens = csr_array((features > 0.3).numpy())
    first = detect(method, features, labels, len(sizes), tokens)
    second = detect(method, features[order], names[labels][order], len(sizes), tokens[order.numpy()])
    assert torch.allclose(first.score[order], second.score, atol=0.03)
    is_sure = first.score[order] > 0.9
    assert torch.equal(names[first.alternative][order][is_sure], second.alternative[is_sure])


@every_method
@settings(quick, max_examples=40)
@given(labels=st.lists(st.sampled_from([0, 0, 0, 1, 3, UNLABELLED]), max_size=40), scale=st.sampled_from([0, 1, 1e4]))
def test_any_labels_give_valid_scores_and_empty_no_class(method, labels, scale):
    labels = torch.tensor([0, *labels])
    features = scale * torch.randn(len(labels), 3, generator=torch.Generator().manual_seed(0))
    posterior = detect(method, features, labels, 4)
    assert ((posterior.score >= 0) & (posterior.score <= 1) & (posterior.weight >= 0) & (posterior.weight <= 1)).all()
    assert labels[~posterior.flagged].unique().tolist() == labels.unique().tolist()
    assert (posterior.target[labels == UNLABELLED] == UNLABELLED).all()


@pytest.mark.parametrize(("epochs", "expected"), [(200, 3), (10, 1), (3, 1), (1, 0.5), (0.4, 0.2)])
def test_warm_up_follows_the_length_of_the_run(epochs, expected):
    assert compute_warmup_steps(None, math.ceil(epochs * 50), 50) == expected * 50
    assert compute_warmup_steps(0.1, 200 * 50, 50) == 20 * 50


def generate_texts(size, seed=0):
    """Each row has two words of its class and six rare ones, by which a probe would know its copies."""
    rng, truth = np.random.default_rng(seed), np.arange(size) % 2
    ids = np.c_[rng.integers(5, size=(size, 2)) + 5 * truth[:, None], rng.integers(10, 5000, (size, 18))]
    return ids, torch.tensor(truth ^ (rng.random(size) < 0.1)), torch.tensor(truth)


def as_tokens(ids):
    return csr_array((np.ones(ids.size, bool), ids.ravel(), np.arange(len(ids) + 1) * ids.shape[1]), (len(ids), 5000))


@pytest.mark.parametrize("kind", ["copies", "near copies", "shared ids"])
def test_rows_of_one_source_do_not_confirm_each_others_labels(kind):
    ids, labels, truth = (part.repeat(4, 0) for part in map(np.asarray, generate_texts(200)))
    if changed := {"copies": 0, "near copies": 1, "shared ids": 10}[kind]:
        ids[:, -changed:] = np.random.default_rng(1).integers(10, 5000, (800, changed))
    group_ids = np.arange(800) // 4 if changed > 1 else None
    posterior = detect(AUTO, torch.ones(800, 2), torch.tensor(labels), 2, as_tokens(ids), group_ids)
    assert f1_score(labels != truth, posterior.flagged) > 0.8


def test_copies_of_features_do_not_confirm_each_others_labels():
    features, labels, truth = (
        part.repeat_interleave(5, 0) for part in generate_clusters([120, 80], 0.1, width=300, spread=0.15)
    )
    assert f1_score(labels != truth, detect(AUTO, features + 0.01 * torch.randn_like(features), labels).flagged) > 0.9


def test_word_order_tells_a_negation_from_noise():
    rng = np.random.default_rng(0)
    words, is_negated = rng.integers(8, size=800), rng.random(800) < 0.2
    ids = np.c_[rng.integers(10, 60, (800, 2)), 8 + is_negated, words]
    assert not detect(
        AUTO, torch.ones(800, 2), torch.tensor(words % 2 ^ is_negated), tokens=as_tokens(ids)
    ).flagged.any()


def test_unused_classes_and_a_few_more_rows_change_no_score():
    features, labels, _ = generate_clusters([700, 200, 100], noise=0.1, spread=1.0)
    first = detect(AUTO, features, labels)
    assert first.flagged.sum() > 30 and torch.equal(detect(AUTO, features, 2 * labels + 1, 9).score, first.score)
    assert (detect(AUTO, features[10:], labels[10:]).score - first.score[10:]).abs().mean() < 0.01


def test_a_token_that_inverts_the_label_is_not_taken_for_noise():
    token_ids, _, truth = generate_texts(2000)
    is_negated = np.random.default_rng(1).random(2000) < 0.2
    token_ids[is_negated, -1] = 4999
    labels = truth ^ torch.tensor(is_negated)
    assert detect(AUTO, torch.ones(2000, 2), labels, tokens=as_tokens(token_ids)).flagged.float().mean() < 0.01
    token_ids[is_negated, -1] = np.arange(is_negated.sum()) + 10
    assert f1_score(is_negated, detect(AUTO, torch.ones(2000, 2), labels, tokens=as_tokens(token_ids)).flagged) > 0.9
