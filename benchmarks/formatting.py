"""Saved results as tables."""

from pathlib import Path

import pandas as pd

from .results import RESULTS_DIR, read_results


def load_results(name: str, directory: Path = RESULTS_DIR) -> pd.DataFrame:
    return pd.DataFrame(read_results(directory / f"{name}.jsonl"))


def format_mean_and_std(values: pd.Series, sign: str = "") -> str:
    values = values.dropna()
    return f"{values.mean():{sign}.3f} ± {values.std():.3f}" if len(values) > 1 else ""


def pivot_by_run(results: pd.DataFrame, task: str, metric: str) -> pd.DataFrame:
    """Runs by methods."""
    return results[results["task"] == task].pivot(index="run", columns="method", values=metric)


def format_markdown_table(table: pd.DataFrame) -> str:
    cells = table.map(lambda cell: "" if pd.isna(cell) else f"{cell:.3f}" if isinstance(cell, float) else str(cell))
    lines = [list(table.columns), ["---"] * table.shape[1], *cells.to_numpy().tolist()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
