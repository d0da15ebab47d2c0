"""The review loop, with verified labels in place of a reviewer, against other uses of the same number of checks."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from hf_robusttrainer import LabelReport, RobustTrainer
from hf_robusttrainer.detection import DetectorOutputs

from .experiments import MAX_LENGTH, Result, get_training_settings, run_benchmark, score_fit
from .fitting import Auditor, Fit, get_grouping_settings
from .methods import find_cleanlab_issues, fit_rows
from .run import compute_calibration_error
from .tasks import Split, Task, build_herzig_split, build_sampled_split

CHECKS, ROUND_SIZE, DRAWS, RIVAL_EPOCHS = 100, 50, 20, 20
TRAINING_SIZE = 4000
RARE_CLASS_FRACTION, MISSED_FRACTION = 0.2, 0.75
REVIEW_COLUMNS = {
    "label_verified": "verified",
    "label_before_review": "label_before_review",
    "label_check_chance": "check_chance",
}


def build_rare_class_split(data_dir: str, run: int) -> Split:
    """AG News with true labels, but class 0 has 6% of the rows, and 75% of those are labelled as class 1."""
    split, rng = build_sampled_split("noisyag_med", 5000, data_dir, run), np.random.default_rng(run)
    is_kept = (split.true_labels != 0) | (rng.random(len(split.labels)) < RARE_CLASS_FRACTION)
    truth = split.true_labels[is_kept]
    labels = np.where((truth == 0) & (rng.random(len(truth)) < MISSED_FRACTION), 1, truth)
    is_tested = (split.test_labels != 0) | (rng.random(len(split.test_labels)) < RARE_CLASS_FRACTION)
    return Split(split.inputs[is_kept], labels, truth, split.test_inputs[is_tested], split.test_labels[is_tested])


SPLIT_BUILDERS: dict[str, Callable[[str, int], Split]] = {
    "herzig": partial(build_herzig_split, folds=4),
    "trec": partial(build_sampled_split, "trec_weak", TRAINING_SIZE),
    "noisyag": partial(build_sampled_split, "noisyag_med", TRAINING_SIZE),
    "rare_class": build_rare_class_split,
}


def simulate_checks(report: LabelReport, answers: Any, count: int) -> LabelReport:
    """Answer rounds of `report.to_check` from `answers` until `count` rows are verified."""
    while remaining_count := count - int(report.rows["verified"].sum()):
        rows = report.to_check(min(ROUND_SIZE, remaining_count))["row"]
        report = report.update(report.decide({row: answers[row] for row in rows}))
    return report


def get_review_columns(report: LabelReport) -> dict[str, np.ndarray]:
    """Return the dataset columns that `apply_decisions` would write."""
    return {"label": report.rows["label"].to_numpy()} | {
        column: report.rows[name].to_numpy() for column, name in REVIEW_COLUMNS.items()
    }


@dataclass
class ReviewExperiment:
    task: Task
    split: Split
    run: int

    @cached_property
    def report(self) -> LabelReport:
        return Fit(self.task, self.split, self.run, Auditor).trainer.label_report()

    @cached_property
    def is_checked(self) -> np.ndarray:
        return simulate_checks(self.report, self.split.true_labels, CHECKS).rows["verified"].to_numpy()

    def correct_labels(self, is_checked: np.ndarray | bool) -> Split:
        return replace(self.split, labels=np.where(is_checked, self.split.true_labels, self.split.labels))

    def train_baseline(self, is_checked: np.ndarray | bool = False) -> Result:
        return score_fit(fit_rows(slice(None), self.task, self.correct_labels(is_checked), self.run), self.split)

    def train_with_checks(self, count: int, reviewer_error_rate: float = 0.0) -> Result:
        split, rng = self.split, np.random.default_rng(self.run)
        size = len(split.labels)
        offsets = (rng.random(size) < reviewer_error_rate) * rng.integers(1, split.num_classes, size)
        answers = (split.true_labels + offsets) % split.num_classes
        columns = get_review_columns(simulate_checks(self.report, answers, count)) if count else None
        return score_fit(Fit(self.task, split, self.run, RobustTrainer, columns=columns), split) | {"checks": count}

    def train_on_checks_alone(self) -> Result:
        task = replace(self.task, settings=self.task.settings | {"num_train_epochs": RIVAL_EPOCHS})
        return score_fit(fit_rows(self.is_checked, task, self.correct_labels(True), self.run), self.split)

    def fine_tune_on_checks(self) -> Result:
        split, noisy_fit = self.split, fit_rows(slice(None), self.task, self.split, self.run)
        subset = replace(split, inputs=split.inputs[self.is_checked], labels=split.true_labels[self.is_checked])
        settings: dict[str, Any] = get_grouping_settings(self.task) | {"num_train_epochs": RIVAL_EPOCHS // 2}
        backbone = (noisy_fit.trainer.model, noisy_fit.tokenizer)
        return score_fit(Fit(self.task, subset, self.run, build=lambda *_: backbone, **settings), split)

    def train_with_cleanlab_checks(self) -> Result:
        scores = find_cleanlab_issues(self.task, self.split, self.run)[0]
        return self.train_baseline(np.argsort(np.argsort(-scores)) < CHECKS)

    def measure_estimates(self) -> Result:
        """Return means over `DRAWS` samples of checks. Each permutation of the rows gives another sample."""
        report, split, measurements = self.report, self.split, []
        assert report.detector_outputs is not None
        is_wrong = split.labels != split.true_labels
        for draw in range(DRAWS):
            order = np.random.default_rng(draw).permutation(len(is_wrong))
            rows = report.rows.iloc[order].reset_index(drop=True).assign(row=np.arange(len(order)))
            outputs = DetectorOutputs(**{name: values[order] for name, values in vars(report.detector_outputs).items()})
            updated = simulate_checks(
                replace(report, rows=rows, detector_outputs=outputs), split.true_labels[order], CHECKS
            )
            rate, low, high = updated.noise_estimate() or (np.nan,) * 3
            unchecked = updated.rows[~updated.rows["verified"]]
            truth, scores = is_wrong[order][unchecked.index], unchecked["score"].to_numpy()
            rate_error, is_covered = abs(rate - is_wrong.mean()), low <= is_wrong.mean() <= high
            measurements.append(
                (roc_auc_score(truth, scores), compute_calibration_error(scores, truth), rate_error, is_covered)
            )
        names = ("auc", "calibration_error", "rate_error", "coverage")
        means = dict(zip(names, np.mean(measurements, 0).tolist(), strict=True))
        first_auc = float(roc_auc_score(is_wrong, report.rows["score"]))
        return means | {"wrong": float(is_wrong.mean()), "first_auc": first_auc}


STEPS: dict[str, Callable[[ReviewExperiment], Result]] = {
    "plain": ReviewExperiment.train_baseline,
    "verified": partial(ReviewExperiment.train_baseline, is_checked=True),
    "ours_0": partial(ReviewExperiment.train_with_checks, count=0),
    "ours_100": partial(ReviewExperiment.train_with_checks, count=CHECKS),
    "ours_tenth": partial(ReviewExperiment.train_with_checks, count=TRAINING_SIZE // 10),
    "ours_100_erring": partial(ReviewExperiment.train_with_checks, count=CHECKS, reviewer_error_rate=0.1),
    "checked_alone": ReviewExperiment.train_on_checks_alone,
    "noisy_then_checked": ReviewExperiment.fine_tune_on_checks,
    "cleanlab_order": ReviewExperiment.train_with_cleanlab_checks,
    "estimates": ReviewExperiment.measure_estimates,
}


def build_steps(flags: argparse.Namespace, task_name: str, run: int) -> dict[str, Callable[[], Result]]:
    settings = get_training_settings(flags.backbone)
    task = Task(SPLIT_BUILDERS[task_name], flags.backbone, settings, ("macro_f1",), max_length=MAX_LENGTH)
    experiment = ReviewExperiment(task, task.build(flags.data_dir, run), run)
    return {name: partial(step, experiment) for name, step in STEPS.items()}


def main(argv: list[str] | None = None) -> None:
    run_benchmark("review", list(SPLIT_BUILDERS), build_steps, argv)


if __name__ == "__main__":
    main()
