"""The paper's statistics: Wilcoxon's signed-rank test with Bonferroni's correction, and Cliff's delta."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import wilcoxon

BANDS = {"L": 0.474, "M": 0.33, "S": 0.147, "N": 0.0}
LEVELS = (0.05, 0.01, 0.001)


def compute_cliffs_delta(ours: ArrayLike, theirs: ArrayLike) -> float:
    """Over all pairs of runs, the share that ours wins less the share that it loses."""
    return float(np.sign(np.subtract.outer(np.asarray(ours), np.asarray(theirs))).mean())


@dataclass(frozen=True)
class Comparison:
    delta: float
    p_value: float

    @property
    def band(self) -> str:
        return next(name for name, lowest in BANDS.items() if abs(self.delta) >= lowest)

    def __str__(self) -> str:
        return f"{self.delta:+.2f} ({self.band})" + r"\*" * sum(self.p_value < level for level in LEVELS)


def compare_samples(ours: pd.Series, rivals: pd.DataFrame) -> dict[str, Comparison]:
    """Two-sided and paired by run. The correction counts the rivals."""
    comparisons = {}
    for name, theirs in rivals.items():
        differences = (ours - theirs).dropna()
        p_value = float(wilcoxon(differences).pvalue) if differences.any() else 1.0
        delta = compute_cliffs_delta(ours[differences.index], theirs[differences.index])
        comparisons[str(name)] = Comparison(delta, min(1.0, p_value * rivals.shape[1]))
    return comparisons
