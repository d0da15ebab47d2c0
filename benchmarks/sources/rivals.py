"""Other aggregators. `votes` has a column of class ids for each source, and each row has at least one vote."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.preprocessing import normalize


def compute_majority_vote(votes: pd.DataFrame, num_classes: int, seed: int) -> np.ndarray:
    """Ties are broken at random."""
    counts = np.stack([(votes == class_id).sum(axis=1) for class_id in range(num_classes)], axis=1)
    return (counts + np.random.default_rng(seed).random(counts.shape) / 2).argmax(1)


def fit_dawid_skene(rows: np.ndarray, source_ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Run crowd-kit's Dawid-Skene with its default settings, on one entry for each vote."""
    from crowdkit.aggregation import DawidSkene

    frame = pd.DataFrame({"task": rows, "worker": source_ids, "label": labels})
    return DawidSkene().fit_predict(frame).sort_index().to_numpy(np.int64)


def compute_dawid_skene(votes: pd.DataFrame) -> np.ndarray:
    rows, source_ids = np.nonzero(votes.to_numpy() >= 0)
    return fit_dawid_skene(rows, source_ids, votes.to_numpy()[rows, source_ids])


def compute_crowdlab(votes: pd.DataFrame, embedding: np.ndarray, num_classes: int, seed: int) -> np.ndarray:
    """Run cleanlab's CROWDLAB, with cross-validated logistic regression on the label model's own embedding."""
    from cleanlab.multiannotator import get_label_quality_multiannotator

    features, majority = normalize(embedding), compute_majority_vote(votes, num_classes, seed)
    probabilities = np.zeros((len(votes), num_classes))
    for train_rows, test_rows in KFold(5, shuffle=True, random_state=seed).split(features):
        classifier = LogisticRegression(C=10, max_iter=300).fit(features[train_rows], majority[train_rows])
        probabilities[np.ix_(test_rows, classifier.classes_)] = classifier.predict_proba(features[test_rows])
    result = get_label_quality_multiannotator(
        votes.where(votes >= 0).reset_index(drop=True),
        probabilities,
        return_detailed_quality=False,
        return_annotator_stats=False,
        verbose=False,
    )
    return result["label_quality"]["consensus_label"].to_numpy(np.int64)


def compute_snorkel(votes: pd.DataFrame, num_classes: int, seed: int) -> np.ndarray:
    from snorkel.labeling.model import LabelModel

    matrix, model = votes.to_numpy().clip(min=-1), LabelModel(num_classes, verbose=False)
    model.fit(matrix, n_epochs=500, seed=seed, progress_bar=False)
    return model.predict(matrix, tie_break_policy="random")
