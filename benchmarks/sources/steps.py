"""The measurements on one dataset with one seed."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from hf_robusttrainer import LabelReport, RobustTrainer, RobustTrainingArguments

from ..experiments import MAX_LENGTH, Result, get_training_settings, score_fit
from ..fitting import Auditor, Fit
from ..methods import fit_rows
from ..review import CHECKS, get_review_columns, simulate_checks
from ..tasks import Split, Task
from . import rivals
from .data import DATASETS, load_dataset

WEAK_MODEL_COLUMN = "llm_mistral_3b"
# Accuracy estimates are scored for sources with at least this many annotations.
MIN_ANNOTATION_COUNT = 100


@dataclass
class SourceExperiment:
    task: Task
    split: Split
    votes: pd.DataFrame
    seed: int

    @cached_property
    def is_annotated(self) -> np.ndarray:
        return (self.votes >= 0).any(axis=1).to_numpy()

    @cached_property
    def report(self) -> LabelReport:
        return self.fit(self.votes, Auditor).trainer.label_report()

    def fit(self, votes: pd.DataFrame, trainer_class: type, review_columns: dict | None = None) -> Fit:
        columns = {name: votes[name].to_numpy() for name in votes} | (review_columns or {})
        names = list(votes.columns) or None
        return Fit(
            self.task,
            self.split,
            self.seed,
            trainer_class,
            RobustTrainingArguments,
            columns,
            label_source_columns=names,
        )

    def train_with_sources(self, votes: pd.DataFrame) -> Result:
        return score_fit(self.fit(votes, RobustTrainer), self.split)

    def train_with_checks(self) -> Result:
        review_columns = get_review_columns(simulate_checks(self.report, self.split.true_labels, CHECKS))
        return score_fit(self.fit(self.votes, RobustTrainer, review_columns), self.split)

    def train_baseline(self, labels: np.ndarray) -> Result:
        return score_fit(fit_rows(labels >= 0, self.task, replace(self.split, labels=labels), self.seed), self.split)

    def train_on_aggregate(self, aggregate: Callable[[pd.DataFrame, int, int], np.ndarray]) -> Result:
        labels = self.split.labels.copy()
        labels[self.is_annotated] = aggregate(self.votes[self.is_annotated], self.split.num_classes, self.seed)
        return self.train_baseline(labels)

    def measure_consensus(self) -> Result:
        """Return each aggregator's accuracy on the annotated training rows."""
        votes, num_classes = self.votes[self.is_annotated], self.split.num_classes
        assert self.report.detector_outputs is not None
        embedding = self.report.detector_outputs.embedding.cpu().numpy()[self.is_annotated]
        predictions = {
            "majority": rivals.compute_majority_vote(votes, num_classes, self.seed),
            "dawid_skene": rivals.compute_dawid_skene(votes),
            "crowdlab": rivals.compute_crowdlab(votes, embedding, num_classes, self.seed),
            "ours": self.report.rows["suggested_label"].to_numpy()[self.is_annotated],
        }
        truth = self.split.true_labels[self.is_annotated]
        return {name: float((labels == truth).mean()) for name, labels in predictions.items()}

    def measure_reliability(self) -> Result:
        sources = self.report.sources().set_index("source")
        sources = sources[sources["annotation_count"] >= MIN_ANNOTATION_COUNT]
        votes = self.votes[sources.index]
        accuracy = votes.eq(self.split.true_labels, axis=0).sum() / (votes >= 0).sum()
        errors = (sources["accuracy"] - accuracy).abs()
        return {
            "source_count": len(sources),
            "mean_error": float(errors.mean()),
            "max_error": float(errors.max()),
            "coverage": float(accuracy.between(sources["accuracy_low"], sources["accuracy_high"]).mean()),
        }


def _build_second_source_steps(experiment: SourceExperiment, model_column: str) -> dict[str, Callable[[], Result]]:
    split, votes = experiment.split, experiment.votes
    added_sources = {
        "ours": votes[model_column],
        "ours_random": np.random.default_rng(experiment.seed).integers(split.num_classes, size=len(votes)),
        "ours_constant": np.zeros(len(votes), np.int64),
        "ours_copy": split.labels,
    }
    if WEAK_MODEL_COLUMN in votes:
        added_sources["ours_weak"] = votes[WEAK_MODEL_COLUMN]
    steps: dict[str, Callable[[], Result]] = {
        "plain": partial(experiment.train_baseline, split.labels),
        "verified": partial(experiment.train_baseline, split.true_labels),
        "model_alone": partial(experiment.train_baseline, votes[model_column].to_numpy()),
        "ours_no_source": partial(experiment.train_with_sources, pd.DataFrame()),
    }
    for name, labels in added_sources.items():
        steps[name] = partial(experiment.train_with_sources, pd.DataFrame({"added_source": labels}))
    return steps


def build_steps(flags: argparse.Namespace, task_name: str, seed: int) -> dict[str, Callable[[], Result]]:
    dataset = DATASETS[task_name]
    split, votes = load_dataset(dataset, flags.data_dir, seed)
    settings = get_training_settings(flags.backbone)
    task = Task(lambda *_: split, flags.backbone, settings, ("macro_f1",), max_length=MAX_LENGTH)
    experiment = SourceExperiment(task, split, votes, seed)
    if dataset.model_column is not None:
        return _build_second_source_steps(experiment, dataset.model_column)
    steps: dict[str, Callable[[], Result]] = {
        "consensus": experiment.measure_consensus,
        "reliability": experiment.measure_reliability,
    }
    if task_name == "trec_rules":
        steps |= {
            "plain": partial(experiment.train_on_aggregate, rivals.compute_majority_vote),
            "snorkel": partial(experiment.train_on_aggregate, rivals.compute_snorkel),
            "verified": partial(experiment.train_baseline, split.true_labels),
            "ours": partial(experiment.train_with_sources, votes),
            "ours_100": experiment.train_with_checks,
        }
    return steps
