"""The paper's pictures: violins of the defect results, and t-SNE maps of features."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from .protocol import DEFECTS, METRICS
from .tables import select_common_runs

DPI = 80


def draw_violins(results: pd.DataFrame, methods: dict[str, str], path: Path) -> None:
    figure = Figure((12, 3.6), layout="constrained")
    for axes, (metric, title) in zip(figure.subplots(1, len(METRICS)), METRICS.items(), strict=True):
        runs = select_common_runs(results, DEFECTS, metric, methods)
        places = np.arange(runs.shape[1])
        axes.violinplot(runs.to_numpy(), places, widths=0.8, showmeans=True, showextrema=False)
        axes.plot(places, runs.to_numpy().T, ".", color="black", markersize=2)
        axes.set_xticks(places, [methods[name] for name in runs], rotation=45, ha="right", rotation_mode="anchor")
        axes.set_title(title)
    figure.savefig(path, dpi=DPI)


def draw_feature_maps(features: dict[str, np.ndarray], labels: np.ndarray, path: Path) -> None:
    figure = Figure((4.5 * len(features), 4), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, len(features)), features.items(), strict=True):
        points = TSNE(metric="cosine", random_state=0).fit_transform(values)
        for label, (name, marker) in enumerate({"not a bug": "o", "bug": "x"}.items()):
            axes.scatter(*points[labels == label].T, s=12, marker=marker, label=name)
        axes.set(title=title, xticks=[], yticks=[])
    axes.legend()
    figure.savefig(path, dpi=DPI)
