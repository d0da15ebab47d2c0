"""The paper's metrics as a module of the `evaluate` library."""

from typing import Any

import datasets
import evaluate

from . import classification_scores


class ClassificationScores(evaluate.Metric):
    """[`classification_scores`] for `evaluate`: `predictions` are logits and `references` are class ids."""

    def _info(self) -> evaluate.MetricInfo:
        features = {"predictions": datasets.List(datasets.Value("float32")), "references": datasets.Value("int64")}
        return evaluate.MetricInfo(
            description=classification_scores.__doc__, citation="", features=datasets.Features(features)
        )

    def _compute(self, predictions: Any, references: Any) -> dict[str, float]:
        return classification_scores(list(predictions), list(references))
