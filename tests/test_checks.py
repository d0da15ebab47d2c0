"""What a report learns from checked rows, with label noise that depends on the inputs."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from datasets import Dataset, concatenate_datasets
from sklearn.metrics import f1_score, roc_auc_score

from hf_robusttrainer import LabelReport, apply_decisions
from hf_robusttrainer.detection import DetectorOutputs

from .support import build_trainer, compute_accuracy, run_training

SIZE = 1500
LARGE_BATCHES = {"per_device_train_batch_size": 100, "per_device_eval_batch_size": 2000}


@cache
def build_dataset(size=SIZE, seed=0):
    """Class 1 is labelled 0 wherever the fourth feature is positive, and class 2 is rare."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, size, p=[0.5, 0.47, 0.03])
    features = (rng.normal(size=(size, 6)) + 4 * np.eye(6)[truth]).astype("f")
    features[:, 3] += 2 * np.sign(features[:, 3])
    labels = np.where((truth == 1) & (features[:, 3] >= 0), 0, truth)
    return Dataset.from_dict({"features": features, "label": labels, "truth": truth})


TRUTH = np.array(build_dataset()["truth"])
IS_WRONG = np.array(build_dataset()["label"]) != TRUTH


@cache
def get_report():
    return build_trainer(data=build_dataset(), **LARGE_BATCHES).audit()


@cache
def get_noisy_trainer():
    return run_training(data=build_dataset(), **LARGE_BATCHES)


def check_rows(report, round_sizes=(50, 50), answers=TRUTH):
    for count in round_sizes:
        report = report.update(report.decide({row: int(answers[row]) for row in report.to_check(count)["row"]}))
    return report


@cache
def get_checked_report():
    return check_rows(get_report())


def compute_auc(report):
    unchecked = report.rows[~report.rows["verified"]]
    return roc_auc_score(IS_WRONG[unchecked.index], unchecked["score"])


def test_hundred_checks_reveal_noise_that_the_labels_alone_do_not():
    before, after = get_report(), get_checked_report()
    assert before.rows["flagged"].mean() < 0.03 and before.noise_estimate() is None
    assert not before.rows["verified"].any() and after.rows["verified"].sum() == 100
    suspects = after.suspects()
    assert compute_auc(after) > 0.97 and f1_score(IS_WRONG[suspects.index], suspects["flagged"]) > 0.85
    rate, low, high = after.noise_estimate()
    assert low < IS_WRONG.mean() < high and abs(rate - IS_WRONG.mean()) < 0.04 and f"{rate:.1%}" in str(after)
    by_label = after.classes().set_index("label")
    assert by_label.loc["0", "noise_low"] < 0.32 < by_label.loc["0", "noise_high"]
    assert by_label.loc["1", "noise_rate"] < 0.05
    remaining_count, low, high = after.progress().wrong_left
    assert low <= remaining_count <= high and abs(remaining_count - IS_WRONG[suspects.index].sum()) < 60


@pytest.mark.parametrize("error_rate", [0, 0.1])
def test_training_uses_the_checks_and_keeps_the_noise_estimate(error_rate):
    rng = np.random.default_rng(0)
    answers = (TRUTH + (rng.random(SIZE) < error_rate) * rng.integers(1, 3, SIZE)) % 3
    report, test_dataset = check_rows(get_report(), answers=answers), build_dataset(seed=1)
    trainer = run_training(data=apply_decisions(build_dataset(), report.decide({})), **LARGE_BATCHES)
    assert compute_accuracy(trainer, test_dataset) > compute_accuracy(get_noisy_trainer(), test_dataset) + 0.12
    assert trainer.label_report().noise_estimate() == pytest.approx(report.noise_estimate(), abs=0.005)
    trainer.create_model_card()
    assert "90% interval" in Path("out/README.md").read_text()


def test_rows_to_check_are_unchecked_deterministic_and_cover_every_class():
    report = get_report()
    first_rows = report.to_check(25)
    assert first_rows.columns.equals(report.suspects(1).columns)
    assert first_rows.equals(replace(report).to_check(100)[:25])
    assert set(report.to_check(3)["label"]) == {0, 1, 2}
    assert set(first_rows["row"]).isdisjoint(check_rows(report, [25]).to_check()["row"])


def test_checks_outside_the_sample_improve_the_scores_and_give_no_estimate():
    rows = [*np.flatnonzero(IS_WRONG)[:60], *np.flatnonzero(~IS_WRONG)[:20]]
    report = get_report().update(get_report().decide({int(row): int(TRUTH[row]) for row in rows}))
    assert compute_auc(report) > 0.95 and report.noise_estimate() is None
    assert check_rows(report).noise_estimate().rate == pytest.approx(IS_WRONG.mean(), abs=0.04)


def test_interval_contains_the_noise_rate_for_most_samples():
    def is_covered(seed):
        report, order = get_report(), np.random.default_rng(seed).permutation(SIZE)
        rows = report.rows.iloc[order].reset_index(drop=True).assign(row=np.arange(SIZE))
        outputs = DetectorOutputs(**{name: values[order] for name, values in vars(report.detector_outputs).items()})
        permuted_report = replace(report, rows=rows, detector_outputs=outputs)
        _, low, high = check_rows(permuted_report, [40], TRUTH[order]).noise_estimate()
        return low <= IS_WRONG.mean() <= high and high - low < 0.25

    assert np.mean([is_covered(seed) for seed in range(20)]) >= 0.8


def test_checks_without_corrections_bound_the_noise_rate_and_have_no_further_gain():
    clean_dataset = build_dataset().remove_columns("label").rename_column("truth", "label")
    report = check_rows(build_trainer(data=clean_dataset, **LARGE_BATCHES).audit())
    rate, low, high = report.noise_estimate()
    assert low < 0.002 and rate < 0.01 < high < 0.04 and report.rows["flagged"].mean() < 0.01
    assert not report.progress().is_paying and check_rows(get_report(), [25]).progress().is_paying


def test_loaded_report_gives_the_same_update():
    get_report().save("report")
    assert check_rows(LabelReport.load("report")).to_pandas().equals(get_checked_report().to_pandas())
    get_checked_report().save("checked")
    assert LabelReport.load("checked").noise_estimate() == get_checked_report().noise_estimate()


def test_report_of_format_1_asks_for_a_new_audit():
    report = LabelReport.load(Path(__file__).parent / "stored/v1/bilstm")
    assert len(report.to_check(5)) == 5 and report.noise_estimate() is None
    with pytest.raises(ValueError, match="needs a new audit"):
        report.update(report.decide({0: 1}))


def test_update_applies_discards_and_rejects_decisions_for_other_data():
    report = get_report()
    rows = report.update(report.decide({0: None, 1: 2})).to_pandas()
    assert rows["label"][:2].tolist() == [-100, 2] and rows["verified"][:2].tolist() == [False, True]
    with pytest.raises(ValueError, match="made for other data"):
        report.update(build_trainer(data=build_dataset(200, seed=1)).audit().decide({0: 1}))


def test_checks_of_unseen_rows_estimate_the_models_true_quality():
    trainer = get_noisy_trainer()
    dataset = concatenate_datasets([build_dataset(1000, seed=1), build_dataset().select(range(200))])
    report, truth = trainer.audit(dataset), np.array(dataset["truth"])
    assert report.rows["in_training"][1000:].all() and report.rows["in_training"][:1000].mean() < 0.02
    assert report.model_quality() is None
    quality, predictions = check_rows(report, (75, 75), truth).model_quality(), report.rows["prediction"][:1000]
    expected = {
        "accuracy": (predictions == truth[:1000]).mean(),
        "macro_f1": f1_score(truth[:1000], predictions, average="macro"),
    }
    assert (predictions == dataset["label"][:1000]).mean() > expected["accuracy"] + 0.15
    for name, (value, low, high) in quality.items():
        assert low < value < high and abs(value - expected[name]) < 0.05, name
    with pytest.raises(ValueError, match=r"trainer.audit\(dataset\)"):
        trainer.label_report().model_quality()


def test_list_of_only_corrections_does_not_flag_correct_labels():
    corrections = {int(row): int(TRUTH[row]) for row in np.flatnonzero(IS_WRONG)[:30]}
    rows = get_report().update(get_report().decide(corrections)).to_pandas()
    assert rows["label"][list(corrections)].tolist() == list(corrections.values())
    assert rows["flagged"][~IS_WRONG].mean() < 0.02
