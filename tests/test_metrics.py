"""The weighted metrics, the bootstrap, the confidence thresholds and their descriptions."""

import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn.metrics import f1_score, root_mean_squared_error
from transformers import BertConfig

from hf_robusttrainer.cli.comparison import Comparison, Rival
from hf_robusttrainer.metrics import class_scores, entity_f1
from hf_robusttrainer.metrics.thresholds import is_above_threshold, select_class_thresholds, select_threshold
from hf_robusttrainer.metrics.uncertainty import compare_predictions, compute_calibration
from hf_robusttrainer.metrics.weighted import multi_label_scores, regression_scores, single_label_scores
from hf_robusttrainer.tasks import create_scorer
from hf_robusttrainer.tasks.base.scoring import EvaluationLabels


def create_class_scorer(class_names):
    return create_scorer(BertConfig(id2label=dict(enumerate(class_names))))


def evaluate(scorer, probabilities, labels, precision=0.9):
    mask = np.zeros(len(labels), bool)
    return scorer.evaluate(probabilities, EvaluationLabels(np.asarray(labels), mask, mask), precision)


def sample_calibrated_predictions(generator, row_count, class_count):
    """Return probabilities, and labels that are drawn from them."""
    probabilities = generator.dirichlet(np.full(class_count, 0.3 / class_count), row_count)
    return probabilities, (probabilities.cumsum(1) > generator.random((row_count, 1))).argmax(1)


def test_weighted_metrics_equal_scikit_learn():
    generator = np.random.default_rng(0)
    weights = generator.integers(3, size=100)
    predictions, labels = generator.integers(3, size=(2, 100))
    expected = f1_score(labels, predictions, average="macro", sample_weight=weights)
    assert single_label_scores(predictions, labels, weights)["macro_f1"] == pytest.approx(expected)

    scores = regression_scores(predictions, labels, weights)
    assert scores["rmse"] == pytest.approx(root_mean_squared_error(labels, predictions, sample_weight=weights))
    assert scores["correlation"] == pytest.approx(pearsonr(predictions.repeat(weights), labels.repeat(weights))[0])
    assert regression_scores(np.full(100, 0.1), labels)["correlation"] == 0

    predictions, labels = generator.integers(2, size=(2, 100, 4))
    for average in ("macro", "micro"):
        expected = f1_score(labels, predictions, average=average, sample_weight=weights)
        assert multi_label_scores(predictions, labels, weights)[f"{average}_f1"] == pytest.approx(expected)


def test_class_scores_match_a_worked_example():
    scores = class_scores(np.eye(3)[[0, 0, 0, 1]], [0, 0, 1, 1], ["a", "b", "c"])
    expected = {"precision_a": 2 / 3, "recall_a": 1, "f1_a": 0.8, "recall_b": 0.5, "f1_c": 0, "micro_f1": 0.75}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_an_inside_tag_starts_an_entity_unless_it_continues_one():
    names = ["O", "B-PER", "I-PER", "I-LOC"]
    assert entity_f1([[2, 2, 3, 0, 2], [2]], [[1, 2, 3, 0, 1], [1]], names) == 1
    assert entity_f1([[1, 1, 0]], [[1, 2, 0]], names) == 0


def test_calibration_error_is_the_mean_gap():
    confidence, is_correct = np.repeat([0.5, 0.7, 0.9], 10), np.arange(30) >= 12
    assert compute_calibration(confidence, is_correct)[1] == pytest.approx((0.5 + 0.1 + 0.1) / 3)


def test_a_threshold_needs_enough_rows_for_its_lower_bound():
    # 0.025 ** (1 / 36) is the first such root above 0.9.
    assert select_threshold(np.full(35, 0.99), np.ones(35, bool), 0.9) is None
    assert select_threshold(np.full(36, 0.99), np.ones(36, bool), 0.9) == 0.99
    confidence, is_correct = np.repeat([0.5, 0.7, 0.9], 100), np.arange(300) >= 120
    thresholds = [select_threshold(confidence, is_correct, precision) for precision in (0.5, 0.8, 0.9, 1)]
    assert thresholds == [0.5, 0.7, 0.9, None]


@pytest.mark.parametrize("class_count", [3, 77])
def test_thresholds_reach_their_precision_on_new_rows(class_count):
    generator = np.random.default_rng(0)
    probabilities, labels = sample_calibrated_predictions(generator, 5000, class_count)
    precisions = []
    for _ in range(50):
        thresholds, _ = select_class_thresholds(*sample_calibrated_predictions(generator, 600, class_count), 0.9)
        is_accepted = is_above_threshold(probabilities, thresholds)
        assert is_accepted.mean() > 0.15
        precisions.append((probabilities.argmax(1) == labels)[is_accepted].mean())
    assert np.mean(np.array(precisions) >= 0.9) >= 0.9


def test_a_frequent_class_does_not_hide_the_errors_of_rare_ones():
    predictions, labels = np.repeat([0, 1, 2], [900, 20, 20]), np.repeat([0, 1, 0], [900, 10, 30])
    scorer = create_class_scorer(["Bug", "Story", "Epic"])
    metrics = evaluate(scorer, np.eye(3)[predictions] * 0.97 + 0.01, labels)
    assert scorer.get_config_updates(metrics)["confidence_thresholds"] == {"Bug": 0.98, "Story": None, "Epic": None}
    assert "All of them are predicted as 'Bug'" in scorer.describe_thresholds(metrics)


def test_duplicates_do_not_narrow_the_interval():
    ours, other, labels = np.random.default_rng(0).integers(3, size=(3, 100))
    table = compare_predictions(ours, other, labels, np.arange(100))
    assert np.allclose(table, compare_predictions(*np.tile([ours, other, labels, np.arange(100)], 5)))
    standard_error = np.std((ours == labels).astype(int) - (other == labels)) / 10
    assert table["high"]["accuracy"] - table["low"]["accuracy"] == pytest.approx(3.92 * standard_error, rel=0.15)
    assert not compare_predictions(ours, ours, labels, np.arange(100))[["low", "high"]].any(axis=None)


def test_no_lead_is_claimed_over_a_rival_that_learned_nothing():
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=200)
    rivals = [
        Rival("plain", "plain Trainer", np.zeros(200, int)),
        Rival("previous", "the previous model", generator.permutation(labels)),
        Rival("tfidf", "TF-IDF", np.where(np.arange(200) < 40, 1 - labels, labels)),
    ]
    text = Comparison(create_class_scorer(["Bug", "Story"]), labels, rivals, labels, np.arange(200)).describe()
    assert "Plain Trainer learned nothing: it always answers 'Bug'" in text
    assert "The previous model learned nothing" in text
    assert text.count("ahead of") == 1 and "is ahead of TF-IDF" in text


def test_many_classes_give_a_list_of_mistakes():
    scorer = create_class_scorer([f"c{number}" for number in range(150)])
    text = scorer.describe(evaluate(scorer, np.eye(150)[[7, 7, 5]], [0, 0, 5]))
    assert "c0 -> c7" in text and "100 largest of 150" in text and max(map(len, text.splitlines())) < 100
