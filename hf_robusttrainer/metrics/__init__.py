"""`compute_metrics` functions for a trainer. None needs the network."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from scipy.stats import hmean
from sklearn import metrics

from .weighted import multi_label_scores, regression_scores

if TYPE_CHECKING:
    from transformers import EvalPrediction

# A sentence's index, the entity's first word, the word after its last, and its type.
Entity = tuple[int, int, int, str]


def __getattr__(name: str) -> Any:
    # The `evaluate` library imports Transformers, which `review` and `apply` must start without.
    if name == "ClassificationScores":
        from .evaluate_metric import ClassificationScores

        return ClassificationScores
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def classification_scores(logits: ArrayLike, labels: ArrayLike) -> dict[str, float]:
    """Compute the metrics of the ASE'22 paper.

    Args:
        logits (array of shape `(examples, classes)`): The model's outputs.
        labels (array of shape `(examples,)`): Class ids.

    Returns:
        `dict[str, float]`: `f1` (of class 1 if there are two classes, and otherwise the macro average), `g_measure`
        (the harmonic mean of the classes' recalls), `mcc`, `auc` (the mean over the classes, each against the rest),
        `balanced_accuracy` and `accuracy`.

    Example:

    ```python
    >>> classification_scores([[2, 0], [0, 1], [1, 0]], [0, 1, 1])["balanced_accuracy"]
    0.75
    ```
    """
    probabilities = softmax(np.asarray(logits, dtype=np.float64), axis=1)
    labels = np.asarray(labels)
    predictions = probabilities.argmax(1)
    present_classes = np.unique(labels)
    recalls = metrics.recall_score(labels, predictions, labels=present_classes, average=None)
    average = "binary" if probabilities.shape[1] == 2 else "macro"
    auc = np.nan
    if len(present_classes) > 1:
        auc = np.mean([metrics.roc_auc_score(labels == label, probabilities[:, label]) for label in present_classes])
    return {
        "f1": float(metrics.f1_score(labels, predictions, average=average, zero_division=0)),
        "g_measure": float(hmean(recalls)),
        "mcc": float(metrics.matthews_corrcoef(labels, predictions)),
        "auc": float(auc),
        "balanced_accuracy": float(recalls.mean()),
        "accuracy": float(metrics.accuracy_score(labels, predictions)),
    }


def class_scores(logits: ArrayLike, labels: ArrayLike, class_names: Sequence[str]) -> dict[str, float]:
    """Compute each class's precision, recall and F1.

    Args:
        logits (array of shape `(examples, classes)`): The model's outputs.
        labels (array of shape `(examples,)`): Class ids.
        class_names (`Sequence[str]`): The name of each class id.

    Returns:
        `dict[str, float]`: `precision_NAME`, `recall_NAME` and `f1_NAME` for each class, and `micro_f1`.

    Example:

    ```python
    >>> class_scores([[2, 0], [0, 1], [1, 0]], [0, 1, 1], ["task", "bug"])["recall_bug"]
    0.5
    ```
    """
    predictions = np.asarray(logits).argmax(1)
    precisions, recalls, f1_scores, _ = metrics.precision_recall_fscore_support(
        labels, predictions, labels=range(len(class_names)), zero_division=0
    )
    scores: dict[str, float] = {}
    for name, precision, recall, f1 in zip(class_names, precisions, recalls, f1_scores, strict=True):
        scores |= {f"precision_{name}": float(precision), f"recall_{name}": float(recall), f"f1_{name}": float(f1)}
    return scores | {"micro_f1": float(metrics.f1_score(labels, predictions, average="micro"))}


def logits_of(prediction: "EvalPrediction") -> np.ndarray:
    """Return the logits, which come first if the model has further outputs."""
    return prediction.predictions[0] if isinstance(prediction.predictions, tuple) else prediction.predictions


def compute_metrics(prediction: "EvalPrediction", class_names: Sequence[str] = ()) -> dict[str, float]:
    """A `compute_metrics` for single-label classification.

    Args:
        prediction (`EvalPrediction`): What the trainer passes.
        class_names (`Sequence[str]`, *optional*): With these, the result includes [`class_scores`].

    Returns:
        `dict[str, float]`: The result of [`classification_scores`].

    Example:

    ```python
    trainer = RobustTrainer(model, args, train_dataset=train, eval_dataset=test, compute_metrics=compute_metrics)
    ```
    """
    from .evaluate_metric import ClassificationScores

    logits = logits_of(prediction)
    # In memory, so that the processes of one run do not compete for a cache file.
    scores = ClassificationScores(keep_in_memory=True).compute(predictions=logits, references=prediction.label_ids)
    return scores | (class_scores(logits, prediction.label_ids, class_names) if class_names else {})


def _extract_entities(sentences: Iterable[ArrayLike], tag_names: Sequence[str]) -> set[Entity]:
    """As in conlleval, an `I-` tag that does not continue an entity of its type starts a new one."""
    entities: list[Entity] = []
    for sentence_index, tags in enumerate(sentences):
        previous_type = ""
        for position, tag in enumerate(np.asarray(tags)):
            prefix, _, entity_type = tag_names[tag].partition("-")
            if entity_type:
                is_continued = prefix == "I" and entity_type == previous_type
                start = entities.pop()[1] if is_continued else position
                entities.append((sentence_index, start, position + 1, entity_type))
            previous_type = entity_type
    return set(entities)


def entity_f1(predictions: Iterable[ArrayLike], labels: Iterable[ArrayLike], names: Sequence[str]) -> float:
    """Compute the F1 of whole entities, `2 |P ∩ L| / (|P| + |L|)` (Tjong Kim Sang and De Meulder 2003).

    Args:
        predictions (`Iterable`): For each sentence, the predicted tag id of each word.
        labels (`Iterable`): For each sentence, the true tag id of each word.
        names (`Sequence[str]`): The name of each tag id, such as `O`, `B-PER` and `I-PER`.

    Returns:
        `float`: The micro average over all entity types.

    Example:

    ```python
    >>> entity_f1([[1, 2, 0, 1]], [[1, 2, 1, 0]], ["O", "B-PER", "I-PER"])
    0.5
    ```
    """
    predicted, expected = _extract_entities(predictions, names), _extract_entities(labels, names)
    return 2 * len(predicted & expected) / max(1, len(predicted) + len(expected))


def entity_metrics(prediction: "EvalPrediction", class_names: Sequence[str]) -> dict[str, float]:
    """A `compute_metrics` for token classification in which one token of each word has a label: [`entity_f1`]."""
    predictions, labels = [], []
    for predicted_tags, tags in zip(logits_of(prediction).argmax(2), prediction.label_ids, strict=True):
        predictions.append(predicted_tags[tags >= 0])
        labels.append(tags[tags >= 0])
    return {"entity_f1": entity_f1(predictions, labels, class_names)}


def multi_label_metrics(prediction: "EvalPrediction") -> dict[str, float]:
    """A `compute_metrics` for multi-label classification: `macro_f1` and `micro_f1` at a probability of 0.5."""
    return multi_label_scores(logits_of(prediction) > 0, prediction.label_ids > 0.5)


def regression_metrics(prediction: "EvalPrediction") -> dict[str, float]:
    """A `compute_metrics` for regression: `rmse`, `mae` and `correlation`."""
    return regression_scores(logits_of(prediction).ravel(), prediction.label_ids.ravel())
