"""Comparing the trained model with baselines and other models, on the same rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..metrics.uncertainty import compare_predictions, is_better_than_chance
from ..tasks.base.score_tables import format_table, get_metric_title
from ..tasks.base.scoring import Scorer


@dataclass(frozen=True)
class Rival:
    """A model that ours is compared with.

    Args:
        key (`str`): Its name in `eval_results.json`.
        title (`str`): Its name in a sentence.
        predictions (`numpy.ndarray`): Its predictions for the evaluation rows.
    """

    key: str
    title: str
    predictions: np.ndarray


class Comparison:
    """The scores of our `predictions` and of each rival's, with a bootstrap over `groups` of duplicates."""

    def __init__(
        self, scorer: Scorer, predictions: np.ndarray, rivals: list[Rival], labels: np.ndarray, groups: np.ndarray
    ) -> None:
        self.scorer, self.predictions, self.rivals, self.labels = scorer, predictions, rivals, labels
        self.tables: dict[str, pd.DataFrame] = {
            rival.key: compare_predictions(predictions, rival.predictions, labels, groups, scorer.compute_scores)
            for rival in rivals
        }

    def to_metrics(self) -> dict[str, float]:
        """Return `compare_METRIC_plain` and so on for plain `Trainer`, and `KEY_METRIC` and so on for the others."""
        metrics = {}
        for key, table in self.tables.items():
            for name, row in table.iterrows():
                prefix = f"compare_{name}" if key == "plain" else f"{key}_{name}"
                metrics[f"{prefix}_plain" if key == "plain" else prefix] = row["other"]
                metrics |= {f"{prefix}_{part}": row[part] for part in ("difference", "low", "high")}
        return {name: float(value) for name, value in metrics.items() if np.isfinite(value)}

    def _describe_failure(self, predictions: np.ndarray) -> str | None:
        """Say how a model's predictions show that it learned nothing, if they do."""
        if len(np.unique(predictions, axis=0)) == 1:
            return f"learned nothing: it always answers {self.scorer.to_answers(predictions[:1])[0]!r}"
        if not is_better_than_chance(predictions, lambda values: self.scorer.compute_main_score(values, self.labels)):
            return "learned nothing that these rows can show: its answers score no better than in a random order"
        return None

    def _describe_outcome(self, rival: Rival) -> str:
        if failure := self._describe_failure(rival.predictions):
            return f"{_capitalize(rival.title)} {failure}. A lead over it shows nothing."
        low, high = self.tables[rival.key].loc[self.scorer.main_metric, ["low", "high"]]
        if not self.scorer.greater_is_better:
            low, high = -high, -low
        outcome = "ahead of" if low > 0 else "behind" if high < 0 else "neither clearly ahead of nor behind"
        return f"In {get_metric_title(self.scorer.main_metric)}, this model is {outcome} {rival.title}."

    def describe(self) -> str:
        our_scores = self.scorer.compute_scores(self.predictions, self.labels)
        format_score = self.scorer.format_score
        rows = [["This model", *map(format_score, our_scores.values()), "", ""]]
        for rival in self.rivals:
            table = self.tables[rival.key]
            main = table.loc[self.scorer.main_metric]
            interval = f"{format_score(main['low'])} to {format_score(main['high'])}"
            rows.append([_capitalize(rival.title), *map(format_score, [*table["other"], main["difference"]]), interval])
        titles = [get_metric_title(name, capitalize=True) for name in our_scores]
        difference_title = f"{get_metric_title(self.scorer.main_metric, capitalize=True)} difference"
        lines = [format_table(["", *titles, difference_title, "95% interval"], rows)]
        if failure := self._describe_failure(self.predictions):
            lines.append(f"This model {failure}. Check the labels, or raise --num_train_epochs.")
        lines += [self._describe_outcome(rival) for rival in self.rivals if rival.key != "constant"]
        lines.append("The intervals allow for the choice of rows, but not for that of the seed.")
        return "\n".join(lines)


def _capitalize(text: str) -> str:
    return text[0].upper() + text[1:]
