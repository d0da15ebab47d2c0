"""The tables of docs/label_model.md, from the results of `benchmarks.sources` and `benchmarks.review`."""

from collections.abc import Callable

import pandas as pd

from .formatting import load_results

BASELINE_TITLES = {"plain": "`Trainer`, noisy labels", "verified": "`Trainer`, verified labels"}
SECOND_SOURCE_TITLES = BASELINE_TITLES | {
    "model_alone": "`Trainer`, the model's labels",
    "ours_no_source": "Noisy labels alone",
    "ours": "With the model's labels",
    "ours_weak": "With a weak model's labels",
    "ours_random": "With a random source",
    "ours_constant": "With a constant source",
    "ours_copy": "With a copy of the noisy labels",
}
RULE_TITLES = BASELINE_TITLES | {
    "plain": "`Trainer`, majority vote",
    "snorkel": "`Trainer`, Snorkel's label model",
    "ours": "The rules as sources",
    "ours_100": "The rules and 100 checks",
}
REVIEW_TITLES = BASELINE_TITLES | {
    "ours_0": "No checks",
    "ours_100": "100 checks",
    "ours_100_erring": "100 checks, a tenth of them wrong",
    "ours_tenth": "400 checks",
    "checked_alone": "Rival: the 100 checked rows alone",
    "noisy_then_checked": "Rival: noisy rows, then the 100",
    "cleanlab_order": "Rival: cleanlab's first 100 corrected",
}


def _load_results(name: str) -> pd.DataFrame:
    results = load_results(name)
    backbone_names = results["backbone"].str.extract("(MiniLM)", expand=False)
    backbone_names = backbone_names.fillna(results["backbone"].str.split("/").str[-1])
    return results.assign(backbone=backbone_names.replace("bert_uncased_L-2_H-128_A-2", "BERT-tiny"))


def _build_gap_table(results: pd.DataFrame, titles: dict[str, str]) -> pd.DataFrame:
    """Return the mean macro-F1 of each step, with the fraction of the gap that it closes on the same seeds."""
    columns = {}
    for (backbone, task), group in results[results["step"].isin(titles)].groupby(["backbone", "task"]):
        by_run, cells = group.pivot(index="run", columns="step", values="macro_f1"), {}
        for step in by_run.columns:
            means = by_run[by_run[step].notna()].mean()
            fraction = (means[step] - means["plain"]) / (means["verified"] - means["plain"])
            cells[step] = f"{means[step]:.3f}" if step in BASELINE_TITLES else f"{means[step]:.3f} ({fraction:.0%})"
        columns[f"{task}, {backbone}"] = cells
    table = pd.DataFrame(columns).reindex(list(titles)).dropna(how="all")
    return table.rename(index=titles).rename_axis("Training").reset_index()


def _build_mean_table(name: str, step: str, titles: dict[str, str]) -> pd.DataFrame:
    results = _load_results(name)
    table = results[results["step"] == step].groupby(["task", "backbone"])[list(titles)].mean()
    return table.rename(columns=titles).rename_axis(["Dataset", "Encoder"]).reset_index()


def build_second_source_table() -> pd.DataFrame:
    return _build_gap_table(_load_results("sources").query("task != 'trec_rules'"), SECOND_SOURCE_TITLES)


def build_rule_table() -> pd.DataFrame:
    return _build_gap_table(_load_results("sources").query("task == 'trec_rules'"), RULE_TITLES)


def build_consensus_table() -> pd.DataFrame:
    titles = {"majority": "Majority vote", "dawid_skene": "Dawid-Skene", "crowdlab": "CROWDLAB", "ours": "Label model"}
    return _build_mean_table("sources", "consensus", titles)


def build_reliability_table() -> pd.DataFrame:
    titles = {"mean_error": "Mean error", "max_error": "Largest error", "coverage": "Interval coverage"}
    return _build_mean_table("sources", "reliability", titles)


def build_scale_table() -> pd.DataFrame:
    results = load_results("sources_scale").drop_duplicates(["method", "rows"], keep="last")
    return pd.DataFrame(
        {
            "Method": results["method"].map({"ours": "Label model", "dawid_skene": "crowd-kit's Dawid-Skene"}),
            "Rows": results["rows"].map("{:,}".format),
            "CPU seconds": results["cpu_seconds"].map("{:.0f}".format),
            "Added memory (MB)": results["added_mb"].map("{:,.0f}".format),
            "Consensus accuracy": results["accuracy"],
        }
    )


def build_review_table() -> pd.DataFrame:
    return _build_gap_table(_load_results("review"), REVIEW_TITLES)


def build_estimate_table() -> pd.DataFrame:
    titles = {"wrong": "Noise rate", "rate_error": "Mean error of the rate", "coverage": "Interval coverage"}
    titles |= {"first_auc": "AUC before", "auc": "AUC after", "calibration_error": "Calibration error"}
    return _build_mean_table("review", "estimates", titles)


LABEL_MODEL_TABLES: dict[str, Callable[[], pd.DataFrame]] = {
    "second_source": build_second_source_table,
    "rules": build_rule_table,
    "consensus": build_consensus_table,
    "reliability": build_reliability_table,
    "sources_scale": build_scale_table,
    "review_curve": build_review_table,
    "review_estimates": build_estimate_table,
}
