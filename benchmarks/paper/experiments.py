"""Each experiment runs what is missing, draws its pictures and returns its tables."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from sklearn.metrics import silhouette_score
from transformers import TrainerCallback

from hf_robusttrainer import RobustTrainer, RobustTrainingArguments

from ..fitting import Fit
from ..formatting import load_results
from ..methods import EVERY_METHOD, is_applicable
from ..results import append_result
from ..run import run_missing
from . import figures, tables
from .protocol import BUG_REPORTS, COMPARED, DEFECTS, FIRST_FOLD, VARIANTS, Protocol


class EpochClock(TrainerCallback):
    """It is called after RobustTrainer's own callback, so an epoch includes its selection."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_epoch_begin(self, *args: Any, **kwargs: Any) -> None:
        self.start = time.perf_counter()

    def on_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        self.seconds.append(time.perf_counter() - self.start)


@dataclass(frozen=True)
class Experiments:
    protocol: Protocol
    data_dir: str

    def _scores(self, methods: dict[str, str]) -> pd.DataFrame:
        tasks = self.protocol.tasks
        cells = [(name, method, run) for name, task in tasks.items() for run in range(task.runs) for method in methods]
        return self._run(cells)

    def _run(self, cells: list[tuple[str, str, int]]) -> pd.DataFrame:
        run_missing(cells, self.data_dir, self.protocol.results / "quality.jsonl", self.protocol.tasks)
        return load_results("quality", self.protocol.results)

    def effectiveness(self) -> Iterator[pd.DataFrame]:
        """Table 2 and Figure 3."""
        results = self._scores(COMPARED)
        figures.draw_violins(results, COMPARED, self.protocol.figures / "defects.png")
        yield from (tables.build_score_table(results, task, COMPARED) for task in (BUG_REPORTS, DEFECTS))

    def first_fold(self) -> Iterator[pd.DataFrame]:
        """One fold of Table 2 without the rivals: with --full, the cheapest test of what long training changes."""
        epochs = self.protocol.tasks[BUG_REPORTS].settings["num_train_epochs"]
        yield tables.build_first_fold_table(
            {str(epochs): self._run([(BUG_REPORTS, method, 0) for method in FIRST_FOLD])}
        )

    def statistics(self) -> Iterator[pd.DataFrame]:
        """Wilcoxon's test and Cliff's delta against each rival."""
        results = self._scores(COMPARED)
        yield from (tables.build_significance_table(results, method) for method in ("paper", "auto"))

    def ablations(self) -> Iterator[pd.DataFrame]:
        """Table 3 and Figure 4."""
        results = self._scores(VARIANTS)
        figures.draw_violins(results, VARIANTS, self.protocol.figures / "ablations.png")
        yield tables.build_ablation_table(results)

    def features(self) -> Iterator[pd.DataFrame]:
        """Figure 5: the features of the first fold's test rows, with and without the contrastive loss."""
        task = self.protocol.tasks[BUG_REPORTS]
        split, maps, lines = task.build(self.data_dir, 0), {}, []
        variants: dict[str, dict[str, Any]] = {"noR": {"contrastive_weight": 0}, "paper": {}}
        for name, settings in variants.items():
            fit = Fit(task, split, 0, RobustTrainer, RobustTrainingArguments, method="paper", **settings)
            features = fit.compute_features(split.test_inputs).cpu().numpy()
            silhouette = float(silhouette_score(features, split.test_labels, metric="cosine"))
            maps[f"{name}: silhouette {silhouette:.2f}"] = features
            lines.append({"Method": name, "Silhouette": silhouette})
        self.protocol.figures.mkdir(parents=True, exist_ok=True)
        figures.draw_feature_maps(maps, split.test_labels, self.protocol.figures / "features.png")
        yield pd.DataFrame(lines)

    def times(self) -> Iterator[pd.DataFrame]:
        """Table 4, on the first split of each task. The total runs from building the model to predicting."""
        for name, task in self.protocol.tasks.items():
            split = task.build(self.data_dir, 0)
            # The first fit of a process also pays for imports.
            Fit(task, split, 0, max_steps=2)
            for method in [method for method in COMPARED if is_applicable(method, task)]:
                clock, start = EpochClock(), time.perf_counter()
                EVERY_METHOD[method](replace(task, callbacks=(clock,)), split, 0)
                seconds = {"seconds": time.perf_counter() - start, "epoch_seconds": pd.Series(clock.seconds).mean()}
                append_result(self.protocol.results / "times.jsonl", {"task": name, "method": method, **seconds})
        yield tables.build_time_table(load_results("times", self.protocol.results))
