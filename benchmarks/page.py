"""How fast the review page opens, shows a decision and ranks anew, in Chromium, on generated reports."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import psutil
from playwright.sync_api import Page, sync_playwright

from hf_robusttrainer import LabelReport
from hf_robusttrainer.data.demo import demo_issues
from hf_robusttrainer.detection import DetectorOutputs, embedding
from hf_robusttrainer.files import PAGE_FILE

from .results import RESULTS_DIR, append_result
from .scale import build_table_trainer

AUDITED_ROW_COUNT, DECISION_COUNT = 3000, 30
# Records the seconds from a key to the next paint, to the server's "Saved", and to the new scores.
TIMING_SCRIPT = """() => {
  addEventListener("keydown", ({ timeStamp }) => {
    const getElapsed = () => (performance.now() - timeStamp) / 1000;
    const waitUntil = (isDone) => new Promise((resolve) => {
      const timer = setInterval(() => isDone() && (clearInterval(timer), resolve(getElapsed())), 5);
    });
    window.times = Promise.all([
      new Promise((resolve) => requestAnimationFrame(() => setTimeout(() => resolve(getElapsed())))),
      waitUntil(() => document.getElementById("save-status").textContent.startsWith("Saved")),
      waitUntil(() => document.getElementById("summary-status").textContent !== "Updating…"),
    ]);
  });
}"""


def generate_report(row_count: int) -> LabelReport:
    """An audit in ten classes, repeated to `row_count` rows, with titles and a text model's embedding width."""
    audit, indices = build_table_trainer(AUDITED_ROW_COUNT).audit(), np.arange(row_count) % AUDITED_ROW_COUNT
    rows = audit.rows.iloc[indices].reset_index(drop=True)
    text = pd.Series(demo_issues(3, AUDITED_ROW_COUNT)["text"].to_numpy()[indices])
    rows = rows.assign(row=rows.index, id=rows.index.astype(str), fingerprint=rows.index.to_numpy(np.uint64), text=text)
    parts = {name: values[indices] for name, values in vars(audit.detector_outputs).items()}
    parts["embedding"] = parts["embedding"].repeat(1, -(-embedding.SIZE // parts["embedding"].shape[1]))
    return replace(audit, rows=rows, detector_outputs=DetectorOutputs(**parts))


def _get_cpu_seconds(since: dict[int, float]) -> dict[int, float]:
    """Return the CPU time of each child process. Processes start and exit, so totals cannot be subtracted."""
    seconds = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            seconds[process.pid] = sum(process.cpu_times()[:2]) - since.get(process.pid, 0)
    return seconds


def _measure_time(name: str, function: Callable[[], object]) -> dict[str, float]:
    cpu, start = _get_cpu_seconds({}), time.perf_counter()
    function()
    return {name: time.perf_counter() - start, f"{name}_cpu": sum(_get_cpu_seconds(cpu).values())}


def _measure_review(page: Page, url: str, decision_count: int) -> dict[str, float]:
    def wait_until_idle() -> None:
        page.wait_for_selector("#workspace[aria-busy=false]")

    metrics = _measure_time("open", lambda: (page.goto(url), page.wait_for_selector("#list button")))
    page.evaluate(TIMING_SCRIPT)
    times, cpu = [], _get_cpu_seconds({})
    for step in range(decision_count):
        wait_until_idle()
        page.keyboard.press("a" if step % 4 == 0 else "c")
        times.append(page.evaluate("window.times"))
    for name, values in zip(("shown", "saved", "ranked"), zip(*times, strict=True), strict=True):
        metrics |= {name: median(values), f"{name}_slowest": max(values)}
    return metrics | {"decision_cpu": sum(_get_cpu_seconds(cpu).values()) / decision_count}


def _measure_server(page: Page, directory: str, decision_count: int) -> dict[str, float]:
    command = [sys.executable, "-m", "robusttrainer", "review", directory, "--no_browser", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            lines: list[str] = []
            metrics = _measure_time("start", lambda: lines.append(next(iter(server.stdout or []))))
            return metrics | _measure_review(page, re.findall(r"http://\S+", lines[0])[0], decision_count)
        finally:
            server.kill()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[29_055, 1_000_000])
    parser.add_argument("--results", type=Path, default=RESULTS_DIR / "page.jsonl")
    flags = parser.parse_args(argv)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        for rows in flags.rows:
            # Ranking a million rows takes seconds each time.
            decision_count = DECISION_COUNT if rows < 100_000 else 3
            with tempfile.TemporaryDirectory() as directory, browser.new_page() as page:
                generate_report(rows).save(directory)
                for form in ("file", "server"):
                    file = Path(directory, PAGE_FILE).as_uri()
                    metrics = (
                        _measure_review(page, file, decision_count)
                        if form == "file"
                        else _measure_server(page, directory, decision_count)
                    )
                    append_result(flags.results, {"form": form, "rows": rows, **metrics})
                    print(
                        form, f"{rows:,} rows:", *(f"{name} {value:.3f}" for name, value in metrics.items()), flush=True
                    )


if __name__ == "__main__":
    main()
