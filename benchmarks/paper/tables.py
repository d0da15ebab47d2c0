"""The paper's tables: each published figure beside ours."""

import pandas as pd

from ..formatting import format_mean_and_std, pivot_by_run
from .protocol import BUG_REPORTS, COMPARED, DEFECTS, FIRST_FOLD, METRICS, RIVALS, VARIANTS
from .significance import compare_samples

# Tables 2 and 3, in the order of METRICS. For defects the paper has only pictures.
PUBLISHED_SCORES = {
    "plain": (0.66, 0.70, 0.40, 0.70),
    "co_teaching": (0.70, 0.75, 0.49, 0.75),
    "jocor": (0.71, 0.74, 0.50, 0.75),
    "ldam": (0.65, 0.70, 0.41, 0.70),
    "decoupling": (0.67, 0.71, 0.42, 0.71),
    "paper": (0.73, 0.78, 0.55, 0.78),
    "paper_noM": (0.61, 0.66, 0.44, 0.70),
    "paper_noR": (0.62, 0.67, 0.42, 0.70),
    "paper_noC": (0.72, 0.73, 0.51, 0.76),
}
# Table 4: seconds for an epoch of stage 1, and for both stages.
PUBLISHED_SECONDS = {
    BUG_REPORTS: {
        "plain": (0.2, 40.0),
        "co_teaching": (0.4, 78.8),
        "jocor": (0.4, 80.8),
        "ldam": (0.2, 43.1),
        "decoupling": (0.2, 41.9),
        "paper": (0.9, 190.8),
    },
    DEFECTS: {
        "plain": (0.3, 71.3),
        "co_teaching": (0.5, 90.6),
        "jocor": (0.5, 95.1),
        "ldam": (0.4, 80.6),
        "decoupling": (0.3, 77.4),
        "smote": (0.4, 75.8),
        "paper": (1.2, 225.7),
    },
}
TASK_NAMES = {BUG_REPORTS: "Bug reports", DEFECTS: "Defects"}


def select_common_runs(results: pd.DataFrame, task: str, metric: str, methods: dict[str, str]) -> pd.DataFrame:
    """The runs that all of `methods` have done, so that their means can be compared."""
    return pivot_by_run(results, task, metric).filter(list(methods)).dropna()


def build_score_table(results: pd.DataFrame, task: str, methods: dict[str, str]) -> pd.DataFrame:
    columns = {}
    for place, (metric, title) in enumerate((METRICS | {"auc": "ROC AUC"}).items()):
        cells = select_common_runs(results, task, metric, methods).agg(format_mean_and_std)
        if task == BUG_REPORTS and metric in METRICS:
            cells += [f" ({PUBLISHED_SCORES[m][place]:.2f})" if m in PUBLISHED_SCORES else "" for m in cells.index]
        columns[title] = cells
    table = pd.DataFrame(columns).assign(Runs=len(select_common_runs(results, task, "mcc", methods)))
    return table.rename(index=methods).rename_axis("Method").reset_index()


def build_ablation_table(results: pd.DataFrame) -> pd.DataFrame:
    parts = [build_score_table(results, task, VARIANTS).assign(Task=name) for task, name in TASK_NAMES.items()]
    return pd.concat(parts).set_index("Task").reset_index()


def build_first_fold_table(results: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """MCC, from the results of each number of epochs."""
    columns = {f"{epochs} epochs": pivot_by_run(runs, BUG_REPORTS, "mcc").loc[0] for epochs, runs in results.items()}
    table = pd.DataFrame(columns).filter(list(FIRST_FOLD), axis=0)
    return table.rename(index=FIRST_FOLD).rename_axis("Method").reset_index()


def build_significance_table(results: pd.DataFrame, method: str) -> pd.DataFrame:
    parts = {}
    for task, name in TASK_NAMES.items():
        runs = {title: select_common_runs(results, task, metric, COMPARED) for metric, title in METRICS.items()}
        columns = {title: compare_samples(table[method], table.filter(list(RIVALS))) for title, table in runs.items()}
        parts[name] = pd.DataFrame(columns).map(str).rename(index=RIVALS)
    return pd.concat(parts, names=["Task", f"`{method}` against"]).reset_index()


def build_time_table(results: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for task, runs in results.drop_duplicates(["task", "method"], keep="last").groupby("task"):
        published, plain = PUBLISHED_SECONDS[str(task)], runs.set_index("method")["seconds"]["plain"]
        for run in runs.itertuples():
            line = {"Task": TASK_NAMES[str(task)], "Method": COMPARED[run.method]}
            line |= {"Epoch": f"{run.epoch_seconds:.1f} s", "Total": f"{run.seconds:.0f} s"}
            line["Ratio to SCE"] = f"{run.seconds / plain:.2f}"
            if theirs := published.get(run.method):
                line["Published: epoch, total"] = f"{theirs[0]} s, {theirs[1]:.0f} s"
                line["Published ratio"] = f"{theirs[1] / published['plain'][1]:.2f}"
            lines.append(line)
    return pd.DataFrame(lines)
