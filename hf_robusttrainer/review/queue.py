"""The review queue: a random order of the unchecked rows, with each row's sampling probability."""

import numpy as np
import pandas as pd

from ..detection import UNLABELLED, LabelPosterior, LabelSet
from ..detection.sampling import sample_rows
from ..detection.sources import SourceAnnotations
from ..tasks import LabelTable

# The score at which a row has its highest sampling probability.
MAX_UNCERTAINTY_SCORE = 0.5
# The first row of up to `MAX_PROMOTED_CLASSES` classes without a check leads each round of `ROUND_SIZE` rows.
ROUND_SIZE, MAX_PROMOTED_CLASSES = 25, 5


def build_posterior_columns(labels: LabelSet, posterior: LabelPosterior) -> dict[str, np.ndarray]:
    """Return a report's columns for each label position. An unlabelled position's suggestion is the consensus."""
    is_numeric = posterior.target.is_floating_point()
    has_consensus = (labels.given == UNLABELLED) & (posterior.weight > 0)
    suggested_labels = posterior.alternative.where(posterior.flagged, labels.given)
    columns = {
        "label": labels.given,
        "suggested_label": suggested_labels.where(~has_consensus, 0 if is_numeric else posterior.target),
        "score": posterior.score,
        "flagged": posterior.flagged,
        "alternative_label": posterior.alternative,
        "verified": labels.verified,
        "label_before_review": labels.before_review,
        "check_chance": labels.sampling_probabilities,
    }
    if is_numeric:
        columns["consensus"] = posterior.target
    return {name: values.cpu().numpy() for name, values in columns.items()}


def find_uncertain_rows(label_table: LabelTable, sources: SourceAnnotations | None) -> np.ndarray:
    """Return whether each row has no label from any source, or has a label position on which its sources disagree."""
    table = label_table.table
    labels = table["label"].to_numpy()
    lowest, highest = np.where(labels >= 0, labels, np.inf), np.where(labels >= 0, labels, -np.inf)
    if sources is not None:
        # Numbers nearly always differ, so their disagreement counts through `score` alone.
        votes = 0 if sources.is_numeric else sources.labels.numpy()
        np.minimum.at(lowest, sources.indices.numpy(), votes)
        np.maximum.at(highest, sources.indices.numpy(), votes)
    rows = table["row"].to_numpy()
    is_disputed = np.bincount(rows, lowest < highest, label_table.size) > 0
    return is_disputed | (np.bincount(rows, np.isfinite(lowest), label_table.size) == 0)


def _promote_unchecked_classes(queue: pd.DataFrame, classes: pd.Series, checked_classes: np.ndarray) -> pd.DataFrame:
    """Move the first row of some classes without a check to the front, and correct the probabilities for that.

    A class with probability mass P gets n P rows of a round of n on average, and none with probability exp(-n P). If
    it is promoted with probability f, its expected count rises to n P + f exp(-n P). The probability of its rows in
    that round rises by the same factor, which keeps inverse-probability estimates unbiased.
    """
    candidates = np.setdiff1d(classes[classes >= 0].unique(), checked_classes)
    if not len(candidates):
        return queue
    promoted_classes = np.random.default_rng(len(queue)).permutation(candidates)[:MAX_PROMOTED_CLASSES]
    is_promoted = ~classes.duplicated() & classes.isin(promoted_classes)
    queue = pd.concat([queue[is_promoted], queue[~is_promoted]])
    expected_counts = ROUND_SIZE * queue["chance"].groupby(classes).transform("sum")
    factors = 1 + len(promoted_classes) / len(candidates) * np.exp(-expected_counts) / expected_counts
    is_affected = classes[queue.index].isin(candidates) & (np.arange(len(queue)) < ROUND_SIZE)
    return queue.assign(chance=queue["chance"] * factors.where(is_affected, 1))


def build_queue(rows: pd.DataFrame, is_candidate: np.ndarray, is_uncertain: np.ndarray) -> pd.DataFrame:
    """Return the candidate rows in review order, each with its rank `place` and its sampling probability `chance`.

    Args:
        rows (`pandas.DataFrame`): The report's rows.
        is_candidate (`numpy.ndarray`): Whether each row can be offered.
        is_uncertain (`numpy.ndarray`): Whether each row gets the highest probability, whatever its score.
    """
    scores = np.where(is_uncertain, MAX_UNCERTAINTY_SCORE, rows["score"].to_numpy(float))[is_candidate]
    order, probabilities = sample_rows(scores, seed=len(scores))
    queue = pd.DataFrame({"chance": probabilities[order]}, rows.index[is_candidate][order])
    classes = rows["label"].where(rows["label"] >= 0, rows["suggested_label"])[queue.index]
    checked_classes = rows.loc[rows["verified"], ["label", "label_before_review"]].to_numpy().ravel()
    queue = _promote_unchecked_classes(queue, classes, checked_classes)
    return queue.assign(place=np.arange(len(queue)))[["place", "chance"]]
