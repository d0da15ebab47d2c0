"""Scoring the model that `train` has trained, beside its baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..recipe.training import Trained
from ..tasks import create_scorer
from ..tasks.base.scoring import Scorer
from .baselines import get_max_baseline_rows, predict_with_tfidf
from .classifier import Classifier
from .comparison import Comparison, Rival
from .evaluate import describe_seen_rows
from .labelled_data import get_evaluation_labels, get_label_array
from .training_run import TrainingRun, compute_outputs


@dataclass(frozen=True)
class Evaluation:
    """What `train` saves and prints about its model.

    Args:
        metrics (`dict[str, float]`): For `eval_results.json`. Those that start with `eval_` also go to the card.
        config_updates (`dict`): The thresholds, as attributes of the model's config.
        scores (`str`): The model's scores, formatted for the terminal.
        comparison (`str`): Its comparison with the baselines.
        thresholds (`str`): Its thresholds, if the task has any to select.
    """

    metrics: dict[str, float]
    config_updates: dict[str, Any]
    scores: str
    comparison: str
    thresholds: str


def predict_with_previous_model(name: str, scorer: Scorer, rows: pd.DataFrame) -> Rival:
    classifier = Classifier(name, argument="--previous_model")
    if classifier.is_tabular or classifier.scorer.task != scorer.task:
        raise ValueError(f"{name} is not a text model for the task {scorer.task}. Name another --previous_model.")
    predictions = classifier.scorer.predict(classifier.compute_outputs(rows))
    return Rival(
        "previous", "the previous model", scorer.convert_predictions(predictions, classifier.scorer.class_names)
    )


def predict_with_plain_trainer(run: TrainingRun, training_rows: pd.DataFrame, rows: pd.DataFrame) -> Rival:
    run.print_message("Training with plain Trainer, for comparison.")
    trained = run.create_plain_trainer(training_rows)
    trained.trainer.train()
    outputs, _ = compute_outputs(trained, rows)
    return Rival("plain", "plain Trainer", create_scorer(trained.trainer.model.config).predict(outputs))


def predict_with_baselines(scorer: Scorer, training_rows: pd.DataFrame, rows: pd.DataFrame) -> list[Rival]:
    """Fit TF-IDF and a constant to the labelled `training_rows`."""
    labels, rivals = get_label_array(training_rows), []
    predictions = predict_with_tfidf(scorer, training_rows["text"], labels, rows["text"])
    if predictions is not None:
        title, max_rows = f"TF-IDF with {scorer.linear_model_name}", get_max_baseline_rows(scorer)
        rivals.append(Rival("tfidf", f"{title} on {max_rows:,} rows" if len(labels) > max_rows else title, predictions))
    constant = np.repeat(scorer.get_constant_prediction(labels)[None], len(rows), axis=0)
    return [*rivals, Rival("constant", f"always {scorer.to_answers(constant[:1])[0]!r}", constant)]


def evaluate_model(trained: Trained, rows: pd.DataFrame, rivals: list[Rival], precision: float | None) -> Evaluation:
    outputs, saved_metrics = compute_outputs(trained, rows)
    scorer, labels = create_scorer(trained.trainer.model.config), get_evaluation_labels(rows)
    metrics = scorer.evaluate(outputs, labels, precision)
    saved_metrics |= {f"eval_{name}": metrics[name] for name in ("rows", "checked_rows", *scorer.saved_metrics)}
    notes = [describe_seen_rows(scorer, metrics)]
    if trained.trainer.args.load_best_model_at_end:
        notes.append("These rows also picked the checkpoint, which inflates its scores.")
    comparison = Comparison(scorer, scorer.predict(outputs), rivals, labels.values, rows["group"].to_numpy())
    return Evaluation(
        metrics=saved_metrics | comparison.to_metrics(),
        config_updates=scorer.get_config_updates(metrics),
        scores="\n".join([*filter(None, notes), scorer.describe(metrics)]),
        comparison=comparison.describe(),
        thresholds=scorer.describe_thresholds(metrics),
    )
