"""The tables of docs/speed.md and docs/faults.md."""

import pandas as pd

from .formatting import load_results


def build_timing_table() -> pd.DataFrame:
    """Pair the runs of each repeat. The rival is the faster of `Trainer`'s variants, by CPU time on a CPU."""
    runs = load_results("timing").drop_duplicates(["workload", "encoder", "device", "trainer", "repeat"], keep="last")
    rows = []
    for (workload, encoder, device), group in runs.groupby(["workload", "encoder", "device"], sort=False):
        time_column, memory_column = ("cpu_seconds", "peak_mb") if device == "CPU" else ("seconds", "gpu_peak_mb")
        seconds = group.pivot(index="repeat", columns="trainer", values=time_column)
        peak_memory = group.groupby("trainer")[memory_column].median()
        rival = seconds.drop(columns="auto").median().idxmin()
        ratios = (seconds["auto"] / seconds[rival]).dropna()
        rows.append(
            {
                "Workload": f"`{workload}`",
                "Encoder": encoder,
                "Device": device,
                "Pairs": len(ratios),
                "`Trainer`": f"{seconds[rival].median():.1f} s",
                "Time ratio": f"{ratios.median():.2f} ({ratios.min():.2f} to {ratios.max():.2f})",
                "Memory ratio": f"{peak_memory['auto'] / peak_memory[rival]:.2f}",
            }
        )
    return pd.DataFrame(rows)


def build_scale_table() -> pd.DataFrame:
    runs = load_results("scale").drop_duplicates(["job", "rows"], keep="last")
    columns = {
        "Job": runs["job"].map("`{}`".format),
        "Rows": runs["rows"].map("{:,}".format),
        "CPU time": runs["cpu_seconds"].map("{:.1f} s".format),
        "Memory added": runs["added_mb"].map("{:,.0f} MB".format),
    }
    return pd.DataFrame(columns)


def build_data_issue_table() -> pd.DataFrame:
    titles = {
        f"{issue_type}_{metric}": f"{issue_type.capitalize()}s: {metric}"
        for issue_type in ("duplicate", "outlier")
        for metric in ("precision", "recall")
    }
    names = {"audit": "`audit()`", "datalab": "Datalab", "datalab_on_embedding": "Datalab, our embedding"}
    means = (
        load_results("faults")
        .drop_duplicates(["task", "run", "method"], keep="last")
        .groupby(["task", "method"])
        .mean(numeric_only=True)
    )
    table = means[list(titles)].rename(columns=titles)
    table["Seconds"] = means["seconds"].map("{:.1f}".format, na_action="ignore")
    overhead = means["check_seconds"] / (means["seconds"] - means["check_seconds"])
    table["The checks add"] = overhead.map("{:.0%}".format, na_action="ignore")
    return table.rename(index=names).rename_axis(["Set", "Method"]).reset_index()


def build_data_issue_growth_table() -> pd.DataFrame:
    runs = load_results("faults_growth").drop_duplicates("rows", keep="last").set_index("rows")
    seconds = {
        "Duplicates among texts": runs["text_seconds"],
        "All checks on a table": runs["check_seconds"],
        "The rest of its audit": runs["seconds"] - runs["check_seconds"],
    }
    return pd.DataFrame(seconds).map("{:.1f} s".format).rename(index="{:,}".format).rename_axis("Rows").reset_index()


SPEED_TABLES = {
    "timing": build_timing_table,
    "scale": build_scale_table,
    "faults": build_data_issue_table,
    "faults_growth": build_data_issue_growth_table,
}
