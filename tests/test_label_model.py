"""The label model on arrays: label sources, their reliability, and the influence of single checks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize, one_hot

from hf_robusttrainer.detection import consensus
from hf_robusttrainer.detection.active_learning import is_source_informative, select_informative_examples
from hf_robusttrainer.detection.estimates import estimate_check_gain, estimate_noise_rate
from hf_robusttrainer.detection.label_model import LabelModel, compute_posterior, has_additional_annotations
from hf_robusttrainer.detection.labels import UNLABELLED, LabelSet
from hf_robusttrainer.detection.posterior import DetectorOutputs, LabelPosterior
from hf_robusttrainer.detection.reliability import estimate_source_reliability, is_source_reliable
from hf_robusttrainer.detection.sources import SourceAnnotations

SIZE, NUM_CLASSES = 1200, 3


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def build_inputs(size=SIZE, num_classes=NUM_CLASSES, separation=2.0):
    """Return the true classes, and features with one Gaussian cluster for each class."""
    truth = torch.randint(num_classes, (size,))
    width = num_classes + 5
    return truth, torch.randn(size, width) + separation * one_hot(truth, width)


def build_outputs(features, labels, error_probability=0.02):
    """Return the outputs of a detector whose probes are uniform and that finds almost no noise."""
    size, num_classes = len(labels.given), labels.num_classes
    return DetectorOutputs(
        error_probability=torch.full((size,), error_probability),
        alternative=(labels.original.clamp(min=0) + 1) % num_classes,
        alternative_fraction=torch.full((size,), 1 / (num_classes - 1)),
        candidates=torch.arange(num_classes).expand(size, -1),
        out_of_fold=torch.full((size, num_classes), -np.log(num_classes)),
        embedding=(127 * normalize(features - features.mean(0))).to(torch.int8),
    )


def corrupt_labels(truth, error_rate, num_classes=NUM_CLASSES):
    return (truth + (torch.rand(len(truth)) < error_rate) * torch.randint(1, num_classes, truth.shape)) % num_classes


def keep_first_labels(votes, count):
    return votes.where(torch.arange(len(votes)) < count, UNLABELLED)


def build_sources(columns):
    """An abstention is `UNLABELLED` among classes and NaN among numbers."""
    table = torch.stack(columns, dim=1)
    indices, source_ids = ((table != UNLABELLED) & ~table.isnan()).nonzero().T
    names = tuple(f"source_{index}" for index in range(len(columns)))
    return SourceAnnotations(names, indices, source_ids, table[indices, source_ids])


def build_labels(given, columns=(), num_classes=NUM_CLASSES):
    given = torch.full_like(columns[0], UNLABELLED) if given is None else given
    return replace(LabelSet.unverified(given, num_classes), sources=build_sources(columns) if columns else None)


def add_checks(labels, truth, positions):
    is_checked = torch.zeros_like(labels.verified).index_fill(0, positions, True)
    return replace(
        labels,
        given=truth.where(is_checked, labels.given),
        verified=is_checked,
        before_review=labels.given.where(is_checked, UNLABELLED),
        sampling_probabilities=is_checked / len(truth),
    )


def fit_model(features, labels):
    return LabelModel(build_outputs(features, labels), labels)


def compute_accuracy(predictions, truth):
    return float((predictions == truth).float().mean())


def assert_equal_posteriors(actual, expected):
    for name, tensor in vars(expected).items():
        assert torch.equal(getattr(actual, name), tensor), name


def build_biased_task():
    """Class 1 is labelled 0 wherever the last feature is positive, so the noise depends on the inputs."""
    truth, features = build_inputs(separation=3.0)
    return truth, features, truth.where((truth != 1) | (features[:, -1] < 0), 0)


def test_posterior_without_checks_and_sources_is_the_detectors():
    truth, features = build_inputs()
    labels = build_labels(truth)
    outputs = replace(build_outputs(features, labels), error_probability=torch.rand(SIZE))
    expected = LabelPosterior.from_scores(
        outputs.error_probability, outputs.alternative, outputs.alternative_fraction, labels
    )
    assert_equal_posteriors(compute_posterior(outputs, labels), expected)
    assert not has_additional_annotations(labels) and has_additional_annotations(build_labels(truth, [truth]))


def test_source_that_is_a_worse_function_of_the_inputs_does_not_displace_the_labels():
    truth, features = build_inputs(3000, separation=2.5)
    labels = build_labels(corrupt_labels(truth, 0.15), [(features[:, :3] + 2 * features[:, 3:6]).argmax(1)])
    outputs = replace(build_outputs(features, labels), out_of_fold=(1.5 * features[:, :3]).log_softmax(1))
    assert compute_accuracy(labels.sources.labels, truth) < 0.7
    model = LabelModel(outputs, labels)
    assert model.consensus.source_model.kappa.argmax() == 1
    assert compute_accuracy(model.posterior.target, truth) > 0.83


def test_annotated_and_verified_rows_outweigh_the_others_and_the_total_weight_is_unchanged():
    truth, _ = build_inputs()
    labels = add_checks(build_labels(truth, [keep_first_labels(truth, 100)]), truth, torch.tensor([200]))
    weights = LabelPosterior.from_given_labels(labels).upweight_annotated_positions(labels).weight
    assert (weights / weights[-1])[[0, 99, 100, 200]].tolist() == [4, 4, 1, 4]
    assert float(weights.mean()) == pytest.approx(1)


def test_answers_on_some_rows_correct_the_other_rows_and_give_no_noise_estimate():
    truth, features, given = build_biased_task()
    model = fit_model(features, build_labels(given, [keep_first_labels(corrupt_labels(truth, 0.05), 300)]))
    assert compute_accuracy(given[300:], truth[300:]) < 0.86
    assert compute_accuracy(model.posterior.target[300:], truth[300:]) > 0.94
    assert is_source_informative(model, "source_0") and estimate_noise_rate(model) is None


@pytest.mark.parametrize("source_type", ["random", "constant", "copy"])
@pytest.mark.parametrize("count", [300, SIZE])
def test_uninformative_source_changes_nothing(source_type, count):
    truth, features = build_inputs()
    given = corrupt_labels(truth, 0.2)
    votes = {"random": torch.randint(NUM_CLASSES, (SIZE,)), "constant": torch.zeros_like(given), "copy": given}
    model = fit_model(features, build_labels(given, [keep_first_labels(votes[source_type], count)]))
    assert_equal_posteriors(model.posterior, fit_model(features, build_labels(given)).posterior)
    assert not is_source_informative(model, "source_0") and not model.has_additional_evidence
    assert estimate_source_reliability(model).is_reliable.tolist() == [True, source_type == "copy"]


@pytest.mark.parametrize("seed", range(4))
def test_few_random_answers_change_nothing(seed):
    torch.manual_seed(seed)
    _, features, given = build_biased_task()
    model = fit_model(features, build_labels(given, [keep_first_labels(torch.randint(NUM_CLASSES, (SIZE,)), 30)]))
    assert_equal_posteriors(model.posterior, fit_model(features, build_labels(given)).posterior)
    assert estimate_source_reliability(model).is_reliable.tolist() == [True, False]
    assert not is_source_reliable(model, "source_0")


def test_source_replaces_original_labels_that_are_random():
    truth, features = build_inputs()
    model = fit_model(features, build_labels(torch.randint(NUM_CLASSES, (SIZE,)), [corrupt_labels(truth, 0.05)]))
    assert compute_accuracy(model.posterior.target, truth) > 0.92
    assert estimate_source_reliability(model).is_reliable.tolist() == [False, True]


def test_copies_of_a_weak_source_do_not_outvote_a_strong_source():
    truth, features = build_inputs()
    weak, strong = corrupt_labels(truth, 0.35), corrupt_labels(truth, 0.08)
    model = fit_model(features, build_labels(None, [weak, weak, corrupt_labels(weak, 0.03), strong]))
    assert compute_accuracy(model.posterior.target, truth) > 0.92


def test_accuracy_estimates_are_close_and_their_intervals_contain_the_truth():
    truth, features = build_inputs()
    columns = [corrupt_labels(truth, 0.3), corrupt_labels(truth, 0.1), truth.where(truth != 2, 0)]
    columns.append(keep_first_labels(corrupt_labels(truth, 0.2), 150))
    reliability = estimate_source_reliability(fit_model(features, build_labels(columns[0], columns[1:])))
    expected = np.array([compute_accuracy(votes[votes >= 0], truth[votes >= 0]) for votes in columns])
    assert reliability.names == ("label", "source_0", "source_1", "source_2")
    assert reliability.annotation_count.tolist() == [SIZE, SIZE, SIZE, 150]
    assert reliability.accuracy == pytest.approx(expected, abs=0.03)
    assert (reliability.accuracy_low < expected).all() and (expected < reliability.accuracy_high).all()
    assert reliability.class_accuracy[2] == pytest.approx([0.5, 1, np.nan], abs=0.06, nan_ok=True)


def test_broad_rule_does_not_outvote_specific_rules():
    truth, features = build_inputs(separation=3.0)
    rules = [torch.where(features[:, class_id] > 3, class_id, UNLABELLED) for class_id in range(NUM_CLASSES)]
    broad_rule = torch.where(torch.rand(SIZE) < 0.7, 0, UNLABELLED)
    model = fit_model(features, build_labels(None, [*rules, broad_rule]))
    assert compute_accuracy(model.posterior.target, truth) > 0.9


def test_broad_rule_of_a_frequent_class_is_kept():
    truth = (torch.rand(SIZE) < 0.1).long()
    features = torch.randn(SIZE, 7) + 3 * one_hot(truth, 7)

    def build_rule(class_id, recall, false_positive_rate):
        is_firing = torch.rand(SIZE) < torch.where(truth == class_id, recall, false_positive_rate)
        return torch.where(is_firing, class_id, UNLABELLED)

    rules = [build_rule(0, 0.9, 0.1), build_rule(0, 0.03, 0.0), build_rule(1, 0.5, 0.005)]
    assert compute_accuracy(fit_model(features, build_labels(None, rules, 2)).posterior.target, truth) > 0.97


def test_unlabelled_rows_get_soft_targets_and_discarded_rows_get_none():
    truth, features = build_inputs(separation=3.0)
    labels = build_labels(None, [keep_first_labels(corrupt_labels(truth, 0.1), 200)])
    labels = replace(labels, sources=replace(labels.sources, discarded_indices=torch.tensor([SIZE - 1])))
    posterior = fit_model(features, labels).posterior
    assert compute_accuracy(posterior.target[200:], truth[200:]) > 0.9
    assert (posterior.weight[:-1] > 0).all() and posterior.weight[-1] == 0 and posterior.target[-1] == UNLABELLED
    assert not posterior.flagged.any()
    classes, weights = posterior.get_soft_targets(labels, torch.arange(SIZE - 1))
    assert (classes[0] != classes[1]).all() and (weights[0] >= weights[1]).all()


def test_single_source_keeps_its_labels_where_the_inputs_say_nothing():
    truth, features = build_inputs(separation=0.0)
    model = fit_model(features, build_labels(None, [keep_first_labels(truth, 300)]))
    assert compute_accuracy(model.posterior.target[:300], truth[:300]) == 1


def test_many_classes_and_sparse_workers_beat_the_majority_vote_beyond_the_fitted_sample(monkeypatch):
    monkeypatch.setattr(consensus, "MAX_FITTED_ROWS", 600)
    truth, features = build_inputs(num_classes=77)
    workers = torch.rand(SIZE, 20).argsort(1)[:, :3]
    columns = [
        corrupt_labels(truth, 0.1 if worker % 2 else 0.7, 77).where((workers == worker).any(1), UNLABELLED)
        for worker in range(20)
    ]
    majority = sum(one_hot(votes.clamp(min=0), 77) * (votes >= 0)[:, None] for votes in columns).argmax(1)
    model = fit_model(features, build_labels(None, columns, 77))
    assert len(model.consensus.rows) == 600
    assert compute_accuracy(model.posterior.target, truth) > compute_accuracy(majority, truth) + 0.1


def test_result_does_not_depend_on_the_order_of_annotations_or_the_global_seed():
    truth, features, given = build_biased_task()
    labels = build_labels(given, [keep_first_labels(corrupt_labels(truth, 0.1), 300), corrupt_labels(truth, 0.3)])
    shuffled = replace(labels, sources=labels.sources.select(torch.randperm(len(labels.sources.indices))))
    expected = fit_model(features, labels).posterior
    torch.manual_seed(1)
    assert_equal_posteriors(fit_model(features, shuffled).posterior, expected)


def test_checks_correct_a_bias_that_all_sources_share():
    truth, features, given = build_biased_task()
    labels = build_labels(corrupt_labels(given, 0.1), [corrupt_labels(given, 0.1)])
    model = fit_model(features, add_checks(labels, truth, torch.arange(100)))
    baseline = fit_model(features, labels)
    assert compute_accuracy(model.posterior.target, truth) > compute_accuracy(baseline.posterior.target, truth) + 0.05
    _, low, high = estimate_noise_rate(model)
    assert low < 1 - compute_accuracy(labels.given, truth) < high


def test_gold_rows_without_an_earlier_label_correct_other_rows():
    truth, features, given = build_biased_task()
    labels = add_checks(build_labels(given), truth, torch.arange(200))
    labels = replace(labels, before_review=torch.full_like(given, UNLABELLED))
    model = fit_model(features, labels)
    assert (
        compute_accuracy(model.posterior.target[200:], truth[200:]) > compute_accuracy(given[200:], truth[200:]) + 0.03
    )
    assert estimate_noise_rate(model) is None


def test_one_correction_among_many_classes_does_not_become_every_suggestion():
    truth, features = build_inputs(num_classes=77)
    labels = build_labels(truth.index_fill(0, torch.tensor([3]), (truth[3] + 5) % 77), num_classes=77)
    outputs = replace(build_outputs(features, labels), alternative_fraction=torch.full((SIZE,), 0.03))
    posterior = compute_posterior(outputs, add_checks(labels, truth, torch.arange(4)))
    assert posterior.alternative.bincount().max() < 0.1 * SIZE and not posterior.flagged.any()


def build_multi_label_task(column_count=8):
    features = torch.randn(400, column_count + 4)
    truth = (features[:, :column_count] + 0.3 * torch.randn(400, column_count) > 1).long().flatten()
    labels = LabelSet.unverified(truth * (torch.rand(len(truth)) < 0.6), 2)
    return truth, features, replace(labels, examples=torch.arange(len(truth)) // column_count, columns=column_count)


def test_one_confirmed_multi_label_suspect_keeps_the_other_flags():
    truth, features, labels = build_multi_label_task()
    error_probability = torch.where(truth != labels.given, 0.55 + 0.44 * torch.rand(len(truth)), 0.01)
    outputs = replace(build_outputs(features, labels), error_probability=error_probability)
    positions = torch.arange(8) + error_probability.argmax() // 8 * 8
    posterior = compute_posterior(outputs, add_checks(labels, labels.given, positions))
    assert posterior.flagged.sum() > 0.8 * (error_probability > 0.5).sum()


def test_multi_label_source_restores_missing_labels_on_other_rows():
    truth, features, labels = build_multi_label_task()
    sources = build_sources([keep_first_labels(corrupt_labels(truth, 0.02, 2), 1600)])
    model = fit_model(features, replace(labels, sources=sources))
    error_count = (labels.given != truth)[1600:].sum()
    assert (model.posterior.target != truth)[1600:].sum() < 0.75 * error_count
    assert estimate_source_reliability(model).class_accuracy.shape == (2, 8)


def test_token_source_corrects_other_sentences_and_selection_returns_sentences():
    truth, features, given = build_biased_task()
    labels = build_labels(given, [keep_first_labels(corrupt_labels(truth, 0.05), 300)])
    model = fit_model(features, replace(labels, examples=torch.arange(SIZE) // 10))
    assert compute_accuracy(model.posterior.target[300:], truth[300:]) > 0.94
    assert sorted(select_informative_examples(model, torch.arange(30, 120), 500).tolist()) == list(range(30, 120))


def fit_regression_model(features, values, columns):
    labels = build_labels(torch.where(values.isnan(), UNLABELLED, 0), columns, 2)
    return fit_model(features, replace(labels, values=values))


def test_numeric_consensus_weights_sources_by_precision_and_ignores_outliers():
    features = torch.randn(SIZE, 8)
    truth = 100 + 10 * features[:, 0] + 5 * torch.randn(SIZE)
    values = truth + 6 * torch.randn(SIZE)
    values[:40], values[-100:] = 10 * values[:40], torch.nan
    columns = [truth + 2 * torch.randn(SIZE), values.clone(), torch.full((SIZE,), 100.0), truth[torch.randperm(SIZE)]]
    model = fit_regression_model(features, values, columns)
    posterior, reliability = model.posterior, estimate_source_reliability(model)
    assert (posterior.target - truth).square().mean().sqrt() < 2.2 and (posterior.weight == 1).all()
    assert posterior.flagged[:40].all() and posterior.flagged[40:].float().mean() < 0.02
    assert reliability.is_reliable.tolist() == [True, True, True, False, False]
    assert reliability.accuracy[1] == pytest.approx(1 - 4 / 125, abs=0.03)


def test_checked_number_is_kept_against_the_sources():
    features = torch.randn(SIZE, 8)
    labels = build_labels(torch.zeros(SIZE, dtype=torch.long), [features[:, 0] + 0.1 * torch.randn(SIZE)], 2)
    labels = add_checks(labels, torch.ones(SIZE, dtype=torch.long), torch.tensor([0]))
    values = features[:, 0].index_fill(0, torch.tensor([0]), 50)
    posterior = fit_model(features, replace(labels, values=values, values_before_review=features[:, 0])).posterior
    assert posterior.target[0] == 50 and posterior.weight[0] == 1


def test_selection_is_deterministic_and_works_without_any_label():
    _, features = build_inputs()
    model, candidates = fit_model(features, build_labels(torch.full((SIZE,), UNLABELLED))), torch.arange(100, 600)
    selected = select_informative_examples(model, candidates, 50)
    assert len(selected.unique()) == 50 and torch.isin(selected, candidates).all()
    assert torch.equal(selected, select_informative_examples(model, candidates, 50))
    assert is_source_informative(model, "model") and estimate_source_reliability(model).names == ()


def test_gain_of_a_check_changes_by_less_than_a_factor_of_two_within_five_checks():
    truth, features, given = build_biased_task()
    counts = range(20, 70, 5)
    models = [fit_model(features, add_checks(build_labels(given), truth, torch.arange(count))) for count in counts]
    log_gains = np.log2([estimate_check_gain(model) for model in models])
    assert np.abs(np.diff(log_gains)).max() < 1
