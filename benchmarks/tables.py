"""Rewrite the tables in docs/ from the saved results. Each stands between two `<!-- table: name -->` lines."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from . import ablation, annotate, time_to_quality
from .formatting import format_markdown_table, format_mean_and_std, load_results, pivot_by_run
from .harm import HARM_TASKS
from .label_model_tables import LABEL_MODEL_TABLES
from .paper import tables as paper
from .paper.protocol import BUG_REPORTS, COMPARED, DEFECTS, FULL, MIDDLE
from .speed_tables import SPEED_TABLES
from .task_types.__main__ import TASKS as TASK_TYPE_TASKS
from .tasks import TASKS

DOCS_DIR = Path(__file__).parent.parent / "docs"
PAGES = [DOCS_DIR.parent / "README.md", *DOCS_DIR.glob("*.md")]
METRIC_NAMES = {"f1": "macro-F1", "mcc": "MCC", "g_measure": "G-measure"}
RIVALS = ["plain", "class_weights", "cleanlab", "cleanlab_weighted", "shallow", "paper"]
QUALITY_TASKS = {name: task for name, task in TASKS.items() if name not in ("yatish_short", "titles_uniform40")}
# Results that record no release were measured with this one.
DEFAULT_RELEASE = "0.2.0"


def _get_releases(results: pd.DataFrame, method: str) -> pd.Series:
    """Return the oldest release among the runs of `method`, for each task that has any."""
    runs = results[results["method"] == method].reindex(columns=["task", "release"])
    return runs["release"].fillna(DEFAULT_RELEASE).groupby(runs["task"]).min()


def _select_finished_methods(results: pd.DataFrame, task: str, metric: str) -> pd.DataFrame:
    """Runs by methods, for the methods that have done all the task's runs."""
    return pivot_by_run(results, task, metric).reindex(range(TASKS[task].runs)).dropna(axis=1)


def build_quality_table() -> pd.DataFrame:
    results, lines = load_results("quality"), []
    releases = _get_releases(results, "auto")
    for name, task in QUALITY_TASKS.items():
        for metric in task.metrics if name in releases else ():
            runs = _select_finished_methods(results, name, metric)
            if task.clean_twin not in (None, name):
                runs["verified"] = _select_finished_methods(results, str(task.clean_twin), metric)["plain"]
            runs = runs.reindex(columns=[*RIVALS, "auto", "verified"])
            cells = {method: format_mean_and_std(runs[method]) for method in runs}
            best = runs.drop(columns="verified").mean().fillna(0).idxmax()
            gain = format_mean_and_std(runs["auto"] - runs["plain"], "+")
            line = {"Task": f"`{name}`", "Metric": METRIC_NAMES[metric], **cells, "auto less plain": gain}
            lines.append(line | {best: f"**{cells[best]}**", "Release": releases[name]})
    return pd.DataFrame(lines)


def build_headline_table() -> pd.DataFrame:
    """Return the means of a few rows of `quality`, for the README."""
    titles = {
        "banking_uniform40": "20 Banking77 intents with a long tail, 40% injected noise",
        "herzig_tiny": "Real noise, Herzig's bug reports",
        "trec": "Real noise, TREC's rule-made labels",
        "yatish": "Real noise, Yatish's defects",
    }
    methods = {
        "plain": "`Trainer`",
        "class_weights": "With class weights",
        "cleanlab_weighted": "cleanlab with class weights",
        "auto": "`RobustTrainer`",
    }
    results, lines = load_results("quality"), []
    for name, title in titles.items():
        metric = TASKS[name].metrics[0]
        means = _select_finished_methods(results, name, metric).mean().reindex(list(methods))
        cells = means.map("{:.3f}".format, na_action="ignore").rename(methods).to_dict()
        best = methods[str(means.idxmax())]
        lines.append({"Task": f"{title}: {METRIC_NAMES[metric]}"} | cells | {best: f"**{cells[best]}**"})
    return pd.DataFrame(lines)


def build_flag_table() -> pd.DataFrame:
    results = load_results("quality")
    columns = {"Wrong": ("auto", "wrong"), "Flagged": ("auto", "flagged")}
    for title, name in {"F1": "flag_f1", "AUC": "flag_auc", "Top 100": "top_precision"}.items():
        columns |= {f"{title}, auto": ("auto", name), f"{title}, cleanlab": ("cleanlab_weighted", name)}
    return pd.DataFrame(
        {"Task": f"`{task}`"}
        | {
            title: _select_finished_methods(results, task, name).mean().get(method)
            for title, (method, name) in columns.items()
        }
        for task in QUALITY_TASKS
        if task in results["task"].array
    )


def build_harm_table() -> pd.DataFrame:
    results, lines = load_results("harm"), []
    titles = {
        "accuracy": "Accuracy",
        "macro_f1": "Macro-F1",
        "loss": "Loss",
        "test_calibration_error": "Calibration error",
    }
    for task in HARM_TASKS:
        line = {"Task": f"`{task}`", "Seeds": str(len(pivot_by_run(results, task, "accuracy").dropna()))}
        for metric, title in titles.items():
            means = pivot_by_run(results, task, metric).dropna().mean()
            line[title] = f"{means['plain']:.3f}, {means['auto'] - means['plain']:+.3f}"
        lines.append(line | {"Flagged": f"{pivot_by_run(results, task, 'flagged')['auto'].mean():.1%}"})
    return pd.DataFrame(lines)


def build_defect_recipe_table() -> pd.DataFrame:
    names = {"sdp_recipe": "The recipe", "class_weights": "`Trainer` with class weights"}
    columns = {
        METRIC_NAMES[name]: _select_finished_methods(load_results("quality"), "yatish_short", name)
        for name in ("mcc", "g_measure")
    }
    return pd.DataFrame(
        {"Method": title} | {metric: format_mean_and_std(runs[method]) for metric, runs in columns.items()}
        for method, title in names.items()
    )


def build_stream_table() -> pd.DataFrame:
    runs = _select_finished_methods(load_results("quality"), "titles_uniform40", "f1")
    names = {"plain": "`Trainer`", "auto": "As a table", "auto_stream": "As a stream"}
    return pd.DataFrame([{title: format_mean_and_std(runs[method]) for method, title in names.items()}])


def _pivot_task_types(values: str, titles: dict[str, str]) -> pd.DataFrame:
    table = (
        load_results("task_types")
        .pivot_table(values, "task", "method")
        .reindex(index=list(TASK_TYPE_TASKS), columns=list(titles))
    )
    return table.rename(columns=titles, index="`{}`".format).rename_axis(index="Task", columns=None)


def build_task_type_table() -> pd.DataFrame:
    titles = {"plain": "`Trainer`", "pos_weight": "`pos_weight`", "huber": "Huber", "ours": "Ours"}
    table = _pivot_task_types("score", titles | {"ours_checked": "With 100 checks"})
    table = table.join(_pivot_task_types("flagged", {"ours": "Rows flagged"}))
    return table.assign(Release=_get_releases(load_results("task_types"), "ours").rename("`{}`".format)).reset_index()


def build_task_type_flag_table() -> pd.DataFrame:
    table = _pivot_task_types("average_precision", {"cleanlab": "cleanlab", "audit": "`audit()`", "ours": "`train()`"})
    seconds = _pivot_task_types("seconds", {"cleanlab": "cleanlab", "audit": "audit"})
    table["`audit()`'s time over cleanlab's"] = (seconds["audit"] / seconds["cleanlab"]).map("{:.2f}".format)
    return table.dropna().reset_index()


def build_issue_type_table() -> pd.DataFrame:
    runs = load_results("issue_types").drop_duplicates("method", keep="last").set_index("method")
    scores = runs.drop(columns="seconds")
    table = scores.assign(**{"Mean F1": scores.mean(axis=1), "Minutes": (runs["seconds"] / 60).map("{:.0f}".format)})
    names = {"auto": "The recipe", "plain": "The recipe with `--plain`", "fasttext": "fastText"}
    return table.filter(list(names), axis=0).rename(index=names).rename_axis("Method").reset_index()


def build_page_table() -> pd.DataFrame:
    def format_run(run: pd.Series) -> dict[str, str]:
        is_served = run["form"] == "server"
        shown, saved, ranked = (f"{run[n]:.2f} ({run[f'{n}_slowest']:.2f})" for n in ("shown", "saved", "ranked"))
        return {
            "Page": f"{run['form']}, {run['rows']:,} rows",
            "The command starts": f"{run['start']:.1f}" * is_served,
            "The page opens": f"{run['open']:.1f}, CPU {run['open_cpu']:.1f}",
            "A decision shows": shown,
            "Is on disk": saved * is_served,
            "New scores": ranked * is_served,
            "CPU for a decision": f"{run['decision_cpu']:.2f}",
        }

    return pd.DataFrame(
        [format_run(run) for _, run in load_results("page").drop_duplicates(["form", "rows"], keep="last").iterrows()]
    )


TABLES: dict[str, Callable[[], pd.DataFrame]] = (
    LABEL_MODEL_TABLES
    | SPEED_TABLES
    | {
        "quality": build_quality_table,
        "flags": build_flag_table,
        "harm": build_harm_table,
        "defect_recipe": build_defect_recipe_table,
        "issue_types": build_issue_type_table,
        "page": build_page_table,
        "ablation": partial(ablation.build_table, "macro_f1"),
        "ablation_loss": partial(ablation.build_table, "loss"),
        "annotate": lambda: annotate.build_table(load_results("annotate")),
        "time_to_quality": time_to_quality.build_table,
        "headlines": build_headline_table,
        "streams": build_stream_table,
        "task_types": build_task_type_table,
        "task_type_flags": build_task_type_flag_table,
        "paper_bug_reports": lambda: paper.build_score_table(load_results("quality"), BUG_REPORTS, COMPARED),
        "paper_defects": lambda: paper.build_score_table(load_results("quality"), DEFECTS, COMPARED),
        "paper_significance": lambda: paper.build_significance_table(load_results("quality"), "paper"),
        "auto_significance": lambda: paper.build_significance_table(load_results("quality"), "auto"),
        "paper_ablations": lambda: paper.build_ablation_table(load_results("quality")),
        "paper_times": lambda: paper.build_time_table(load_results("times")),
        "paper_long_fold": lambda: paper.build_first_fold_table(
            {
                "10": load_results("quality"),
                "60": load_results("quality", MIDDLE.results),
                "200": load_results("quality", FULL.results),
            }
        ),
    }
)


def replace_tables(text: str) -> str:
    pattern = re.compile(r"(<!-- table: (\w+) -->\n).*?\1", re.DOTALL)
    return pattern.sub(lambda match: f"{match[1]}\n{format_markdown_table(TABLES[match[2]]())}\n\n{match[1]}", text)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(replace_tables(path.read_text("utf-8")), "utf-8")
